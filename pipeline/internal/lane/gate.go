package lane

import (
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/queue"
)

// gateBurst is larger than admitSlice, so that a gate's queue shrinks while records keep coming.
const gateBurst = 4 * admitSlice

func (l *Lane) gated(input int) bool {
	return l.graph.Inputs[input].Gated && (l.graph.Gate.Limiting() || l.deferring())
}

func (l *Lane) deferring() bool { return l.waiting[formats.Deferred].keys.Load() > 0 }

// askGate uses up one record of a name's rate and returns zero, or returns when to ask again. A queue that an
// earlier start left behind opens if there is no gate now.
func (l *Lane) askGate(name []byte) time.Duration {
	if l.graph.Gate == nil {
		return 0
	}
	return l.graph.Gate.Take(name, float64(len(l.set.lanes))/float64(l.graph.Outputs[TableOutput].Partitions))
}

// atGate changes a gate's queue for a task that is about to be admitted. Only the lane's goroutine does that, in
// window order. So the writes can be shown at once, and commit with the task whichever key it has.
func (l *Lane) atGate(t *Task, name []byte, change func(gate *Task, q *queue.Queue)) {
	gate := l.newTask(idleTask)
	gate.key = append(gate.key, name...)
	err := gate.guard(func(gate *Task) error {
		change(gate, gate.Queue(formats.Deferred))
		gate.seal()
		return nil
	})
	if err != nil {
		l.set.config.Shutdown.Fail(fault.Fatal(fmt.Errorf("gate %q: %w", name, err)))
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.cancelled() {
		l.publish(gate)
		t.source.carried = append(t.source.carried, gate.Effects.Writes...)
	}
	gate.recycle()
}

// passGate stores a record that must wait in its gate's queue, and makes its task an idle one.
func (l *Lane) passGate(t *Task) {
	l.await(t, t.tryGateName)
	l.atGate(t, t.key, func(gate *Task, q *queue.Queue) {
		if q.Len() == 0 {
			wait := l.askGate(t.key)
			if wait == 0 {
				return
			}
			q.Head.Reason = ReasonDeferred
			q.WakeAt(gate.Now().Add(wait))
		}
		q.PushBack(formats.Entry{Record: t.Record, Since: gate.Now()}, gate.Now())
		t.source.kind = idleTask
		t.Count(ReasonDeferred)
	})
}

// openGate admits as many of a queue's records as the gate allows, and then sets the queue's timer.
func (a *admission) openGate(name []byte) {
	l := a.lane
	var head formats.Queue
	var wait time.Duration
	for n := 0; ; n++ {
		t := l.newTask(inputTask)
		l.atGate(t, name, func(gate *Task, q *queue.Queue) {
			if q.Len() > 0 && n < gateBurst && a.open() {
				wait = l.askGate(name)
				if wait == 0 {
					entry, input := gate.pop(q)
					t.Record, t.source.input = entry.Record, input
				}
			}
			head = q.Head
		})
		if t.source.carried == nil {
			t.recycle()
			break
		}
		if t.Record.Offset == formats.BlankOffset {
			t.source.kind = idleTask
		} else {
			t.findKey()
		}
		a.admit(t)
	}
	if wait > 0 {
		wait += time.Millisecond - 1 // timers count whole milliseconds, and one that fired early would spin
	}
	head.WakeAt = l.set.config.Env.Now().Add(wait).UnixMilli()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.arm(formats.Deferred, name, &head, true)
}
