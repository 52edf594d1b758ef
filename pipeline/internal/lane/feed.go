package lane

import (
	"context"

	"github.com/orderly/orderly/internal/formats"
)

// feedAhead is how many fed tasks may wait for admission.
const feedAhead = 256

// Fed is work that comes from the stage's own code. It runs in order with its key's other tasks, but passes the
// records that wait in queues, and never enters a queue itself.
type Fed struct {
	// Visit has the handler. Its Committed is called for each task.
	Visit Visit
	// Rejected runs in place of a task that has failed for good.
	Rejected func(t *Task, err error)
}

// Pause stops or resumes the admission of everything but fed tasks.
func (l *Lane) Pause(paused bool) {
	l.paused.Store(paused)
	l.Nudge()
}

// Feed adds a task, whose commit also stores progress. It waits while many are not admitted yet.
func (l *Lane) Feed(ctx context.Context, f *Fed, key []byte, r *formats.Record, progress []byte) error {
	t := l.newTask(fedTask)
	t.setKey(append(t.key, key...))
	t.source.visit, t.source.fed, t.Record = &f.Visit, f, *r
	t.Effects.Put([]byte(formats.FeedKey), progress)
	select {
	case l.fed <- t:
		l.Nudge()
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Committed returns the offset that Kafka has for an input.
func (l *Lane) Committed(input int) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.committed[input]
}

func (a *admission) fed() {
	l, before := a.lane, a.admitted
	for len(l.fed) > 0 && a.admitted-before < admitSlice && a.open() {
		t := <-l.fed
		if !l.carry(t) {
			break
		}
		a.admit(t)
	}
	a.startSince(before)
}

// carry takes the writes that a task has before its admission. They show at once, outlast a retry, and commit with
// the task. It reports false if the session has ended.
func (l *Lane) carry(t *Task) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cancelled() {
		return false
	}
	t.Effects.Publish()
	t.source.carried = append(t.source.carried, t.Effects.Writes...)
	t.undo()
	return true
}
