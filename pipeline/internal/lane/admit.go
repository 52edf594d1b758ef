package lane

import (
	"bytes"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/internal/scheduler"
)

// admitSlice is the most records, or injected tasks, that one call of Admit takes.
const admitSlice = 1024

// timerTasks is the kind of task that a timer makes, by the kind of its queue.
var timerTasks = [formats.QueueKinds]kind{formats.Held: wakeTask, formats.Blocked: resumeTask, formats.Deferred: idleTask}

// Admit lets some waiting work into the window, and reports whether there was any. It takes a little of each
// source, so that none starves the others. After false, the caller waits for Nudged or NextTimer.
func (l *Lane) Admit() bool {
	a := admission{lane: l}
	a.fed()
	if l.paused.Load() {
		return a.admitted > 0
	}
	a.timers()
	a.namedTimers()
	a.injected()
	a.records()
	return a.admitted > 0
}

// NextTimer returns when to call Admit again if no nudge comes first.
func (l *Lane) NextTimer() (at time.Time, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at, ok = l.timers.Next()
	return at, ok && l.hasRoom() && !l.paused.Load()
}

// hasRoom lets a lane use what the others leave of the stage's window, and always its own share.
func (l *Lane) hasRoom() bool {
	s := l.set
	if s.config.Backlog.Full() || l.waitsForWorkers() {
		return false
	}
	tasks, lanes := l.load.tasks.Load(), int64(len(s.lanes))
	return tasks == 0 ||
		tasks < s.config.WindowRecords/lanes && l.load.bytes.Load() < s.config.WindowBytes/lanes ||
		s.load.tasks.Load() < s.config.WindowRecords && s.load.bytes.Load() < s.config.WindowBytes
}

// runnablePerWorker is how many tasks a lane keeps ready for each worker. Any more would leave the processor's
// cache before they run. So the window fills only behind a slow task or a busy key.
const runnablePerWorker = 4

// waitsForWorkers reports whether enough tasks are ready. A delivery gains from a full window, in which it finds
// a key's later records, and so does the search for a record that does not fail.
func (l *Lane) waitsForWorkers() bool {
	enough := l.set.config.Workers * runnablePerWorker
	if enough == 0 || l.runnable.Len() < enough || l.graph.Deliver != nil || l.set.health.Failing() {
		return false
	}
	l.wantsNudge.Store(true)
	if l.runnable.Len() < enough { // the workers may have looked before the store
		l.wantsNudge.Store(false)
		return false
	}
	return true
}

// taken wakes the lane's goroutine once workers have taken half of the ready tasks.
func (l *Lane) taken() {
	if l.wantsNudge.Load() && l.runnable.Len() <= l.set.config.Workers*runnablePerWorker/2 && l.wantsNudge.Swap(false) {
		l.Nudge()
	}
}

// admission is one call of Admit.
type admission struct {
	lane     *Lane
	admitted int
	// now is shared by the tasks that enter the window in one run, which saves reading the clock for each.
	now time.Time
}

func (a *admission) open() bool {
	return a.lane.hasRoom() && a.lane.set.config.Shutdown.Admitting.Err() == nil
}

// admit puts a task behind all earlier ones.
func (a *admission) admit(t *Task) {
	l := a.lane
	a.admitted++
	t.source.gateShut = l.deferring()
	if l.set.config.Workers == 0 && l.graph.Deliver == nil && l.load.tasks.Load() == 0 {
		l.run(t)
		a.now = time.Time{}
		return
	}
	if a.now.IsZero() {
		a.now = l.set.config.Env.Now()
	}
	l.enter(t, a.now)
}

// startSince starts workers if anything was admitted after the count stood at before. Starting them only now lets
// them find whole batches.
func (a *admission) startSince(before int) {
	if a.admitted > before {
		a.lane.pool.Start()
	}
}

func (a *admission) records() {
	l, before := a.lane, a.admitted
	for a.admitted-before < admitSlice && a.open() {
		c, end, ok := l.peekInbox()
		if !ok {
			break
		}
		reached := a.forward(&c, end)
		if reached == 0 {
			reached = a.chunk(&c, end, before+admitSlice)
		}
		if reached == 0 {
			break
		}
		l.consume(c.unread, reached)
	}
	a.startSince(before)
}

// chunk admits records before offset end, until the count of admitted tasks is most. It returns the offset after the
// last, or zero if there was none.
func (a *admission) chunk(c *chunk, end int64, most int) (reached int64) {
	l := a.lane
	gated := l.gated(c.input)
	for c.unread.Left() > 0 && a.admitted < most && a.open() {
		t, unread := l.newTask(idleTask), c.unread
		marker, err := unread.Next(&t.Record, &t.headers)
		if err != nil {
			l.set.config.Shutdown.Stop(err)
		}
		if err != nil || t.Record.Offset >= end {
			t.recycle()
			break
		}
		c.unread, reached = unread, t.Record.Offset+1
		t.source.input, t.source.next, t.source.fetched, t.source.last = c.input, reached, c.batch, unread.Left() == 0
		if marker {
			t.Record = formats.Record{}
		} else {
			t.source.kind = inputTask
			if l.set.config.Erased != nil {
				l.dropIfErased(t)
			}
			if gated && t.source.kind == inputTask {
				l.passGate(t)
			}
			if t.source.kind == inputTask {
				t.findKey()
			}
		}
		a.admit(t)
	}
	return reached
}

func (a *admission) timers() {
	l, before := a.lane, a.admitted
	for a.admitted-before < scheduler.Burst && a.open() {
		timer := l.fireTimer()
		if timer == nil {
			break
		}
		if timer.Kind == formats.Deferred {
			a.admitted++ // the timer counts too, so that a shut gate cannot keep this loop going
			a.openGate([]byte(timer.Key))
		} else {
			a.timerTasks(timer)
		}
	}
	a.startSince(before)
}

func (l *Lane) fireTimer() *scheduler.Timer {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.timers.Pending() {
		return nil
	}
	return l.timers.Fire(l.set.config.Env.Now())
}

// timerTasks admits as many of a timer's tasks as there is room for. The last of them arms the timer again.
func (a *admission) timerTasks(timer *scheduler.Timer) {
	for n, last := 1, false; !last; n++ {
		last = n == timer.Tasks || !a.open()
		t := a.lane.newTask(timerTasks[timer.Kind])
		t.key = append(t.key, timer.Key...)
		if timer.Kind == formats.Held {
			t.setKey(t.key)
		} else {
			t.scope = append(t.scope, timer.Key...) // a blocked queue's key is a scope already
		}
		t.source.rearms, t.job.Retry.Resumed, t.Record.Partition = last, timer.Failed, a.lane.partition
		a.admit(t)
	}
}

func (a *admission) injected() {
	before := a.admitted
	for a.admitted-before < admitSlice && a.open() {
		t := a.lane.popInjected()
		if t == nil {
			break
		}
		a.admit(t)
	}
	a.startSince(before)
}

func (l *Lane) inject(t *Task) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.injected = append(l.injected, t)
	l.Nudge()
}

func (l *Lane) popInjected() *Task {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.injected) == 0 {
		return nil
	}
	t := l.injected[0]
	l.injected = l.injected[1:]
	return t
}

// Visit is a pass over rows.
type Visit struct {
	Handle Handler
	// Committed is called once for each row, when its task has committed.
	Committed func()
}

// Visit adds a task for the row of one key.
func (l *Lane) Visit(v *Visit, key []byte) {
	t := l.newTask(visitTask)
	t.setKey(append(t.key, key...))
	t.source.visit = v
	t.Record.Key, t.Record.Partition = bytes.Clone(key), l.partition
	l.inject(t)
}
