// Package effects buffers what one attempt at a task has done, so that it takes effect whole or not at all.
package effects

import (
	"bytes"
	"errors"
	"iter"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/state/store"
)

// Buffer holds the effects of one attempt. Its methods report failure by [Buffer.Fail].
type Buffer struct {
	// Table is what reads fall back to. It is nil in a lane that only a Stateless input has.
	Table *store.Table
	// Earlier is the buffer of the same key's previous task, while both wait for one delivery.
	Earlier *Buffer

	Out        kafka.Packed
	Writes     []Write
	Counts     []string
	Deliveries []formats.Record

	keys    []byte // backs the keys of Writes
	failure error
}

// Write is a new value for a row. A nil value deletes the row.
type Write struct {
	Key, Value []byte
	row        *store.Row
}

// Reset drops the effects, and keeps their memory.
func (b *Buffer) Reset() {
	b.Out.Reset()
	clear(b.Writes)
	clear(b.Deliveries)
	b.Writes, b.keys, b.Counts, b.Deliveries = b.Writes[:0], b.keys[:0], b.Counts[:0], b.Deliveries[:0]
	b.failure = nil
}

// Fail ends the attempt with a panic, as goka's Context does. Whoever recovers it finds err in Failure.
func (b *Buffer) Fail(err error) {
	b.failure = err
	panic(err)
}

// Failure returns the error given to Fail, or nil.
func (b *Buffer) Failure() error { return b.failure }

// MustRead fails fatally if state could not be read, since the record is not to blame for that.
func (b *Buffer) MustRead(err error) {
	if err != nil {
		b.Fail(fault.Fatal(err))
	}
}

// Get returns a row as this attempt sees it, or nil.
func (b *Buffer) Get(key []byte) []byte {
	for from := b; from != nil; from = from.Earlier {
		for i := len(from.Writes) - 1; i >= 0; i-- {
			if bytes.Equal(from.Writes[i].Key, key) {
				return from.Writes[i].Value
			}
		}
	}
	b.needTable()
	value, err := b.Table.Get(key)
	b.MustRead(err)
	return value
}

// Put writes a row. It copies the key, and keeps the value.
func (b *Buffer) Put(key, value []byte) {
	b.needTable()
	start := len(b.keys)
	b.keys = append(b.keys, key...)
	b.Writes = append(b.Writes, Write{Key: b.keys[start:], Value: value})
}

func (b *Buffer) needTable() {
	if b.Table == nil {
		b.Fail(fault.Fatal(errors.New("a Stateless input cannot use rows or queues")))
	}
}

// Wrote reports whether this attempt has written a row.
func (b *Buffer) Wrote(key []byte) bool {
	for i := range b.Writes {
		if bytes.Equal(b.Writes[i].Key, key) {
			return true
		}
	}
	return false
}

// Keys yields the keys that Get finds in a buffer, and so may not be in the table.
func (b *Buffer) Keys() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for from := b; from != nil; from = from.Earlier {
			for i := range from.Writes {
				if !yield(from.Writes[i].Key) {
					return
				}
			}
		}
	}
}

// SideKey returns the key of a side row without allocating. It is valid until the next write.
func (b *Buffer) SideKey(key, name []byte) []byte {
	used := len(b.keys)
	keys := formats.AppendSideKey(b.keys, key, name)
	b.keys = keys[:used]
	return keys[used:]
}

// Publish shows the writes to later tasks, and returns their size. They cannot commit yet.
func (b *Buffer) Publish() (size int) {
	for i := range b.Writes {
		w := &b.Writes[i]
		w.row = b.Table.Put(w.Key, w.Value)
		size += len(w.Key) + len(w.Value)
	}
	return size
}

// Ready admits published writes to the table's next commit, and returns about how much that commit grows.
func Ready(table *store.Table, writes []Write) (grown int) {
	for i := range writes {
		grown += table.Ready(writes[i].row, writes[i].Value)
	}
	return grown
}
