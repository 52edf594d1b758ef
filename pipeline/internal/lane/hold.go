package lane

import (
	"fmt"
	"sync"

	"github.com/orderly/orderly/pipeline/fault"
)

// hold keeps the watermark before a task, even once that has finished. The lane's lock guards it.
type hold struct {
	// open counts the functions of HoldCommit that have not been called.
	open int
	// forever is true if the task must not commit, and dropped if its attempt has failed.
	forever, dropped bool
}

func (h *hold) holds() bool { return h != nil && (h.open > 0 || h.forever) }

// HoldCommit is goka's DeferCommit. The task finishes when its handler returns, so its key's later records run and
// see its rows, but nothing from it on commits until the returned function is called. Since others have built on the
// task by then, an error cannot undo it alone, and ends the session.
func (t *Task) HoldCommit() func(error) {
	l := t.lane
	if t.source.outcome != nil || l.graph.Deliver != nil {
		return t.DeferCommit()
	}
	l.enterLate(t)
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.progress.hold == nil {
		t.progress.hold = new(hold)
	}
	h, at := t.progress.hold, t.Record.Position
	h.open++
	l.set.running.Add(1)
	var once sync.Once
	return func(err error) {
		if err != nil {
			err = fmt.Errorf("the deferred commit of record %v has failed: %w", at, err)
		}
		once.Do(func() { l.confirm(h, err) })
	}
}

func (l *Lane) confirm(h *hold, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h.dropped {
		return
	}
	defer l.set.running.Done()
	h.open--
	if _, permanent := fault.Reason(err); permanent {
		err = fault.Fatal(err)
	}
	if err != nil {
		h.forever = true
		l.set.config.Shutdown.Stop(err)
	} else if !l.cancelled() {
		l.advance()
	}
}

// DropHolds forgets the HoldCommits of an attempt that has failed.
func (t *Task) DropHolds() {
	l := t.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	if h := t.progress.hold; h != nil {
		l.set.running.Add(-h.open)
		h.dropped, t.progress.hold = true, nil
	}
}

// Abandon keeps the task from committing, so that the next session runs it again. It is for a session that is ending.
func (t *Task) Abandon() {
	l := t.lane
	t.DropHolds()
	l.enterLate(t)
	l.mu.Lock()
	defer l.mu.Unlock()
	t.progress.hold = &hold{forever: true}
}
