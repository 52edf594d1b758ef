package scheduler

import (
	"container/heap"
	"time"

	"github.com/orderly/orderly/internal/formats"
)

// Burst is the most tasks that one timer makes, and about the most that timers add to a window at a time.
const Burst = 256

// Timers say when a lane's durable queues are due. They only mirror the queues' heads, and are rebuilt from those
// after a restart. The zero value is empty. The caller does the locking.
type Timers struct {
	// Wakes is true if the stage has a handler for held queues that are due.
	Wakes bool
	// WakeAfter, if set, is how long a held queue waits when no time was set for it.
	WakeAfter time.Duration

	byKey [formats.QueueKinds]map[string]*Timer
	due   timerHeap
}

// Timer is a queue that is due at some time.
type Timer struct {
	Kind formats.QueueKind
	Key  string
	// Tasks is how many tasks to make for the queue.
	Tasks int
	// Failed is true if the queue's first record has failed before.
	Failed bool

	at    int64 // in Unix milliseconds
	index int   // in the heap, or -1 once it has fired
}

// Arm makes a key's timer agree with its queue, and reports whether it is now the earliest.
//
// A timer that has fired stays so until its last task arms it, with last set. Otherwise each of its tasks would start
// a burst of its own.
func (ts *Timers) Arm(kind formats.QueueKind, key []byte, head *formats.Queue, last bool) (earliest bool) {
	if t := ts.byKey[kind][string(key)]; t != nil {
		if t.index >= 0 {
			heap.Remove(&ts.due, t.index)
		} else if !last {
			return false
		}
		delete(ts.byKey[kind], t.Key)
	}
	if head.Len == 0 || head.ParkedBy != "" || kind == formats.Held && !ts.Wakes {
		return false
	}
	at := head.WakeAt
	if at == 0 && kind == formats.Held && ts.WakeAfter > 0 && !last {
		at = head.Since + ts.WakeAfter.Milliseconds()
	}
	if at == 0 {
		return false
	}
	t := &Timer{Kind: kind, Key: string(key), Tasks: min(head.Len, Burst), Failed: head.Attempts > 0, at: at}
	if kind == formats.Held || t.Failed {
		t.Tasks = 1
	}
	if ts.byKey[kind] == nil {
		ts.byKey[kind] = map[string]*Timer{}
	}
	ts.byKey[kind][t.Key] = t
	heap.Push(&ts.due, t)
	return t.index == 0
}

// Pending reports whether any timer has yet to fire.
func (ts *Timers) Pending() bool { return len(ts.due) > 0 }

// Next returns when the earliest timer is due.
func (ts *Timers) Next() (at time.Time, ok bool) {
	if !ts.Pending() {
		return at, false
	}
	return time.UnixMilli(ts.due[0].at), true
}

// Fire returns the earliest timer if it is due, or nil.
func (ts *Timers) Fire(now time.Time) *Timer {
	if !ts.Pending() || ts.due[0].at > now.UnixMilli() {
		return nil
	}
	return heap.Pop(&ts.due).(*Timer)
}

// Idle reports whether no timer is pending, and none has tasks under way.
func (ts *Timers) Idle() bool {
	for _, timers := range ts.byKey {
		if len(timers) > 0 {
			return false
		}
	}
	return true
}

type timerHeap []*Timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].at < h[j].at }
func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timerHeap) Push(t any) {
	t.(*Timer).index = len(*h)
	*h = append(*h, t.(*Timer))
}

func (h *timerHeap) Pop() any {
	t := (*h)[len(*h)-1]
	*h, t.index = (*h)[:len(*h)-1], -1
	return t
}
