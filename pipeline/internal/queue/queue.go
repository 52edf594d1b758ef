// Package queue keeps the durable queues in which records wait: held by a handler, blocked behind a failure, or
// deferred at a gate.
//
// A queue is rows of the stage's table: a head, and a row for each entry. So it commits with the task that changed
// it, and a long wait neither outgrows a record nor costs more per entry.
package queue

import (
	"bytes"
	"math"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/internal/effects"
)

// Queue is one key's queue of one kind, as one attempt at a task sees it.
type Queue struct {
	Kind formats.QueueKind
	Key  []byte
	// Head may be changed directly, and is written by [Queue.Seal]. Was is the head as it was read.
	Head, Was formats.Queue

	rows *effects.Buffer
	// rowLimit is the size of the largest row that the table's topic takes.
	rowLimit int
}

// Open reads a queue's head. The queue reads and writes through rows, and fails as that does.
func Open(rows *effects.Buffer, kind formats.QueueKind, key []byte, rowLimit int) *Queue {
	var buffer [128]byte
	head, err := formats.DecodeQueue(rows.Get(kind.AppendQueueKey(buffer[:0], key)))
	rows.MustRead(err)
	return &Queue{Kind: kind, Key: key, Head: head, Was: head, rows: rows, rowLimit: rowLimit}
}

// Seal writes the head, if it has changed.
func (q *Queue) Seal() {
	if q.Head == q.Was || !q.Head.Waiting() && !q.Was.Waiting() {
		return
	}
	var row []byte
	if q.Head.Waiting() {
		row = q.Head.Encode()
	}
	var buffer [128]byte
	q.rows.Put(q.Kind.AppendQueueKey(buffer[:0], q.Key), row)
}

// Len returns the number of entries.
func (q *Queue) Len() int { return q.Head.Len }

// WakeAt sets the time at which the queue is due.
func (q *Queue) WakeAt(at time.Time) { q.Head.WakeAt = at.UnixMilli() }

// Wait sets why the key waits, and notes the time if the wait begins now.
func (q *Queue) Wait(reason string, now time.Time) {
	if !q.Head.Waiting() {
		q.Head.Since = now.UnixMilli()
	}
	q.Head.Reason = reason
}

// Put stores a copy of an entry at a position that must be free.
func (q *Queue) Put(position uint64, entry formats.Entry, reason string, now time.Time) {
	const keyRoom = 1024 // for the rest of a row's key, and the record's own framing
	var buffer [128]byte
	for part, row := range entry.Encode(q.rowLimit - len(q.Key) - keyRoom) {
		q.rows.Put(q.Kind.AppendEntryKey(buffer[:0], q.Key, position, part), row)
	}
	if q.Head.Len == 0 || position < q.Head.Low {
		q.Head.Low = position
	}
	q.Wait(reason, now)
	q.Head.Len++
}

// firstPosition leaves room below it for entries that are pushed in front.
const firstPosition = 1 << 40

// PushBack adds an entry at the end of a first-in, first-out queue.
func (q *Queue) PushBack(entry formats.Entry, now time.Time) {
	q.push(q.Head.Low+uint64(q.Head.Len), entry, now)
}

// PushFront adds an entry at the start of a first-in, first-out queue.
func (q *Queue) PushFront(entry formats.Entry, now time.Time) { q.push(q.Head.Low-1, entry, now) }

func (q *Queue) push(position uint64, entry formats.Entry, now time.Time) {
	if q.Head.Len == 0 {
		position = firstPosition
	}
	q.Put(position, entry, q.Head.Reason, now)
}

// Pop removes and returns the first entry of a first-in, first-out queue.
func (q *Queue) Pop() (formats.Entry, bool) { return q.Take(q.Head.Low) }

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
		q.rows.Put(q.Kind.AppendEntryKey(buffer[:0], q.Key, position, part), nil)
	}
	q.Head.Len--
	if position == q.Head.Low {
		q.Head.Low++
	}
	return entry, true
}

func (q *Queue) read(position uint64) (entry formats.Entry, parts int) {
	if q.Head.Len == 0 || position < q.Head.Low {
		return entry, 0
	}
	var buffer [128]byte
	entry, parts, err := formats.DecodeEntry(func(part int) []byte {
		return q.rows.Get(q.Kind.AppendEntryKey(buffer[:0], q.Key, position, part))
	})
	q.rows.MustRead(err)
	return entry, parts
}

// Lowest returns the lowest position in use. The queue must not be empty.
func (q *Queue) Lowest() uint64 {
	used := func(position uint64) bool { return q.rows.Get(q.Kind.AppendEntryKey(nil, q.Key, position, 0)) != nil }
	const nearby = 16 // a few reads cost less than a scan
	for position := q.Head.Low; position < q.Head.Low+nearby; position++ {
		if used(position) {
			return position
		}
	}
	prefix, lowest := q.Kind.AppendEntryPrefix(nil, q.Key), uint64(math.MaxUint64)
	consider := func(key, _ []byte) (more bool) {
		position, _ := formats.EntryPosition(key)
		if !used(position) {
			return true
		}
		lowest = min(lowest, position)
		return false
	}
	q.rows.MustRead(q.rows.Table.Scan(prefix, q.Kind.AppendEntryKey(nil, q.Key, q.Head.Low, 0), consider))
	for key := range q.rows.Keys() {
		if bytes.HasPrefix(key, prefix) {
			consider(key, nil)
		}
	}
	return lowest
}
