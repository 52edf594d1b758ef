package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// maxVisits bounds the rows of one pass whose tasks have not committed.
const maxVisits = 10_000

// visitRows gives each matching row a visit, and returns once all have committed.
func (s *session) visitRows(ctx context.Context, match func(row []byte) bool, newVisit func() *lane.Visit) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.shutdown.Admitting, cancel)()
	uncommitted := make(chan struct{}, maxVisits)
	reserve := func() bool {
		select {
		case uncommitted <- struct{}{}:
			return ctx.Err() == nil
		case <-ctx.Done():
			return false
		}
	}
	var err error
	for _, l := range s.lanes.Lanes() {
		if l.Table() == nil || err != nil {
			continue
		}
		err = l.Table().Scan(nil, nil, func(key, row []byte) bool {
			if bytes.HasPrefix(key, []byte(formats.RuntimePrefix)) || !match(row) {
				return ctx.Err() == nil
			}
			reserved := reserve()
			if reserved {
				visit := newVisit()
				l.Visit(&lane.Visit{Handle: visit.Handle, Committed: func() {
					visit.Committed()
					<-uncommitted
				}}, key)
			}
			return reserved
		})
	}
	// All the places can be reserved only when every task has committed.
	for n, ok := 0, err == nil; ok && n < maxVisits; n++ {
		ok = reserve()
	}
	if s.shutdown.Admitting.Err() != nil {
		return ErrNotRunning
	}
	return cmp.Or(err, context.Cause(ctx))
}

func (s *session) sweep(ctx context.Context) error {
	sweep := s.stage.shape.main.Sweep
	visit := &lane.Visit{Handle: s.adapt(sweep.Handle), Committed: func() {}}
	for {
		if err := wait.Sleep(ctx, sweep.Every); err != nil {
			return err
		}
		if err := s.visitRows(ctx, sweep.Match, func() *lane.Visit { return visit }); err != nil {
			return err
		}
	}
}

// VisitAll calls the goka.Visitor of that name for every row that this instance owns, in order with its key's records.
// Keys that wait behind a failure are passed over. It returns the number of visits that have committed.
//
// When ctx ends, no further visit starts. If the instance stops or its partitions change, the error is both
// goka.ErrVisitAborted and [ErrNotRunning].
func (st *Stage) VisitAll(ctx context.Context, name string, meta any) (int64, error) {
	if !gokabridge.HasVisitor(st.shape.graph, name) {
		return 0, fmt.Errorf("graph %s has no goka.Visitor named %q", st.shape.group, name)
	}
	s := st.current.Load()
	if s == nil {
		return 0, ErrNotRunning
	}
	var started, committed atomic.Int64
	// starting keeps a visit from starting unseen while the result is being settled.
	var starting sync.RWMutex
	mayStart := func() bool {
		starting.RLock()
		defer starting.RUnlock()
		ok := ctx.Err() == nil && s.shutdown.Admitting.Err() == nil
		if ok {
			started.Add(1)
		}
		return ok
	}
	err := s.visitRows(ctx, func([]byte) bool { return true }, func() *lane.Visit {
		ran := false
		handle := func(c *Context) error {
			if !ran && !mayStart() {
				return nil
			}
			ran = true
			c.Record().Topic, c.Record().Timestamp = name, c.Now()
			return c.runPlain(func(runner *gokabridge.Runner, options *gokabridge.Options) error {
				return runner.Visit(s.shutdown.Handlers, st.shape.graph, options.Wrap(c), name, meta)
			})
		}
		return &lane.Visit{Handle: s.adapt(handle), Committed: func() {
			if ran {
				committed.Add(1)
			}
		}}
	})
	if err == nil {
		return committed.Load(), nil
	}
	// The count is final once the running visits have committed, or the session has ended.
	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), st.config.DrainTimeout)
	defer cancel()
	_ = wait.Every(time.Millisecond).Until(patience, func() (bool, error) { // after that, the count so far stands
		starting.Lock()
		defer starting.Unlock()
		return committed.Load() == started.Load() || st.current.Load() != s, nil
	})
	if errors.Is(err, ErrNotRunning) {
		err = fmt.Errorf("%w: %w", goka.ErrVisitAborted, err)
	}
	return committed.Load(), err
}
