package pipeline

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
)

// Queue is the durable queue of one ordering key. Each entry is a table row of its own, so a long wait neither
// outgrows a record nor costs more per entry. It is valid for one turn.
type Queue struct {
	c    *Context
	line formats.QueueKind
	key  []byte
	head formats.Queue
	was  formats.Queue
}

// Held returns the queue in which a handler can put records aside, at positions that it chooses.
func (c *Context) Held() *Queue { return c.queue(formats.Held) }

func (c *Context) queue(line formats.QueueKind) *Queue {
	if c.queues[line] == nil {
		key := c.key
		if line == formats.Blocked {
			key = c.scope
		}
		var buffer [128]byte
		head, err := formats.DecodeQueue(c.get(line.AppendQueueKey(buffer[:0], key)))
		c.mustRead(err)
		c.queues[line] = &Queue{c, line, key, head, head}
	}
	return c.queues[line]
}

// Len returns the number of entries.
func (q *Queue) Len() int { return q.head.Len }

// Put stores a copy of a record at a position that must be free. Queries show reason as why the key waits.
func (q *Queue) Put(position uint64, r *formats.Record, reason string) {
	c := q.c
	entry := formats.Entry{Record: *r, Since: c.Now()}
	if r == &c.record && q.line == formats.Blocked {
		entry.Since = c.Since()
	}
	var buffer [128]byte
	for part, row := range entry.Encode(c.lane.limits[tableOutput] - len(q.key) - 1024) {
		c.put(q.line.AppendEntryKey(buffer[:0], q.key, position, part), row)
	}
	if q.head.Len == 0 || position < q.head.Low {
		q.head.Low = position
	}
	q.wait(reason)
	q.head.Len++
}

func (q *Queue) wait(reason string) {
	if !q.head.Waiting() {
		q.head.Since = q.c.Now().UnixMilli()
	}
	q.head.Reason = reason
}

// Get returns the entry at a position.
func (q *Queue) Get(position uint64) (formats.Entry, bool) {
	entry, parts := q.read(position)
	return entry, parts > 0
}

// Take removes and returns the entry at a position.
func (q *Queue) Take(position uint64) (formats.Entry, bool) {
	entry, parts := q.read(position)
	if parts == 0 {
		return entry, false
	}
	var buffer [128]byte
	for part := range parts {
		q.c.put(q.line.AppendEntryKey(buffer[:0], q.key, position, part), nil)
	}
	if q.head.Len--; position == q.head.Low {
		q.head.Low++
	}
	return entry, true
}

func (q *Queue) read(position uint64) (entry formats.Entry, parts int) {
	if q.head.Len == 0 || position < q.head.Low {
		return entry, 0
	}
	var buffer [128]byte
	entry, parts, err := formats.DecodeEntry(func(part int) []byte {
		return q.c.get(q.line.AppendEntryKey(buffer[:0], q.key, position, part))
	})
	q.c.mustRead(err)
	return entry, parts
}

// Lowest returns the lowest position in use. The queue must not be empty.
func (q *Queue) Lowest() uint64 {
	c := q.c
	used := func(position uint64) bool { return c.get(q.line.AppendEntryKey(nil, q.key, position, 0)) != nil }
	const nearby = 16 // a few reads cost less than a scan
	for position := q.head.Low; position < q.head.Low+nearby; position++ {
		if used(position) {
			return position
		}
	}
	prefix, lowest := q.line.AppendEntryPrefix(nil, q.key), uint64(math.MaxUint64)
	consider := func(key, _ []byte) bool {
		position, _ := formats.EntryPosition(key)
		if !used(position) {
			return true
		}
		lowest = min(lowest, position)
		return false
	}
	c.mustRead(c.table().Scan(prefix, q.line.AppendEntryKey(nil, q.key, q.head.Low, 0), consider))
	for turn := c; turn != nil; turn = turn.before {
		for _, w := range turn.writes {
			if bytes.HasPrefix(w.key, prefix) {
				consider(w.key, nil)
			}
		}
	}
	return lowest
}

// WakeAt has [Stream.Wake] run for the key at a time, if the queue is not empty then. It survives restarts.
func (q *Queue) WakeAt(at time.Time) { q.head.WakeAt = at.UnixMilli() }

// seal writes the heads of the queues that the turn has changed.
func (c *Context) seal() {
	for _, q := range &c.queues {
		if q == nil || q.head == q.was || !q.head.Waiting() && !q.was.Waiting() {
			continue
		}
		var row []byte
		if q.head.Waiting() {
			row = q.head.Encode()
		}
		var key [128]byte
		c.put(q.line.AppendQueueKey(key[:0], q.key), row)
	}
}

// Requeue gives a record of one of the graph's inputs, with this ordering key, the key's next turn.
// It is how a handler spreads long work over several commits.
func (c *Context) Requeue(r *formats.Record) {
	q := c.queue(formats.Blocked)
	if !q.head.Waiting() {
		q.head.Reason = ReasonResuming
		q.WakeAt(c.Now())
	}
	q.push(r, true)
}

// Postpone has the turn's record handled again at a later time. The key's later records wait behind it,
// and queries show reason as why.
func (c *Context) Postpone(until time.Time, reason string) {
	q := c.queue(formats.Blocked)
	q.head.Reason = reason
	q.push(&c.record, true)
	q.WakeAt(until)
}

// Since returns when the record began to wait behind a failure or a postponement, or else the present time.
func (c *Context) Since() time.Time { return cmp.Or(c.since, c.Now()) }

// Next returns the record that waits to be handled next under the key, if there is one.
func (c *Context) Next() (formats.Entry, bool) {
	if !c.Blocked() {
		return formats.Entry{}, false
	}
	q := c.queue(formats.Blocked)
	return q.Get(q.head.Low)
}

// Replayed reports whether the record parked its key, and an operator has sent it again.
func (c *Context) Replayed() bool { return c.replayed }

// fifoStart leaves room below for a repaired record to go in front.
const fifoStart = 1 << 40

func (q *Queue) push(r *formats.Record, front bool) {
	position := uint64(fifoStart)
	if q.head.Len > 0 && front {
		position = q.head.Low - 1
	} else if q.head.Len > 0 {
		position = q.head.Low + uint64(q.head.Len)
	}
	q.Put(position, r, q.head.Reason)
}

// pop takes the first entry of a queue that is not empty, and returns it with the input that it came from.
func (q *Queue) pop() (formats.Entry, int) {
	entry, ok := q.Take(q.head.Low)
	input := q.c.lane.input(entry.Topic)
	if !ok || input < 0 {
		q.c.Fail(fault.Fatal(fmt.Errorf("key %q has a waiting record of topic %q, which is not an input of graph %s", q.key, entry.Topic, q.c.lane.group)))
	}
	return entry, input
}
