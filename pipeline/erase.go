package pipeline

import (
	"context"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// erase takes what is erased out of the session's tables and the instance's files. It runs before there are lanes, so
// no handler sees a part of that.
func (s *session) erase(ctx context.Context, offsets kafka.Offsets) (err error) {
	st := s.stage
	if s.erased, err = st.topics.Own.Erased(ctx); s.erased == nil {
		return err
	}
	graph := s.laneGraph()
	var rows kafka.Packed
	commit := func() error {
		var outbox kafka.Outbox
		outbox.Append(&rows)
		rows.Reset()
		if err := s.writer.Write(ctx, []*kafka.Outbox{&outbox}); err != nil {
			return err
		}
		return s.writer.Commit(ctx, offsets)
	}
	purge := erasure.Purge{Set: s.erased}
	purge.Erased = func(r *formats.Record) (bool, error) { return graph.Erased(s.erased, r) }
	purge.Pause = func() error {
		if int64(rows.Size()) < min(1<<20, st.flow.Allowance()) {
			return nil
		}
		return commit()
	}
	for _, p := range s.partitions {
		table := st.topics.Rows.Table(p)
		if table == nil {
			continue
		}
		done, err := mirror.Erasures(table)
		if err == nil && done < s.erased.Len() {
			purge.Write = func(key, value []byte) { rows.Add(lane.TableOutput, p, key, value, nil) }
			err = purge.Table(table)
			purge.Write([]byte(formats.ErasedKey), formats.EncodeErased(s.erased.Len()))
		}
		if err != nil {
			return fmt.Errorf("erase from partition %d: %w", p, err)
		}
	}
	if rows.Size() > 0 {
		if err := commit(); err != nil {
			return err
		}
		// Reading the deletions back also rewrites the files.
		if err := st.topics.Rows.Restore(ctx, s.partitions); err != nil {
			return err
		}
		st.log.Info("erased", "group", st.shape.group, "rows", purge.Rows, "waiting_records", purge.Entries)
	}
	return st.topics.RemoveStale(s.erased.Len())
}

// reportErased tells `orderly erase` once the standby copies and the joined tables are rewritten too.
func (s *session) reportErased(ctx context.Context) error {
	set, count := s.stage.topics, s.erased.Len()
	poll := wait.Backoff{First: 50 * time.Millisecond, Max: 2 * time.Second}
	return poll.Until(ctx, func() (bool, error) {
		return set.Scrubbed(count) && set.Own.ReportErased(ctx, s.writer.Instance(), count) == nil, nil
	})
}

// keepCompacting writes to each compacted topic now and then. Kafka closes a segment only on a write, and compacts only
// closed ones, so an idle partition would keep erased rows for ever.
func (s *session) keepCompacting(ctx context.Context) error {
	st := s.stage
	var published []int
	for i, out := range st.shape.layout.Outputs {
		if i >= lane.GraphOutputs && out.Compact {
			published = append(published, i)
		}
	}
	for {
		pause := time.Second // after a failed look-up
		if table, err := st.cluster.Describe(ctx, s.outputs[lane.TableOutput].Topic); err == nil {
			pause = erasure.TouchEvery(table)
		}
		for _, l := range s.lanes.Lanes() {
			if l.Table() != nil {
				l.Touch(published)
			}
		}
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
