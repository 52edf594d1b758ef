package pipeline

import (
	"container/heap"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/mirror"
)

// resumeBurst is how many waiting records of one key are admitted at a time.
const resumeBurst = 256

var timerKinds = [formats.QueueKinds]kind{formats.Held: wakeTurn, formats.Blocked: resumeTurn, formats.Deferred: idleTurn}

// timers say when a lane's queues are due. They only mirror the queues' heads, and are rebuilt from those.
type timers struct {
	byKey [formats.QueueKinds]map[string]*timer
	due   timerHeap
}

type timer struct {
	line    formats.QueueKind
	key     string
	at      int64
	turns   int
	retries bool
	index   int // in the heap, or -1 while its turns are in the window
}

type timerHeap []*timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].at < h[j].at }
func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timerHeap) Push(t any) {
	t.(*timer).index = len(*h)
	*h = append(*h, t.(*timer))
}

func (h *timerHeap) Pop() any {
	t := (*h)[len(*h)-1]
	*h, t.index = (*h)[:len(*h)-1], -1
	return t
}

// arm makes a key's timer agree with its queue. While a timer's turns are in the window, only the last of them
// may arm it again; otherwise each would admit a burst of its own.
func (l *lane) arm(line formats.QueueKind, key []byte, head *formats.Queue, last bool) {
	byKey := l.timers.byKey[line]
	if t := byKey[string(key)]; t != nil {
		if t.index >= 0 {
			heap.Remove(&l.timers.due, t.index)
		} else if !last {
			return
		}
		delete(byKey, t.key)
	}
	at, turns := head.WakeAt, min(head.Len, resumeBurst)
	if line == formats.Held {
		if turns = min(turns, 1); at == 0 && l.main.WakeAfter > 0 && !last {
			at = head.Since + l.main.WakeAfter.Milliseconds()
		}
	} else if head.Attempts > 0 {
		turns = 1
	}
	if at == 0 || turns == 0 || head.ParkedBy != "" || line == formats.Held && l.main.Wake == nil {
		return
	}
	t := &timer{line: line, key: string(key), at: at, turns: turns, retries: head.Attempts > 0}
	byKey[t.key] = t
	if heap.Push(&l.timers.due, t); t.index == 0 {
		l.nudge()
	}
}

func (l *lane) nextTimer() (time.Time, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.timers.due) == 0 {
		return time.Time{}, false
	}
	return time.UnixMilli(l.timers.due[0].at), true
}

func (l *lane) popDue() *timer {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.timers.due) == 0 || l.timers.due[0].at > time.Now().UnixMilli() {
		return nil
	}
	return heap.Pop(&l.timers.due).(*timer)
}

func (l *lane) admitTimers() bool {
	admitted := 0
	for admitted < resumeBurst && l.open() {
		t := l.popDue()
		if t == nil {
			break
		}
		if t.line == formats.Deferred {
			admitted += 1 + l.openGate([]byte(t.key))
			continue
		}
		for last := false; !last; admitted++ {
			t.turns--
			last = t.turns == 0 || !l.open()
			c := l.newTurn(timerKinds[t.line])
			if c.key = append(c.key, t.key...); t.line == formats.Held {
				c.setKey(c.key)
			} else {
				c.scope = append(c.scope, t.key...)
			}
			c.rearms, c.retries, c.record.Partition = last, t.retries, l.number
			l.admit(c)
		}
	}
	if admitted > 0 {
		l.pool.start()
	}
	return admitted > 0
}

// loadQueues reads the queue heads of a restored table.
func (l *lane) loadQueues() error {
	for line := range formats.QueueKinds {
		l.timers.byKey[line] = map[string]*timer{}
		if l.table == nil {
			continue
		}
		err := mirror.Queues(l.table, line, func(key []byte, head formats.Queue) error {
			l.countQueue(line, &head, 1)
			l.arm(line, key, &head, false)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
