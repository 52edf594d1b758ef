package work

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
)

const followEvery = 500 * time.Millisecond

// follow keeps the percentage current.
func (r *Router) follow(ctx context.Context) error {
	for wait.Sleep(ctx, followEvery) == nil {
		err := r.records.Settings.Refresh(ctx)
		m, errFormat := kafka.Setting[Migration](r.records.Settings, r.migrationKey())
		if errFormat != nil || m == nil {
			return errors.Join(errors.New("the migration's record is gone or unreadable"), errFormat)
		}
		if old := r.state.Swap(m); old.Percent != m.Percent || old.RolledBack != m.RolledBack {
			r.Logger.Info("the migration moved", "percent", m.Percent, "rolled_back", m.RolledBack)
		}
		if err != nil && ctx.Err() == nil {
			r.warn("cannot follow the migration, and keeps trying", "error", err)
		}
	}
	return nil
}

// watchCopies runs the workers' jobs for as long as the migration is rolled back. At zero percent it runs those of the
// repair topic, since there may be no worker to catch a restored database up.
func (r *Router) watchCopies(ctx context.Context) error {
	for wait.Sleep(ctx, followEvery) == nil {
		m := r.state.Load()
		if !m.RolledBack && (m.Percent > 0 || !r.refills()) {
			continue
		}
		err := r.reclaim(ctx, m.RolledBack)
		if fault.IsFatal(err) {
			return err
		} else if err != nil && ctx.Err() == nil && !errors.Is(err, errNoLease) {
			r.warn("cannot take the workers' jobs back, and keeps trying", "error", err)
		}
	}
	return nil
}

// copySubscriptions returns where a copy can wait. The repair topic is last, because jobs move there from the work topic.
func (r *Router) copySubscriptions(ctx context.Context) (subscriptions []*subscription, err error) {
	for _, name := range []string{r.work.Name, r.repairs.Name} {
		topic, err := r.cluster.Describe(ctx, name)
		if err != nil {
			return nil, err
		}
		f, err := r.openSubscription(ctx, topic)
		if err != nil {
			return nil, err
		}
		subscriptions = append(subscriptions, f)
	}
	return subscriptions, nil
}

// reclaim runs the copies that have no receipt, with plain reads, so it needs no worker to be alive. It can
// run beside them: the keys decide who was first.
func (r *Router) reclaim(ctx context.Context, alsoWorkTopic bool) error {
	subscriptions, err := r.copySubscriptions(ctx)
	if err != nil {
		return err
	}
	if !alsoWorkTopic {
		subscriptions = subscriptions[1:]
	}
	for _, f := range subscriptions {
		kept, err := r.cluster.Spans(ctx, f.topic.Name)
		if err != nil {
			return err
		}
		ends := map[int32]int64{}
		for p, span := range kept {
			ends[p] = span.To
		}
		if err := r.sweep(ctx, f, kept, ends, func(records []*kgo.Record) error { return r.takeBack(ctx, f, records) }); err != nil {
			return err
		}
	}
	return r.shortenReceipts(ctx)
}

func (r *Router) takeBack(ctx context.Context, f *subscription, records []*kgo.Record) error {
	var jobs []*job
	var repairs []formats.Repair
	for _, record := range records {
		j := jobFrom(f, record)
		if record.Topic == r.repairs.Name {
			if repair, err := readRequeued(record.Value, j); err != nil {
				return fault.Fatal(fmt.Errorf("%v: %w", j.Position, err))
			} else if repair.Action != formats.Command {
				repairs = append(repairs, repair)
				continue
			}
		}
		j.Deliveries++
		jobs = append(jobs, j)
	}
	if err := r.repair(ctx, repairs); err != nil {
		return err
	}
	// An operator has already decided about these.
	return r.finish(ctx, slices.DeleteFunc(jobs, func(j *job) bool { return r.records.Settings.Has(r.repairedKey(j.id(r.Stage()))) }))
}
