package lane

import (
	"cmp"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
)

// Status is a lane at one moment. pipeline.LaneStatus describes the fields.
type Status struct {
	Lag, InFlight int64
	// Position is the sum of the committed offsets.
	Position int64
	// Entries and Keys count the durable queues, by kind.
	Entries, Keys [formats.QueueKinds]int64
	// Oldest is the task that holds the watermark, or nil.
	Oldest *Unfinished
}

// Unfinished describes a task in the window.
type Unfinished struct {
	Topic  string
	Offset int64
	Key    string
	Since  time.Time
	Err    error
}

// Status may be called at any time.
func (l *Lane) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	status := Status{InFlight: l.load.tasks.Load()}
	for kind := range l.waiting {
		status.Entries[kind], status.Keys[kind] = l.waiting[kind].entries.Load(), l.waiting[kind].keys.Load()
	}
	for input, next := range l.committed {
		if next >= 0 {
			status.Position += next
			status.Lag += max(l.inbox.stable[input], l.inbox.ends[input], next) - next
		}
	}
	if t, ok := l.window.Oldest(); ok {
		status.Oldest = &Unfinished{
			Topic: l.graph.Inputs[t.source.input].Topic, Offset: t.source.next - 1, Key: string(t.scope),
			Since: t.progress.admitted, Err: t.progress.lastErr,
		}
	} else if s := l.holdup.stall; s != nil {
		status.Oldest = &Unfinished{Topic: s.record.Topic, Offset: s.record.Offset, Since: s.holdup.Since, Err: s.holdup.Err}
	}
	return status
}

// NoteEnd keeps the lag true while the lane has stopped fetching.
func (l *Lane) NoteEnd(input int, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inbox.behind {
		l.inbox.ends[input] = end
	}
}

// Reached reports whether the lane has committed its inputs up to their ends, and has no other work or timer.
func (l *Lane) Reached(end func(topic string) int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for input, next := range l.committed {
		if next >= 0 && next < end(l.graph.Inputs[input].Topic) {
			return false
		}
	}
	return !l.committable.Needed() && l.committing == nil && l.load.tasks.Load() == 0 && l.timers.Idle()
}

// HasHoles reports whether a task beyond the watermark has started, and waiting could let the watermark pass it.
// If the session ends with holes, a destination sees such tasks again.
func (l *Lane) HasHoles() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	oldest, ok := l.window.Oldest()
	if !ok {
		return false
	}
	_, permanent := fault.Reason(oldest.progress.lastErr)
	neverFinishes := permanent && l.set.config.NoQuarantine
	return l.runnable.Passed(&oldest.job) && !neverFinishes
}

// Holdup is a failure that keeps a lane's oldest task from finishing.
type Holdup struct {
	// Since is when the task was admitted, and At when the failure was last seen.
	Since, At time.Time
	Err       error
}

// holdup is the last Holdup, and the sequence number of its task.
type holdup struct {
	last     Holdup
	sequence int64
	// stall is set while a record cannot be admitted.
	stall *stall
}

// NoteHoldups finds the lanes whose watermarks a failure has held for at least a time. Each asks for a commit,
// although its offsets have not moved, so that its [Lane.Holdup] can go with them.
func (s *Set) NoteHoldups(atLeast time.Duration) {
	// While nothing succeeds, a lane may not have had an attempt of its own yet.
	shared := s.PauseCause()
	if s.health.Failing() {
		for _, l := range s.lanes {
			shared = cmp.Or(shared, l.firstError())
		}
	}
	for _, l := range s.lanes {
		l.noteHoldup(shared, atLeast)
	}
}

// firstError returns the last error of the oldest task in the window that has failed.
func (l *Lane) firstError() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for t := range l.window.Unfinished() {
		if t.progress.lastErr != nil {
			return t.progress.lastErr
		}
	}
	return nil
}

func (l *Lane) noteHoldup(shared error, atLeast time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.set.config.Env.Now()
	if l.holdup.stall != nil {
		l.committable.Request()
	}
	oldest, ok := l.window.Oldest()
	if !ok || now.Sub(oldest.progress.admitted) < atLeast {
		return
	}
	if cause := cmp.Or(oldest.progress.lastErr, shared); cause != nil {
		l.holdup.last, l.holdup.sequence = Holdup{Since: oldest.progress.admitted, At: now, Err: cause}, oldest.job.Sequence
		l.committable.Request()
	}
}

// Holdup returns the failure that NoteHoldups found, if its task still holds the watermark.
func (l *Lane) Holdup() (Holdup, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holdup.stall != nil {
		return l.holdup.stall.holdup, true
	}
	oldest, ok := l.window.Oldest()
	return l.holdup.last, ok && oldest.job.Sequence == l.holdup.sequence
}
