package work

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/fault"
)

// copyQueue is a topic in which a migration's copy can wait, and the share group that reads it.
type copyQueue struct{ group, topic string }

// copyQueues lists the repair topic last, because jobs move there from the work topic.
func (t Team) copyQueues(m *Migration) []copyQueue {
	return []copyQueue{{t.Group, m.WorkTopic}, {t.Stage(), catalog.RepairTopic(t.Stage())}}
}

func (t Team) sweptKey(q copyQueue) string { return catalog.StageKey(t.Stage(), "swept/"+q.topic) }

type swept map[int32]int64

// unswept returns what neither the workers nor a rollback have finished.
func (t Team) unswept(ctx context.Context, records *catalog.Catalog, q copyQueue) (backlog, error) {
	left, err := unfinished(ctx, records.Cluster, q.group, q.topic)
	next, errSetting := kafka.Setting[swept](records.Settings, t.sweptKey(q))
	if err = errors.Join(err, errSetting); err != nil || next == nil {
		return left, err
	}
	var offsets int64
	for p, span := range left.spans {
		span.From = min(max(span.From, (*next)[p]), span.To)
		left.spans[p], offsets = span, offsets+span.To-span.From
	}
	left.jobs = min(left.jobs, offsets)
	return left, nil
}

// follow keeps the percentage current, and sweeps for as long as the migration is rolled back.
func (r *Router) follow(ctx context.Context) error {
	for kafka.Sleep(ctx, 500*time.Millisecond) == nil {
		err := r.records.Settings.Refresh(ctx)
		m, errFormat := kafka.Setting[Migration](r.records.Settings, r.migrationKey())
		if errFormat != nil || m == nil {
			return errors.Join(errors.New("the migration's record is gone or unreadable"), errFormat)
		}
		if old := r.state.Swap(m); old.Percent != m.Percent || old.RolledBack != m.RolledBack {
			r.Logger.Info("the migration moved", "percent", m.Percent, "rolled_back", m.RolledBack)
		}
		if err == nil && m.RolledBack {
			err = r.sweep(ctx, m)
		}
		if fault.IsFatal(err) {
			return err
		} else if err != nil && ctx.Err() == nil {
			r.warn("cannot follow the migration, and keeps trying", "error", err)
		}
	}
	return nil
}

// sweep runs the copies that the workers have left, with plain reads, so it needs no worker to be alive. It can
// run beside them: the keys decide who was first.
func (r *Router) sweep(ctx context.Context, m *Migration) error {
	for _, q := range r.copyQueues(m) {
		left, err := r.unswept(ctx, r.records, q)
		if err != nil {
			return err
		} else if left.jobs == 0 {
			continue
		}
		err = r.cluster.ReadChunks(ctx, q.topic, left.spans, func(_ int32, records []*kgo.Record, _ int64) error {
			return r.takeBack(ctx, records)
		})
		if err != nil {
			return err
		}
		next := swept{}
		for p, span := range left.spans {
			next[p] = span.To
		}
		if _, err := kafka.Update(ctx, r.records.Settings, r.sweptKey(q), func(*swept) (*swept, error) { return &next, nil }); err != nil {
			return err
		}
	}
	return nil
}

func (r *Router) takeBack(ctx context.Context, records []*kgo.Record) error {
	var jobs []*job
	var repairs []codecs.Repair
	for _, record := range records {
		j := &job{Job: Job{Record: original(codecs.FromKafka(record))}}
		if record.Topic == r.repairs.Name {
			if repair, err := readRequeued(record.Value, j); err != nil {
				return fault.Fatal(fmt.Errorf("%v: %w", j.Position, err))
			} else if repair.Action != codecs.Command {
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
