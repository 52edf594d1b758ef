package lane

import (
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/panics"
)

// askAgainAfter is the pause between attempts to place a record.
const askAgainAfter = 250 * time.Millisecond

// stall is a record that cannot be admitted.
type stall struct {
	holdup Holdup
	record formats.Position
}

// await calls find until it succeeds. It is for what places a record, such as its key. Any later record may share
// that place, so the lane admits nothing meanwhile.
func (l *Lane) await(t *Task, find func() error) {
	err := find()
	if err == nil {
		return
	}
	s := l.set
	defer l.setStall(nil)
	l.pool.Start() // the records before this one need not wait
	for since := s.config.Env.Now(); err != nil; err = find() {
		l.setStall(&stall{Holdup{Since: since, At: s.config.Env.Now(), Err: err}, t.Record.Position})
		s.warn("a record cannot be read yet, and its partition waits", t, err)
		if stopped := s.sleep(askAgainAfter); stopped != nil {
			s.config.Shutdown.CancelHandlers() // the task has no place, so it must not finish
			return
		}
	}
}

// tryGateName sets the task's key to its name at the gate. It returns an error only for a [panics.Retry].
func (t *Task) tryGateName() (err error) {
	defer func() {
		cause := recover()
		if retry, ok := cause.(panics.Retry); ok {
			err = retry.Err
		} else if cause != nil {
			panic(cause)
		}
	}()
	t.key = t.lane.graph.Gate.Name(t.key[:0], &t.Record)
	return nil
}

func (l *Lane) setStall(s *stall) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holdup.stall = s
}
