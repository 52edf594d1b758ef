package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

const (
	sampleEvery = 50 * time.Millisecond
	settleTime  = 2 * time.Second // longer than any contender goes between commits
)

// sample is a trial at one moment.
type sample struct {
	at                time.Time
	contender, broker usage
	committed         []int64 // the output's last stable offsets, by partition
	total             int64
}

func (t *trial) sample() (sample, error) {
	var pids []int
	for _, p := range t.processes {
		pids = append(pids, p.pid)
	}
	contender, err := readUsage(pids)
	broker, brokerErr := readUsage(t.brokerPids)
	return sample{at: time.Now(), contender: contender, broker: broker}, errors.Join(err, brokerErr)
}

// watch samples the output's offsets, which costs far less than reading it, until
// it has the workload's events and is at rest. The last sample is the last change.
// Offsets count transaction markers too, so only the audit proves completeness.
func (t *trial) watch(ctx context.Context) ([]sample, error) {
	var samples []sample
	changed := 0
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for ; ctx.Err() == nil; <-ticker.C {
		s, err := t.sample()
		if err != nil {
			return nil, err
		}
		s.committed, s.total = t.offsets(ctx, t.admin.ListCommittedOffsets)
		samples = append(samples, s)
		if s.total > samples[changed].total {
			changed = len(samples) - 1
		}
		still := s.at.Sub(samples[changed].at)
		if still > patience {
			return nil, fmt.Errorf("%s has stalled near %d of %d events", t.output, s.total, t.workload.Events)
		}
		if still > settleTime && s.total >= t.workload.Events {
			if _, written := t.offsets(ctx, t.admin.ListEndOffsets); written == s.total {
				return samples[:changed+1], nil
			}
		}
	}
	return nil, ctx.Err()
}

// offsets lists the output's offsets. One that cannot be listed, as before the
// contender has created the topic, is zero; if that lasts, watch sees a stall.
func (t *trial) offsets(ctx context.Context, list func(context.Context, ...string) (kadm.ListedOffsets, error)) (offsets []int64, total int64) {
	offsets = make([]int64, t.workload.partitions)
	listed, _ := list(ctx, t.output)
	listed.Each(func(o kadm.ListedOffset) {
		if o.Err == nil && o.Partition >= 0 {
			offsets[o.Partition] = o.Offset
			total += o.Offset
		}
	})
	return offsets, total
}

// cost returns the figures of handling so many events between two samples.
func cost(from, to sample, events int64) figures {
	perEvent := func(d time.Duration) float64 { return d.Seconds() * 1e6 / float64(events) }
	f := figures{
		count:     float64(events),
		perSecond: float64(events) / to.at.Sub(from.at).Seconds(),
		cpu:       perEvent(to.contender.cpu - from.contender.cpu),
		peakRSS:   to.contender.peakMiB,
	}
	if to.broker.cpu > 0 {
		f[brokerCPU] = perEvent(to.broker.cpu - from.broker.cpu)
	}
	return f
}
