package main

import (
	"context"
	"fmt"
	"log"

	"github.com/orderly/orderly/cmd/orderly/load"
)

// restore has each contender build its own table, with one event per order, and
// then times starts on an empty directory. Its events are therefore orders.
func restore(ctx context.Context, r *rig) error {
	w := r.standard(5_000_000)
	w.PerOrder = 1
	var f []figures
	for _, e := range []entry{{contender: orderly(2), workload: w}, {contender: plainGoka(), workload: w}} {
		var runs []figures
		if !r.skips(e.contender) {
			err := r.withTrial(ctx, e.contender, e.workload, live, func(ctx context.Context, t *trial) (err error) {
				runs, err = restores(ctx, t)
				return err
			})
			if err != nil {
				return fmt.Errorf("%s: %w", e.contender.label, err)
			}
		}
		f = append(f, r.report.add("one event per order", e.contender.label, runs))
	}
	r.report.atLeast("orders restored per second, times plain goka's", f[0].of(perSecond)/f[1].of(perSecond), 3)
	return nil
}

func restores(ctx context.Context, t *trial) (runs []figures, err error) {
	if _, err := t.workload.Produce(ctx, t.client, t.source); err != nil {
		return nil, err
	}
	if _, err := timeDrain(ctx, t); err != nil {
		return nil, err
	}
	for run := range t.Runs {
		f, err := timeRestore(ctx, t)
		if err != nil {
			return nil, err
		}
		log.Printf("restored: %s", f)
		runs = append(runs, f)

		// Only a restored table drops the old events and lets just the new ones through.
		old := t.workload.atMost(10_000).Spec
		fresh := old
		fresh.Seed += 1 + uint64(run)
		for _, spec := range []load.Spec{old, fresh} {
			if _, err := spec.Produce(ctx, t.client, t.source); err != nil {
				return nil, err
			}
		}
		if err := t.audit(ctx, fresh, nil); err != nil {
			return nil, err
		}
	}
	return runs, nil
}

// timeRestore runs the clock from the launch until every group runs.
func timeRestore(ctx context.Context, t *trial) (figures, error) {
	if err := t.stop(); err != nil {
		return nil, err
	}
	from, err := t.sample()
	if err != nil {
		return nil, err
	}
	if from.at, err = t.start(ctx, t.contender.groups...); err != nil {
		return nil, err
	}
	to, err := t.sample()
	return cost(from, to, t.workload.Events), err
}
