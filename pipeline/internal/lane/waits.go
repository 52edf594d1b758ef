package lane

import (
	"bytes"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
)

// cohort is the queues of one class that began to wait in one second.
type cohort struct {
	class  catalog.WaitClass
	second int64
}

func cohortOf(kind formats.QueueKind, head *formats.Queue) (c cohort, waits bool) {
	return cohort{catalog.WaitClass{Kind: kind, Reason: head.Reason, Parked: head.ParkedBy != ""}, head.Since / 1000}, head.Waiting()
}

// moveCohort keeps the counts from which the longest waits are told without a scan. The lane's lock guards them.
func (l *Lane) moveCohort(kind formats.QueueKind, was, is *formats.Queue) {
	from, waited := cohortOf(kind, was)
	to, waits := cohortOf(kind, is)
	if waited == waits && from == to {
		return
	}
	if waits {
		l.cohorts[to]++
	}
	if waited && l.cohorts[from] > 1 {
		l.cohorts[from]--
	} else if waited {
		delete(l.cohorts, from)
	}
}

// Waits sums up the lane's queues by class. It may be called at any time.
func (l *Lane) Waits() map[catalog.WaitClass]catalog.Wait {
	l.mu.Lock()
	defer l.mu.Unlock()
	waits := map[catalog.WaitClass]catalog.Wait{}
	for c, keys := range l.cohorts {
		w, since := waits[c.class], time.Unix(c.second, 0)
		if w.Keys == 0 || since.Before(w.Since) {
			w.Since = since
		}
		w.WaitClass, w.Keys = c.class, w.Keys+keys
		waits[c.class] = w
	}
	return waits
}

// describeLimit bounds the queues that are looked at to describe a wait.
const describeLimit = 5000

// Describe gives one of the lane's Waits the key and message of its oldest queue, or of an old one if there are many.
// If w has a key that still waits so, no scan is needed.
func (l *Lane) Describe(w *catalog.Wait) {
	known, oldest := w.Key, int64(0)
	w.Key, w.Message = nil, ""
	consider := func(key, row []byte) {
		head, _ := formats.DecodeQueue(row) // one that cannot be read does not wait, and stops the stage elsewhere
		c, waits := cohortOf(w.Kind, &head)
		if waits && c.class == w.WaitClass && (w.Key == nil || c.second < oldest) {
			w.Key, w.Message, oldest = bytes.Clone(key), head.Message, c.second
		}
	}
	if known != nil {
		row, _ := l.table.Get(w.Kind.AppendQueueKey(nil, known)) // the session's watch reports a table's error
		consider(known, row)
	}
	if w.Key != nil {
		return
	}
	prefix, left := w.Kind.AppendQueueKey(nil, nil), describeLimit
	_ = l.table.Scan(prefix, nil, func(key, row []byte) bool {
		consider(key[len(prefix):], row)
		left--
		return left > 0 && (w.Key == nil || oldest > w.Since.Unix())
	})
}
