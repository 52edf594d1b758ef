package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// paced is the standard workload, sent at rate for about so long.
func (r *rig) paced(rate int, length time.Duration) workload {
	w := r.standard(int64(float64(rate) * length.Seconds()))
	w.Rate = rate
	return w
}

// steady returns the last two thirds of a paced workload that begins at start.
func (w workload) steady(start time.Time) (from, to time.Time) {
	length := time.Duration(w.Events) * time.Second / time.Duration(w.Rate)
	return start.Add(length / 3), start.Add(length)
}

// feed starts the contender and then sends it the workload, while observe runs
// with the time that sending began.
func (t *trial) feed(ctx context.Context, observe func(context.Context, time.Time) (figures, error)) (f figures, err error) {
	if _, err := t.start(ctx, t.contender.groups...); err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	group.Go(func() error {
		_, err := t.workload.Produce(ctx, t.client, t.source)
		return err
	})
	group.Go(func() (err error) {
		f, err = observe(ctx, start)
		return err
	})
	err = group.Wait()
	return f, err
}

// idle measures a pipeline that has handled some events and has none left.
func idle(ctx context.Context, r *rig) error {
	rest := func(ctx context.Context, t *trial) (figures, error) {
		if _, err := timeDrain(ctx, t); err != nil {
			return nil, err
		}
		from, err := t.sample()
		if err != nil {
			return nil, err
		}
		select {
		case <-time.After(15 * time.Second):
		case <-ctx.Done():
		}
		to, err := t.sample()
		used := to.contender.cpu - from.contender.cpu
		return figures{coreShare: 100 * used.Seconds() / to.at.Sub(from.at).Seconds(), peakRSS: to.contender.peakMiB}, err
	}
	f, err := r.measure(ctx, "3 hops", r.LongRuns, entry{orderly(3), r.standard(100_000), backlog, rest})
	if err == nil {
		r.report.atMost("% of a core, all processes", f[0].of(coreShare), 2)
	}
	return err
}
