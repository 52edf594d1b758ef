package pipeline

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// maxVisits bounds the rows of one pass whose tasks have not committed.
const maxVisits = 10_000

// visitAll runs handle for each matching row, and returns how many there were once their tasks have committed.
func (s *session) visitAll(ctx context.Context, match func(row []byte) bool, handle Handler) (visited int64, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.shutdown.Admitting, func() { cancel(ErrNotRunning) })()
	uncommitted := make(chan struct{}, maxVisits)
	visit := &lane.Visit{Handle: s.adapt(handle), Committed: func() { <-uncommitted }}
	reserve := func() bool {
		select {
		case uncommitted <- struct{}{}:
			return true
		case <-ctx.Done():
			return false
		}
	}
	for _, l := range s.lanes.Lanes() {
		if l.Table() == nil {
			continue
		}
		err := l.Table().Scan(nil, nil, func(key, row []byte) bool {
			if bytes.HasPrefix(key, []byte(formats.RuntimePrefix)) || !match(row) {
				return ctx.Err() == nil
			}
			reserved := reserve()
			if reserved {
				l.Visit(visit, key)
				visited++
			}
			return reserved
		})
		if err != nil {
			return visited, errors.Join(err, context.Cause(ctx))
		}
	}
	// All the places can be reserved only when every task has committed.
	for n, ok := 0, true; ok && n < maxVisits; n++ {
		ok = reserve()
	}
	return visited, context.Cause(ctx)
}

func (s *session) sweep(ctx context.Context) error {
	sweep := s.stage.shape.main.Sweep
	for {
		if err := wait.Sleep(ctx, sweep.Every); err != nil {
			return err
		}
		if _, err := s.visitAll(ctx, sweep.Match, sweep.Handle); err != nil {
			return err
		}
	}
}

// VisitAll calls the goka.Visitor of that name for every row that this instance owns, in order with its key's records.
// Keys that wait behind a failure are passed over. It returns the number of rows once their effects have
// committed, or [ErrNotRunning] if the instance's partitions change first.
func (st *Stage) VisitAll(ctx context.Context, name string, meta any) (int64, error) {
	if !gokabridge.HasVisitor(st.shape.graph, name) {
		return 0, fmt.Errorf("graph %s has no goka.Visitor named %q", st.shape.group, name)
	}
	s := st.current.Load()
	if s == nil {
		return 0, ErrNotRunning
	}
	return s.visitAll(ctx, func([]byte) bool { return true }, func(c *Context) error {
		c.Record().Topic, c.Record().Timestamp = name, c.Now()
		return c.blame(c.bridge().Visit(s.shutdown.Handlers, st.shape.graph, c, name, meta))
	})
}
