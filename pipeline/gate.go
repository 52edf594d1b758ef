package pipeline

import (
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
)

// Gate limits the rate of an input's records, by name: a tenant, say. All records of one ordering key must have
// one name. Its methods are called from many goroutines.
//
// The excess waits in the table, in one queue per name and partition, so its memory does not grow and the records
// of other names go past it. Records leave a queue in order, and then run in parallel by key like any others.
type Gate interface {
	// Limiting reports whether any name has a limit now.
	Limiting() bool
	// Name appends a record's name to dst.
	Name(dst []byte, r *formats.Record) []byte
	// Take uses up one record of a name's allowance and returns zero, or else returns when to ask again.
	// The instance owns the given share of the partitions.
	Take(name []byte, share float64) time.Duration
}

// gateBurst is larger than a slice of input, so that a queue shrinks while records keep coming.
const gateBurst = 4096

func (l *lane) gated(input int) bool {
	gate := l.inputs[input].Gate
	return gate != nil && (gate.Limiting() || l.deferring())
}

func (l *lane) deferring() bool { return l.waiting[formats.Deferred].keys.Load() > 0 }

// allowance asks the gate. A queue that an earlier start left behind opens if there is no gate now.
func (l *lane) allowance(name []byte) time.Duration {
	if l.main.Gate == nil {
		return 0
	}
	return l.main.Gate.Take(name, float64(len(l.lanes))/float64(l.rows.Topic.Partitions))
}

// atGate changes a gate's queue for a turn that is about to be admitted. Only the lane's goroutine does that, in
// window order, so the writes can be shown at once and commit with the turn, whichever key it has.
func (l *lane) atGate(c *Context, name []byte, change func(q *Queue)) {
	g := l.newTurn(idleTurn)
	g.key = append(g.key, name...)
	err := g.guard(func(g *Context) error {
		change(g.queue(formats.Deferred))
		g.seal()
		return nil
	})
	if err != nil {
		l.fail(fault.Fatal(fmt.Errorf("gate %q: %w", name, err)))
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.handlers.Err() == nil {
		l.publish(g)
		c.carried = append(c.carried, g.writes...)
	}
	recycle(g)
}

// deferAtGate makes an idle turn of a record that must wait.
func (l *lane) deferAtGate(c *Context) bool {
	c.key = l.main.Gate.Name(c.key[:0], &c.record)
	l.atGate(c, c.key, func(q *Queue) {
		if q.Len() == 0 {
			wait := l.allowance(c.key)
			if wait == 0 {
				return
			}
			q.head.Reason = ReasonDeferred
			q.WakeAt(time.Now().Add(wait))
		}
		q.push(&c.record, false)
		c.kind = idleTurn
		c.Count(ReasonDeferred)
	})
	return c.kind == idleTurn
}

// openGate admits as many of a queue's records as are allowed, and returns how many.
func (l *lane) openGate(name []byte) (admitted int) {
	var head formats.Queue
	for wait := time.Duration(0); ; admitted++ {
		c := l.newTurn(inputTurn)
		l.atGate(c, name, func(q *Queue) {
			if q.Len() > 0 && admitted < gateBurst && l.open() {
				if wait = l.allowance(name); wait == 0 {
					var entry formats.Entry
					entry, c.input = q.pop()
					c.record = entry.Record
				}
			}
			head = q.head
		})
		if c.carried == nil {
			recycle(c)
			head.WakeAt = time.Now().Add(wait).UnixMilli()
			l.mu.Lock()
			defer l.mu.Unlock()
			l.arm(formats.Deferred, name, &head, true)
			return admitted
		}
		c.findKey(l.inputs[c.input])
		l.admit(c)
	}
}
