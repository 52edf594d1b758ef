package main

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/load"
)

// latency compares each path with the peers, tuned for short delays, under a light load.
func latency(ctx context.Context, r *rig) error {
	w := r.paced(20_000, 8*time.Second)
	w.Disorder = 0 // a held event would time the generator's gap, not the pipeline
	var entries []entry
	for _, c := range []contender{
		streams().with(streamsLiveTuning), flink().with(flinkLiveTuning), inPlace(), toTopic(), orderly(3),
	} {
		entries = append(entries, entry{c, w, live, timeLatency})
	}
	f, err := r.measure(ctx, "20,000/s", r.Runs, entries...)
	theirs := f[0]
	r.report.atMost("apply --source: p99, times Kafka Streams'", times(p99, f[2], theirs), 1.0/3)
	for i, e := range entries[2:] {
		ours := f[2+i]
		r.report.atMost(e.contender.label+": CPU with the broker's, times Kafka Streams'",
			(ours.of(cpu)+ours.of(brokerCPU))/(theirs.of(cpu)+theirs.of(brokerCPU)), 1)
	}
	return err
}

// timeLatency times each event from when it was due to be sent until a
// read-committed reader has it. Neither delays nor CPU count in the first third.
func timeLatency(ctx context.Context, t *trial) (figures, error) {
	return t.feed(ctx, func(ctx context.Context, start time.Time) (figures, error) {
		from, _ := t.workload.steady(start)
		var first, last sample
		var firstErr, lastErr error
		var delays []time.Duration
		var seen int64
		auditErr := t.audit(ctx, t.workload.Spec, func(record *kgo.Record) {
			if sent := load.SentAt(record.Value); sent.After(from) {
				delays = append(delays, time.Since(sent))
			}
			if len(delays) == 1 && first.at.IsZero() {
				first, firstErr = t.sample()
			}
			seen++
			if seen == t.workload.Events {
				last, lastErr = t.sample()
			}
		})
		if err := errors.Join(firstErr, auditErr, lastErr); err != nil {
			return nil, err
		}
		f := cost(first, last, int64(len(delays)))
		delete(f, perSecond) // set by the generator
		slices.Sort(delays)
		for m, share := range map[metric]float64{p50: 0.5, p95: 0.95, p99: 0.99} {
			f[m] = delays[int(math.Ceil(share*float64(len(delays))))-1].Seconds() * 1000
		}
		return f, nil
	})
}
