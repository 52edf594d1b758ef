package main

import (
	"context"
	"fmt"
	"log"
	"time"
)

// How long a JVM works before it is timed, so that its compiler has finished.
const (
	warmBroker  = 10 * time.Second // for each of a cluster's, and once more
	warmNewPeer = 30 * time.Second
	warmNewCase = 4 * time.Second  // for the code that only this case reaches
	warmCommits = 30 * time.Second // a backlog hardly runs the code that commits
)

// warmBrokers keeps the brokers' compiling from falling on whoever runs first.
func (r *rig) warmBrokers(ctx context.Context, w workload) error {
	if r.warmed {
		return nil
	}
	r.warmed = true
	profile := r.Profile
	r.Profile = ""
	defer func() { r.Profile = profile }()
	log.Print("warming the brokers")
	return r.rehearse(ctx, draining(orderly(3), w), warmBroker*time.Duration(1+len(r.BrokerPids)))
}

// warmPeer prepares a Java peer for a case.
func (r *rig) warmPeer(ctx context.Context, label string, e entry) error {
	label += e.contender.label
	j, err := r.jvmFor(ctx, e.contender)
	if err != nil || j.warmed[label] {
		return err
	}
	length := warmNewCase
	if e.workload.Rate > 0 {
		length = warmCommits
	} else if len(j.warmed) == 0 && e.fill == backlog {
		length = warmNewPeer
	}
	j.warmed[label] = true
	log.Printf("warming %s", e.contender.label)
	return r.rehearse(ctx, e, length)
}

// rehearse runs untimed trials for about so long. It cuts a backlog short, which also rehearses stops and starts.
func (r *rig) rehearse(ctx context.Context, e entry, length time.Duration) error {
	for length > time.Second {
		err := r.withTrial(ctx, e.contender, e.workload, e.fill, func(ctx context.Context, t *trial) error {
			began := time.Now()
			defer func() { length -= time.Since(began) }()
			if e.fill == live {
				_, err := e.run(ctx, t)
				return err
			}
			_, err := t.start(ctx, t.contender.groups[0])
			began = time.Now()
			for written := int64(0); err == nil && written < t.workload.Events && time.Since(began) < min(length, warmNewPeer/3); {
				time.Sleep(sampleEvery)
				_, written = t.offsets(ctx, t.admin.ListEndOffsets)
				err = ctx.Err()
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("warm-up: %w", err)
		}
	}
	return nil
}
