package work

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
)

// resolveStart returns the offsets that --start asks for, or nil if the team's start is settled. It changes nothing.
//
// Until a job has ended, another --start replaces the first, and the same consumer group is asked again, since it may
// have run on. The same `newest` or time is not: that would skip the jobs that have come since.
func (w *Worker) resolveStart(ctx context.Context) (map[int32]int64, error) {
	if w.Start == "" || w.migration != nil {
		return nil, nil
	}
	recorded, err := kafka.Setting[boundary](w.records.Settings, w.boundaryKey())
	if err != nil || recorded != nil && !recorded.Unused {
		return nil, err
	}
	first, err := w.recordedSubscription(w.records.Settings, w.source)
	if err != nil {
		return nil, err
	}
	if first != nil && first.Start == w.Start {
		group, takesOver := strings.CutPrefix(string(w.Start), "group:")
		if !takesOver {
			return nil, nil
		}
		committed, err := w.cluster.CommittedIn(ctx, group, w.source)
		if err != nil || len(committed) == 0 { // its offsets have expired, so it has not run on
			return nil, err
		}
	}
	offsets, err := catalog.Point(w.Start).Resolve(ctx, w.cluster, w.source)
	if err != nil {
		return nil, fmt.Errorf("--start: %w", err)
	}
	if first != nil && first.startsAt(offsets) {
		return nil, nil
	}
	return offsets, nil
}

func (o *baseline) startsAt(offsets map[int32]int64) bool {
	others := maps.Clone(offsets)
	maps.DeleteFunc(others, func(p int32, offset int64) bool { return o.Excused[p].Count() == offset })
	return len(others) == 0
}

// startAt moves a team that has ended no job. The source's baseline is written last, so a move that is cut short is made again.
func (w *Worker) startAt(ctx context.Context, offsets map[int32]int64) error {
	settings, key := w.records.Settings, w.baselineKey(w.Source)
	again := settings.Has(key)
	if err := moveGroup(ctx, w.cluster, w.Group, w.source, offsets); err != nil {
		if !again && settings.Refresh(ctx) == nil && settings.Has(key) {
			return nil // a worker that started at the same time was first
		}
		return fmt.Errorf("--start: %w", err)
	}
	if again {
		if err := w.dropCopies(ctx); err != nil {
			return err
		}
		w.Logger.Info("the group had ended no job, so it starts anew", "start", w.Start)
	}
	next := newBaseline(w.source, offsets)
	next.Start = w.Start
	_, err := kafka.Update(ctx, settings, key, func(old *baseline) (*baseline, error) {
		if old != nil && !again {
			return old, nil
		}
		return next, nil
	})
	return err
}

// dropCopies gives up the retries of an earlier start. Those from the new start on come from the source again.
func (w *Worker) dropCopies(ctx context.Context) error {
	ends, err := catalog.Point("newest").Resolve(ctx, w.cluster, w.repairs)
	if err != nil {
		return err
	}
	if err := moveGroup(ctx, w.cluster, w.Stage(), w.repairs, ends); err != nil {
		return err
	}
	next := newBaseline(w.repairs, ends)
	_, err = kafka.Update(ctx, w.records.Settings, w.baselineKey(w.repairs.Name), func(*baseline) (*baseline, error) { return next, nil })
	return err
}
