package pipeline

import (
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/internal/lane"
	"github.com/orderly/orderly/pipeline/internal/queue"
)

// Queue is the durable queue of one ordering key. Each entry is a table row of its own, so a long wait neither
// outgrows a record nor costs more per entry. It is valid until the handler returns.
type Queue struct{ task *lane.Task }

// Held returns the queue in which a handler can put records aside, at positions that it chooses.
func (c *Context) Held() *Queue {
	c.held.open() // a queue that was asked for has its timer set again, even if it does not change
	return &c.held
}

func (q *Queue) open() *queue.Queue { return q.task.Queue(formats.Held) }

// Len returns the number of entries.
func (q *Queue) Len() int { return q.open().Len() }

// Put stores a copy of a record at a position that must be free. Queries show reason as why the key waits.
func (q *Queue) Put(position uint64, r *formats.Record, reason string) {
	now := q.task.Now()
	q.open().Put(position, formats.Entry{Record: *r, Since: now}, reason, now)
}

// Get returns the entry at a position.
func (q *Queue) Get(position uint64) (formats.Entry, bool) { return q.open().Get(position) }

// Take removes and returns the entry at a position.
func (q *Queue) Take(position uint64) (formats.Entry, bool) { return q.open().Take(position) }

// Lowest returns the lowest position in use. The queue must not be empty.
func (q *Queue) Lowest() uint64 { return q.open().Lowest() }

// WakeAt has [Stream.Wake] run for the key at a time, if the queue is not empty then. It survives restarts.
func (q *Queue) WakeAt(at time.Time) { q.open().WakeAt(at) }

// Requeue has a record of one of the graph's inputs, with this ordering key, handled next under the key.
// It is how a handler spreads long work over several commits.
func (c *Context) Requeue(r *formats.Record) { c.task.Requeue(r) }

// Postpone has the record handled again at a later time. The key's later records wait behind it,
// and queries show reason as why.
func (c *Context) Postpone(until time.Time, reason string) { c.task.Postpone(until, reason) }

// Blocked reports whether records of the key wait, behind a failure or a postponement.
func (c *Context) Blocked() bool { return c.task.Blocked() }

// Since returns when the record began to wait behind a failure or a postponement, or else the present time.
func (c *Context) Since() time.Time { return c.task.Since() }

// Next returns the record that waits to be handled next under the key, if there is one.
func (c *Context) Next() (formats.Entry, bool) {
	if !c.Blocked() {
		return formats.Entry{}, false
	}
	q := c.task.Queue(formats.Blocked)
	next, ok := q.Get(q.Head.Low)
	return next, ok && next.Offset != formats.BlankOffset
}

// Replayed reports whether the record parked its key, and an operator has sent it again.
func (c *Context) Replayed() bool { return c.task.Replayed() }

// Entry is a record that waits in a queue, with Since, the time at which it was queued.
type Entry = formats.Entry
