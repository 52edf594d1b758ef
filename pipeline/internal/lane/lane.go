package lane

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/internal/committer"
	"github.com/orderly/orderly/pipeline/internal/effects"
	"github.com/orderly/orderly/pipeline/internal/scheduler"
	"github.com/orderly/orderly/pipeline/internal/window"
	"github.com/orderly/orderly/state/store"
)

// Lane is one partition number, across all of a stage's inputs and timers, since they share a table.
//
// One goroutine calls [Lane.Admit]. With no workers and an empty window it also runs the tasks itself, which is the
// common case and costs no hand-over.
type Lane struct {
	set       *Set
	graph     *Graph
	partition int32
	table     *store.Table // nil if only a Stateless input has this partition
	pool      *scheduler.Pool[*Task]
	runnable  scheduler.RunQueue[*Task]
	nudged    chan struct{}
	// fed has the tasks of Feed that are not admitted yet. While paused is set, no others are admitted.
	fed    chan *Task
	paused atomic.Bool
	// wantsNudge is true while admission waits for workers to take runnable tasks.
	wantsNudge atomic.Bool

	// These are changed under mu, and read without it.
	load    load
	waiting [formats.QueueKinds]struct{ keys, entries atomic.Int64 }

	mu     sync.Mutex
	inbox  inbox
	window window.Window[*Task]
	// freed counts the tasks that have left the window since the lane's goroutine was last told.
	freed  int64
	timers scheduler.Timers
	// injected are tasks that come from neither Kafka nor a timer, and are not admitted yet.
	injected    []*Task
	committable committer.Committable
	// collected goes with committable, and committing with the snapshot that is on its way to Kafka, if one is.
	collected  tally
	committing *tally
	// committed are the offsets that Kafka has, by input.
	committed []int64
	holdup    holdup
	cohorts   map[cohort]int64
	due       dueTimers
	shares    shares
}

// load measures one window, or all of them.
type load struct{ tasks, bytes atomic.Int64 }

// taskOverhead is about what a task and a fetched record take beside their bytes.
const taskOverhead = 500

// Partition returns the lane's partition number.
func (l *Lane) Partition() int32 { return l.partition }

// Table returns the lane's table, or nil.
func (l *Lane) Table() *store.Table { return l.table }

// Nudge tells the lane's goroutine that it may have work.
func (l *Lane) Nudge() { signal(l.nudged) }

// Nudged has a value after a Nudge.
func (l *Lane) Nudged() <-chan struct{} { return l.nudged }

// cancelled reports whether it is too late for a task to finish.
func (l *Lane) cancelled() bool { return l.set.config.Shutdown.Handlers.Err() != nil }

// enter adds a task to the window, and to the pool if its key is free. The caller then starts the pool.
func (l *Lane) enter(t *Task, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.source.kind != idleTask {
		l.measure(t, now)
		runnable := l.window.Admit(&t.slot, t, t.scope)
		if runnable {
			l.pool.Add(&l.runnable, &t.job, t.job.Sequence)
		}
	} else if !l.cancelled() { // after that, a gate no longer stores the records that it defers
		l.measure(t, now)
		l.window.AdmitFinished(&t.slot, t)
		l.advance()
	}
}

// enterLate adds a task that began in an empty window and will not finish at once.
func (l *Lane) enterLate(t *Task) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !t.slot.Admitted() {
		l.measure(t, l.set.config.Env.Now())
		l.window.Admit(&t.slot, t, t.scope)
	}
}

func (l *Lane) measure(t *Task, now time.Time) {
	t.job.Task, t.job.Sequence, t.progress.admitted = t, l.runnable.NextSequence(), now
	l.resize(t, 1, int64(taskOverhead+formats.Size(t.Record.Key, t.Record.Value, t.Record.Headers)))
}

func (l *Lane) resize(t *Task, tasks, bytes int64) {
	t.progress.size += bytes
	l.load.tasks.Add(tasks)
	l.set.load.tasks.Add(tasks)
	l.load.bytes.Add(bytes)
	l.set.load.bytes.Add(bytes)
}

// finish shows a task's writes to its key's later tasks, and moves the watermark as far as it can go.
// The task may be recycled by the time it returns.
func (l *Lane) finish(t *Task) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cancelled() {
		return
	}
	size := t.Effects.Out.Size() + l.publish(t)
	if !t.slot.Admitted() {
		l.collect(t) // it ran in an empty window, so the watermark is right behind it
		return
	}
	l.resize(t, 0, int64(size))
	follower, ok := l.window.Finish(&t.slot)
	if ok && !follower.progress.batched {
		l.pool.Add(&l.runnable, &follower.job, follower.job.Sequence)
		l.pool.Start()
	}
	l.advance()
}

// publish shows a task's writes to later tasks, and returns their size. It keeps the gauges and timers in step with
// the queue heads that the task has read or written.
func (l *Lane) publish(t *Task) (size int) {
	size = t.Effects.Publish()
	if t.timed.set {
		l.noteTimers(t)
	}
	for _, q := range &t.queues {
		if q != nil {
			// In this order the count never shows zero to another key that is blocked.
			l.countQueue(q.Kind, &q.Head, 1)
			l.countQueue(q.Kind, &q.Was, -1)
			l.moveCohort(q.Kind, &q.Was, &q.Head)
			l.arm(q.Kind, q.Key, &q.Head, t.source.rearms && t.source.kind == timerTasks[q.Kind])
		}
	}
	return size
}

func (l *Lane) countQueue(kind formats.QueueKind, head *formats.Queue, sign int64) {
	if head.Waiting() {
		l.waiting[kind].keys.Add(sign)
		l.waiting[kind].entries.Add(sign * int64(head.Len))
	}
}

func (l *Lane) arm(kind formats.QueueKind, key []byte, head *formats.Queue, last bool) {
	earliest := l.timers.Arm(kind, key, head, last)
	if earliest {
		l.Nudge()
	}
}

// advance moves the watermark over finished tasks, but no further than one transaction can take.
func (l *Lane) advance() {
	for !l.committable.Full() {
		if oldest, ok := l.window.Oldest(); ok && oldest.progress.hold.holds() {
			return
		}
		t, ok := l.window.PopCommittable()
		if !ok {
			return
		}
		l.resize(t, -1, -t.progress.size)
		l.collect(t)
		l.madeRoom()
	}
}

// madeRoom wakes the lane's goroutine once a part of the window is free, so that it admits runs of records
// and not one for each that leaves.
func (l *Lane) madeRoom() {
	const part = 64
	l.freed++
	if l.freed < l.load.tasks.Load()/part {
		return
	}
	l.freed = 0
	if !l.wantsNudge.Load() && (l.inbox.waiting() || len(l.injected) > 0 || len(l.fed) > 0 || l.timers.Pending()) {
		l.Nudge()
	}
}

// collect moves the effects of a task that the watermark has passed to the next commit.
func (l *Lane) collect(t *Task) {
	rowBytes := effects.Ready(l.table, t.source.carried) + effects.Ready(l.table, t.Effects.Writes)
	if t.source.next > 0 {
		l.committable.Reach(t.source.input, t.source.next)
	}
	l.committable.Add(&t.Effects.Out, rowBytes)
	if len(t.timed.shares) > 0 {
		l.gatherShares(t)
	}
	if t.source.timer {
		l.due.fired.running--
		l.settleFired()
	}
	l.collected.add(t, l.set.config.Latency != nil)
	t.recycle()
}

// Waiting is part of [committer.Lane].
func (l *Lane) Waiting() (size int64, needed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.committable.Size(), l.committable.Needed()
}

// TakeRecords is part of [committer.Lane].
func (l *Lane) TakeRecords(into *committer.Snapshot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.committable.TakeRecords(into)
	l.advance() // finished tasks may have waited for room
}

// Snapshot is part of [committer.Lane].
func (l *Lane) Snapshot(into *committer.Snapshot) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.committable.Needed() {
		return false
	}
	l.combineShares()
	l.committable.TakeAll(into)
	l.committing, l.due.fired.committing = l.collected.take(), l.due.fired.reached
	l.advance()
	return true
}

// Acknowledge is part of [committer.Lane].
func (l *Lane) Acknowledge(s *committer.Snapshot) {
	l.committing.report(l.partition, &l.set.config) // only the committer's goroutine changes the field
	l.mu.Lock()
	defer l.mu.Unlock()
	l.committed, l.committing = s.Next, nil
}
