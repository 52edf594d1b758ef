package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// Plain goka gets a shorter input; the report has the counts.
const gokaEvents = 1_000_000

func draining(c contender, w workload) entry {
	return entry{c, w, backlog, timeDrain}
}

// timeDrain runs the clock from when the group that reads the source has joined
// to the last commit of the output.
func timeDrain(ctx context.Context, t *trial) (figures, error) {
	if _, err := t.start(ctx, t.contender.groups[0]); err != nil {
		return nil, err
	}
	samples, err := t.watch(ctx)
	if err != nil {
		return nil, err
	}
	return cost(samples[0], samples[len(samples)-1], t.workload.Events), t.audit(ctx, t.workload.Spec, nil)
}

// warm lets a new broker compile its code. That takes half a minute of CPU, which would otherwise fall on
// whoever runs first.
func (r *rig) warm(ctx context.Context) error {
	w := r.standard(1_000_000)
	for _, c := range append(slices.Repeat([]contender{orderly(3)}, 5), streams(3, nil)) {
		if c.peer && r.skips(c) {
			continue
		}
		err := r.withTrial(ctx, c, w, backlog, func(ctx context.Context, t *trial) error {
			_, err := timeDrain(ctx, t)
			return err
		})
		if err != nil {
			return err
		}
	}
	return r.dropSources(ctx)
}

func drain(ctx context.Context, r *rig) error {
	w := r.standard(3_000_000)
	for hops := 2; hops <= 3; hops++ {
		label := fmt.Sprintf("%d hops", hops)
		entries := []entry{draining(orderly(hops), w), draining(streams(hops, nil), w)}
		if hops == 2 {
			entries = append(entries, draining(plainGoka(), w.atMost(gokaEvents)))
		}
		f, err := r.measure(ctx, label, r.Runs, entries...)
		if err != nil {
			return err
		}
		r.report.atLeast(label+": events/s, times Kafka Streams'", f[0].of(perSecond)/f[1].of(perSecond), 2)
		r.report.atMost(label+": CPU per event, times Kafka Streams'", f[0].of(cpu)/f[1].of(cpu), 0.5)
		if hops == 2 {
			r.report.atLeast(label+": events/s, times plain goka's", f[0].of(perSecond)/f[2].of(perSecond), 5)
		}
	}
	return nil
}

// hot drains one partition, keyed by order, through a handler that waits.
func hot(ctx context.Context, r *rig) error {
	for _, wait := range []time.Duration{time.Millisecond, 10 * time.Millisecond} {
		limit := float64(r.Workers) / wait.Seconds()
		w := r.standard(min(int64(8*limit), 1_000_000))
		w.partitions, w.KeyByOrder, w.Disorder, w.Duplicates = 1, true, 0, 0
		label := fmt.Sprintf("%v, %d workers", wait, r.Workers)
		f, err := r.measure(ctx, label, r.Runs,
			draining(orderlySlow(wait, r.Workers), w), draining(parallelConsumer(wait, r.Workers), w))
		if err != nil {
			return err
		}
		ratio, share := f[0].of(perSecond)/f[1].of(perSecond), f[0].of(perSecond)/limit
		const target = "2 times Parallel Consumer's, or 0.9 of the limit"
		met := ratio >= 2 || share >= 0.9
		r.report.judge(label+": events/s, times Parallel Consumer's", ratio, target, met)
		r.report.judge(label+": share of the limit of "+number(limit)+"/s", share, target, met)
	}
	return nil
}

const memoryLimitMiB = 512

func memory(ctx context.Context, r *rig) error {
	f, err := r.measure(ctx, "3 hops", r.LongRuns, draining(orderly(3), r.standard(27_600_000)))
	if err == nil {
		r.report.atMost("peak MiB per process", f[0].of(peakRSS), memoryLimitMiB)
	}
	return err
}

// orders keeps orders short, so that ten million of them fit in a few minutes.
func orders(ctx context.Context, r *rig) error {
	many := r.standard(20_000_000)
	many.PerOrder = 2
	var f []figures
	for _, w := range []workload{many.atMost(many.Events / 10), many} {
		one, err := r.measure(ctx, number(float64(w.Orders()))+" orders", r.LongRuns, draining(orderly(2), w))
		if err != nil {
			return err
		}
		f = append(f, one...)
	}
	r.report.atLeast("events/s with ten times the orders, as a share", f[1].of(perSecond)/f[0].of(perSecond), 0.7)
	r.report.atMost("peak memory with ten times the orders, times (a tenth is noise)", f[1].of(peakRSS)/f[0].of(peakRSS), 1.1)
	return nil
}

// shapes varies one thing at a time from the standard workload.
func shapes(ctx context.Context, r *rig) error {
	for _, shape := range []struct {
		label  string
		change func(*workload)
	}{
		{"standard", func(*workload) {}},
		{"100-byte events", func(w *workload) { w.Size = 100 }},
		{"20 KiB events", func(w *workload) { w.Size, w.Events = 20<<10, max(1, w.Events/40) }},
		{"1 partition", func(w *workload) { w.partitions = 1 }},
		{"200 partitions", func(w *workload) { w.partitions = 200 }},
		{"one giant order", func(w *workload) { w.PerOrder = w.Events }},
		{"one event per order", func(w *workload) { w.PerOrder = 1 }},
		{"fully shuffled", func(w *workload) { w.Disorder = 1 }},
	} {
		w := r.standard(1_000_000)
		shape.change(&w)
		if _, err := r.measure(ctx, shape.label, r.LongRuns, draining(orderly(3), w)); err != nil {
			return err
		}
	}
	return nil
}
