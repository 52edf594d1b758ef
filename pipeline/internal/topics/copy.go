package topics

import (
	"context"
	"math"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/tablecopy"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

const (
	// takeInBytes is the most of goka's rows that one transaction takes in.
	takeInBytes = 8 << 20
	// flushTimeout bounds how long the end of a session waits for the copy. The next owner goes on with it anyway.
	flushTimeout = 5 * time.Second
)

// HasCopy reports whether the stage keeps a copy of its table for plain goka.
func (s *Set) HasCopy() bool { return s.layout.copy != "" }

// RowLimit returns the size of the largest row that the copy takes.
func (s *Set) RowLimit() int {
	if !s.HasCopy() {
		return math.MaxInt
	}
	return s.found[s.layout.copy].MaxBytes() - tablecopy.Overhead
}

// BeginCopy takes in the rows that plain goka has written to these partitions, in transactions that commit the offsets
// unchanged. The session then runs FollowCopy among its jobs, and ends with EndCopy.
func (s *Set) BeginCopy(ctx context.Context, partitions []int32, w *kafka.Writer, flow *kafka.Flow, offsets kafka.Offsets) (err error) {
	if !s.HasCopy() || len(partitions) == 0 {
		return nil
	}
	topics := tablecopy.Topics{State: s.Written[lane.TableOutput], Plain: s.found[s.layout.copy], ID: s.copyID}
	copier, err := tablecopy.Open(ctx, s.cluster, topics, partitions)
	if err != nil {
		return err
	}
	var rows kafka.Packed
	commit := func() error {
		var outbox kafka.Outbox
		outbox.Append(&rows)
		rows.Reset()
		if err := w.Write(ctx, []*kafka.Outbox{&outbox}); err != nil {
			return err
		}
		return w.Commit(ctx, offsets)
	}
	err = copier.ReadForeign(ctx, func(r *formats.Record) error {
		rows.Add(lane.TableOutput, r.Partition, append([]byte{}, r.Key...), r.Value, nil)
		if int64(rows.Size()) < min(takeInBytes, flow.Allowance()) {
			return nil
		}
		return commit()
	})
	if err == nil && rows.Size() > 0 {
		err = commit()
	}
	if err == nil {
		err = copier.Begin(ctx)
	}
	if err != nil {
		copier.Close()
		return err
	}
	s.copier = copier
	return nil
}

// FollowCopy keeps the copy current until ctx ends.
func (s *Set) FollowCopy(ctx context.Context) error {
	if s.copier == nil {
		return nil
	}
	return s.copier.Follow(ctx)
}

// EndCopy copies what the session has committed last.
func (s *Set) EndCopy() {
	if s.copier == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if err := s.copier.Flush(ctx); err != nil {
		s.config.Log.Warn("plain goka's readers get the last rows when the stage next runs", "table", s.layout.copy, "error", err)
	}
	s.copier.Close()
	s.copier = nil
}
