package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

const sampleEvery = 50 * time.Millisecond

// sample is a trial at one moment.
type sample struct {
	at                         time.Time
	contender, broker, harness usage
	compiling                  time.Duration // the part of the contender's CPU
	idle                       time.Duration
	offsets                    []int64 // of the output, by partition
	total                      int64
}

// covers reports whether the output had reached the given offsets.
func (s sample) covers(ends []int64) bool {
	for partition, end := range ends {
		if s.offsets[partition] < end {
			return false
		}
	}
	return true
}

// lister lists a topic's end offsets, or its last stable ones.
type lister func(context.Context, ...string) (kadm.ListedOffsets, error)

func (t *trial) sample() (sample, error) {
	var pids []int
	for _, p := range t.processes {
		pids = append(pids, p.pid)
	}
	contender, err := readUsage(pids)
	broker, brokerErr := readUsage(t.BrokerPids)
	harness, harnessErr := readUsage([]int{os.Getpid()})
	idle, idleErr := readIdle()
	s := sample{at: time.Now(), contender: contender, broker: broker, harness: harness, idle: idle}
	if t.jvm != nil {
		s.compiling = t.jvm.compiling()
	}
	return s, errors.Join(err, brokerErr, harnessErr, idleErr)
}

// watch samples the output's offsets, which costs far less than reading it, and audits it once it looks complete.
// Offsets count transaction markers too, so only the audit knows where the last event is. The samples end with the
// first that covers it.
func (t *trial) watch(ctx context.Context, list lister, each func(*kgo.Record)) ([]sample, error) {
	var samples []sample
	ends := make([]int64, t.workload.partitions)
	complete, audited := make(chan struct{}), make(chan struct{})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		samples, err = t.sampleUntil(ctx, list, audited, sync.OnceFunc(func() { close(complete) }))
		return err
	})
	group.Go(func() error {
		defer close(audited)
		select {
		case <-complete:
		case <-ctx.Done():
			return ctx.Err()
		}
		return t.audit(ctx, t.workload.Spec, func(record *kgo.Record) {
			ends[record.Partition] = record.Offset + 1
			if each != nil {
				each(record)
			}
		})
	})
	err := group.Wait()
	if err != nil {
		return nil, err
	}
	last := slices.IndexFunc(samples, func(s sample) bool { return s.covers(ends) })
	if last < 1 {
		return nil, fmt.Errorf("%s could not be timed: give it more --events", t.output)
	}
	return samples[:last+1], nil
}

// sampleUntil calls complete whenever the output has enough offsets for the workload, and no open transaction.
func (t *trial) sampleUntil(ctx context.Context, list lister, done <-chan struct{}, complete func()) (samples []sample, err error) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	changed := 0
	for {
		s, err := t.sample()
		if err != nil {
			return nil, err
		}
		s.offsets, s.total = t.offsets(ctx, list)
		samples = append(samples, s)
		if s.total > samples[changed].total {
			changed = len(samples) - 1
		}
		if s.total >= t.workload.Events && t.settled(ctx) {
			complete()
		} else if s.at.Sub(samples[changed].at) > patience {
			return nil, fmt.Errorf("%s has stalled near %d of %d events", t.output, s.total, t.workload.Events)
		}
		select {
		case <-ticker.C:
		case <-done:
			return samples, nil
		}
	}
}

// settled reports whether all that was written to the output is committed or aborted.
func (t *trial) settled(ctx context.Context) bool {
	_, stable := t.offsets(ctx, t.admin.ListCommittedOffsets)
	_, written := t.offsets(ctx, t.admin.ListEndOffsets)
	return stable == written
}

// offsets lists the output's offsets. One that cannot be listed, as before the
// contender has created the topic, is zero; if that lasts, watch sees a stall.
func (t *trial) offsets(ctx context.Context, list lister) (offsets []int64, total int64) {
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
		count:      float64(events),
		perSecond:  float64(events) / to.at.Sub(from.at).Seconds(),
		cpu:        perEvent(to.contender.cpu - from.contender.cpu),
		harnessCPU: perEvent(to.harness.cpu - from.harness.cpu),
		peakRSS:    to.contender.peakMiB,
	}
	if to.compiling > 0 {
		f[compilerCPU] = perEvent(to.compiling - from.compiling)
	}
	if to.broker.cpu > 0 {
		f[brokerCPU] = perEvent(to.broker.cpu - from.broker.cpu)
		// What is left shows whether something else ran on the machine.
		all := float64(runtime.NumCPU()) * perEvent(to.at.Sub(from.at))
		f[idleShare] = math.Round(100 * perEvent(to.idle-from.idle) / all)
		f[otherShare] = max(0, math.Round(100-100*(f[cpu]+f[brokerCPU]+f[harnessCPU])/all)-f[idleShare])
	}
	return f
}
