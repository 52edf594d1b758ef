package pipeline

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/internal/wait"
)

// visit is one pass over the rows of an instance's lanes.
type visit struct {
	handle Handler
	// open has a token for each row whose turn has not committed.
	open chan struct{}
}

func (v *visit) committed() { <-v.open }

// visitAll gives each matching row a turn, and returns how many once they have committed.
func (s *session) visitAll(ctx context.Context, match func(row []byte) bool, handle Handler) (visited int64, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.admitting, func() { cancel(ErrNotRunning) })()
	v := &visit{handle, make(chan struct{}, 10_000)}
	reserve := func() bool {
		select {
		case v.open <- struct{}{}:
			return true
		case <-ctx.Done():
			return false
		}
	}
	for _, l := range s.lanes {
		if l.table == nil {
			continue
		}
		err := l.table.Scan(nil, nil, func(key, row []byte) bool {
			if bytes.HasPrefix(key, []byte(formats.RuntimePrefix)) || !match(row) {
				return ctx.Err() == nil
			}
			if !reserve() {
				return false
			}
			c := l.newTurn(visitTurn)
			c.setKey(append(c.key, key...))
			c.visit = v
			c.record.Key, c.record.Partition = bytes.Clone(key), l.number
			l.mu.Lock()
			l.visits = append(l.visits, c)
			l.mu.Unlock()
			l.nudge()
			visited++
			return true
		})
		if err != nil {
			return visited, errors.Join(err, context.Cause(ctx))
		}
	}
	for range cap(v.open) {
		if !reserve() {
			break
		}
	}
	return visited, context.Cause(ctx)
}

func (l *lane) admitVisits() (admitted bool) {
	for n := 0; n < 1024 && l.open(); n++ {
		l.mu.Lock()
		if len(l.visits) == 0 {
			l.mu.Unlock()
			break
		}
		c := l.visits[0]
		l.visits = l.visits[1:]
		l.mu.Unlock()
		l.admit(c)
		admitted = true
	}
	if admitted {
		l.pool.start()
	}
	return admitted
}

func (s *session) sweep() error {
	sweep := s.main.Sweep
	for {
		if err := wait.Sleep(s.admitting, sweep.Every); err != nil {
			return err
		}
		if _, err := s.visitAll(s.admitting, sweep.Match, sweep.Handle); err != nil {
			return err
		}
	}
}

// VisitAll calls the goka.Visitor of that name for every row that this instance owns, each in its key's turn.
// Keys that wait behind a failure are passed over. It returns the number of rows once their effects have
// committed, or [ErrNotRunning] if the instance's partitions change first.
func (st *Stage) VisitAll(ctx context.Context, name string, meta any) (int64, error) {
	if !gokabridge.HasVisitor(st.graph, name) {
		return 0, fmt.Errorf("graph %s has no goka.Visitor named %q", st.group, name)
	}
	s := st.current.Load()
	if s == nil {
		return 0, ErrNotRunning
	}
	return s.visitAll(ctx, func([]byte) bool { return true }, func(c *Context) error {
		c.record.Topic, c.record.Timestamp = name, c.Now()
		return c.blame(c.lane.bridge.Visit(c.lane.handlers, st.graph, c, name, meta))
	})
}
