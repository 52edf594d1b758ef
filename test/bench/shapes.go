package main

import "context"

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
