package erasure

import (
	"cmp"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/state/store"
)

// Purge finds the writes that take what is erased out of a stage's table. If they are cut short after a call of Pause,
// a later Purge finds the rest. No handler may run on the table until all are applied.
type Purge struct {
	Set *Set
	// Erased reports whether a waiting record is erased.
	Erased func(*formats.Record) (bool, error)
	// Write gets each change. A nil value deletes the row. The bytes are valid only during the call.
	Write func(key, value []byte)
	// Pause is called wherever the writes so far may be committed.
	Pause func() error
	// Rows and Entries count the erased rows, and the erased records in queues.
	Rows, Entries int64
}

// Table goes through one partition.
func (p *Purge) Table(t *store.Table) error {
	err := p.deleteRows(t, nil, func(key []byte) bool {
		erased := p.Set.Key(formats.OrderingKeyOf(key))
		if erased {
			p.Rows++
		}
		return erased
	})
	for kind := formats.Held; kind < formats.QueueKinds && err == nil; kind++ {
		err = mirror.Queues(t, kind, func(key []byte, head formats.Queue) error { return p.queue(t, kind, key, head) })
	}
	return err
}

func (p *Purge) deleteRows(t *store.Table, prefix []byte, match func(key []byte) bool) (failed error) {
	err := t.Scan(prefix, nil, func(key, _ []byte) bool {
		if match(key) {
			p.Write(key, nil)
			failed = p.Pause()
		}
		return failed == nil
	})
	return cmp.Or(failed, err)
}

// queue deletes a queue that has nothing else, and otherwise takes the erased records out of it.
func (p *Purge) queue(t *store.Table, kind formats.QueueKind, key []byte, head formats.Queue) error {
	prefix, headKey := kind.AppendEntryPrefix(nil, key), kind.AppendQueueKey(nil, key)
	whole, others, erased := kind != formats.Deferred && p.Set.Key(key), 0, int64(head.Len)
	if !whole {
		erased = 0
		err := p.entries(t, kind, prefix, func(_ uint64, e *formats.Entry, isErased bool) error {
			if isErased {
				erased++
			} else if e.Offset != formats.BlankOffset {
				others++
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	p.Entries += erased
	if whole || others == 0 && head.ParkedBy == "" {
		if err := p.deleteRows(t, prefix, func([]byte) bool { return true }); err != nil {
			return err
		}
		p.Write(headKey, nil)
		return p.Pause()
	}
	if erased > 0 && head.ParkedBy == "" {
		head.Message = "" // it may be about an erased record
	}
	if erased == 0 && (kind != formats.Held || head.Len == others) {
		return nil
	} else if kind == formats.Held {
		head.Len = others
	}
	p.Write(headKey, head.Encode())
	return p.entries(t, kind, prefix, func(position uint64, e *formats.Entry, isErased bool) error {
		if !isErased {
			return nil
		}
		return p.removeEntry(t, kind, key, position, e)
	})
}

// removeEntry leaves a blank in a first-in, first-out queue, whose positions must have no gap.
func (p *Purge) removeEntry(t *store.Table, kind formats.QueueKind, key []byte, position uint64, e *formats.Entry) error {
	var blank []byte
	if kind != formats.Held {
		place := formats.Position{Topic: e.Topic, Partition: e.Partition, Offset: formats.BlankOffset, Timestamp: e.Timestamp}
		blank = (&formats.Entry{Record: formats.Record{Position: place}, Since: e.Since}).Encode(1 << 10)[0]
	}
	for part := 0; ; part++ {
		rowKey := kind.AppendEntryKey(nil, key, position, part)
		row, err := t.Get(rowKey)
		if err != nil {
			return err
		}
		p.Write(rowKey, blank)
		blank = nil
		if !formats.EntryContinues(row) {
			return p.Pause()
		}
	}
}

func (p *Purge) entries(t *store.Table, kind formats.QueueKind, prefix []byte, visit func(uint64, *formats.Entry, bool) error) (failed error) {
	err := mirror.Entries(t, kind, prefix, func(position uint64, e formats.Entry) bool {
		var erased bool
		if e.Offset != formats.BlankOffset {
			erased, failed = p.Erased(&e.Record)
		}
		if failed == nil {
			failed = visit(position, &e, erased)
		}
		return failed == nil
	})
	return cmp.Or(failed, err)
}
