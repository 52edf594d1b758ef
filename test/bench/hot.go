package main

import (
	"context"
	"strconv"
	"time"
)

// slowHandler is Orderly's runtime around a handler that waits.
func slowHandler(args ...string) contender {
	return contender{
		name: "runtime", label: "Orderly", output: ".out", groups: []string{".slow"},
		commands: func(ctx context.Context, t *trial) ([][]string, error) {
			return goMain("test/bench/slow", append(t.profileFlags("slow"), args...)...)(ctx, t)
		},
	}
}

// hot drains one partition, keyed by order, through a handler that waits 1 ms.
func hot(ctx context.Context, r *rig) error {
	return r.hotPartition(ctx, "1 ms", 0, 1)
}

// stalls is hot, with one call in 1,000 that takes 100 ms.
func stalls(ctx context.Context, r *rig) error {
	return r.hotPartition(ctx, "1 ms, one in 1,000 100 ms", 100*time.Millisecond, 2)
}

func (r *rig) hotPartition(ctx context.Context, label string, stall time.Duration, target float64) error {
	w := r.standard(600_000)
	w.partitions, w.KeyByOrder, w.Disorder, w.Duplicates = 1, true, 0, 0
	workers := strconv.Itoa(r.Workers)
	args := []string{"--wait", "1ms", "--stall", stall.String(), "--workers", workers}
	f, err := r.measure(ctx, label+", "+workers+" workers", r.Runs, draining(slowHandler(args...), w), draining(franzLoop(args...), w))
	if err == nil {
		r.report.atLeast("events/s, times the franz-go loop's", times(perSecond, f[0], f[1]), target)
	}
	return err
}
