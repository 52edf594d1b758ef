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

// latency tries Kafka Streams once at each of a few commit intervals, then
// compares Orderly with it at the best. The tries are short because Streams
// nearly stops when a commit takes longer than the interval.
func latency(ctx context.Context, r *rig) error {
	w := r.paced(20_000, 12*time.Second)
	w.Disorder = 0 // a held event would time the generator's gap, not the pipeline
	var candidates []entry
	for _, interval := range []string{"25", "50", "100", "200"} {
		c := streams(3, map[string]string{"commit.interval.ms": interval, "poll.ms": "5", "retry.backoff.ms": "5"})
		c.label += ", commit every " + interval + " ms"
		candidates = append(candidates, entry{c, w.atMost(100_000), live, timeLatency})
	}
	tried, err := r.measure(ctx, "finding the interval", 1, candidates...)
	if err != nil {
		return err
	}
	best := 0
	for i, f := range tried {
		if f.of(p99) < tried[best].of(p99) {
			best = i
		}
	}
	candidates[best].workload = w
	f, err := r.measure(ctx, "3 hops at 20,000/s", r.Runs, entry{orderly(3), w, live, timeLatency}, candidates[best])
	if err == nil {
		r.report.atMost("p99, times Kafka Streams'", f[0].of(p99)/f[1].of(p99), 0.5)
	}
	return err
}

// timeLatency times each event from when it was due to be sent until a
// read-committed reader has it.
func timeLatency(ctx context.Context, t *trial) (figures, error) {
	return t.feed(ctx, func(ctx context.Context, start time.Time) (figures, error) {
		first, firstErr := t.sample()
		from, _ := t.workload.steady(start)
		var delays []time.Duration
		auditErr := t.audit(ctx, t.workload.Spec, func(record *kgo.Record) {
			if sent := load.SentAt(record.Value); sent.After(from) {
				delays = append(delays, time.Since(sent))
			}
		})
		last, lastErr := t.sample()
		if err := errors.Join(firstErr, auditErr, lastErr); err != nil {
			return nil, err
		}
		f := cost(first, last, t.workload.Events)
		delete(f, perSecond) // set by the generator
		slices.Sort(delays)
		for m, share := range map[metric]float64{p50: 0.5, p95: 0.95, p99: 0.99} {
			f[m] = delays[int(math.Ceil(share*float64(len(delays))))-1].Seconds() * 1000
		}
		return f, nil
	})
}
