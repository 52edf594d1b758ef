package query

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/state/store"
)

// queueIndexer keeps the index in step with one table's shared queues: a tenant's at its quota or behind a failure,
// and those of a processor that has ordering keys of its own.
type queueIndexer struct {
	index      *waitIndex
	identify   identifier
	group      string
	queueKinds []formats.QueueKind
}

// sharesQueues reports whether an order can wait, at a reader, behind the failure of another.
func (s *snapshot) sharesQueues(r *reader) bool { return r.id == "" || s.source.TenantWide }

func (db *DB) queueIndexer(s *snapshot, group string) *queueIndexer {
	q := &queueIndexer{index: db.index, identify: s.identify, group: group}
	switch reader := s.reader(group); {
	case reader == nil:
	case s.sharesQueues(reader):
		q.queueKinds = []formats.QueueKind{formats.Deferred, formats.Blocked}
	default:
		q.queueKinds = []formats.QueueKind{formats.Deferred}
	}
	return q
}

func (q *queueIndexer) names(p int32) []byte {
	return binary.BigEndian.AppendUint32(stageNames(inQueue, q.group), uint32(p))
}

// readAll indexes a partition that has been read in bulk.
func (q *queueIndexer) readAll(p int32, t *store.Table) error {
	prefix := q.names(p)
	failed := q.index.names(prefix, nil, nil, func(name []byte) error { return q.update(p, t, name[len(prefix):]) })
	for _, queueKind := range q.queueKinds {
		err := t.Scan(queueKind.AllEntries(), nil, func(key, _ []byte) bool {
			if failed == nil {
				failed = q.update(p, t, key)
			}
			return failed == nil
		})
		if err != nil {
			return err
		}
	}
	return failed
}

// readChanges indexes records that the table has just taken in.
func (q *queueIndexer) readChanges(p int32, t *store.Table, records []*kgo.Record) error {
	if len(q.queueKinds) == 0 {
		return nil
	}
	for _, r := range records {
		if !isRuntime(r.Key) {
			continue
		}
		if err := q.update(p, t, r.Key); err != nil {
			return err
		}
	}
	return nil
}

// update makes the index agree with the table about the entry that a row is a part of.
func (q *queueIndexer) update(p int32, t *store.Table, key []byte) error {
	i := slices.IndexFunc(q.queueKinds, func(queueKind formats.QueueKind) bool { return bytes.HasPrefix(key, queueKind.AllEntries()) })
	if i < 0 {
		return nil
	}
	queueKind := q.queueKinds[i]
	rest := key[len(queueKind.AllEntries()):]
	length, size := binary.Uvarint(rest)
	queue := rest[size:][:length]
	position, _ := formats.EntryPosition(key)
	name := queueKind.AppendEntryKey(q.names(p), queue, position, 0)

	var parts [][]byte
	for more := true; more; {
		row, err := t.Get(queueKind.AppendEntryKey(nil, queue, position, len(parts)))
		if err != nil {
			return err
		} else if row == nil {
			return q.index.drop(name) // it is gone, or its last part is still to come
		}
		parts, more = append(parts, row), formats.EntryContinues(row)
	}
	entry, _, err := formats.DecodeEntry(func(n int) []byte { return parts[n] })
	if err != nil {
		return err
	}
	order, _, err := q.identify.order(&entry.Record)
	if err != nil {
		return err
	}
	if order == nil || queueKind == formats.Blocked && bytes.Equal(order, queue) {
		return q.index.drop(name) // an order's own queue is found by its key
	}
	return q.index.put(name, order, waitEntry{
		kind: inQueue, stage: q.group, partition: p, offset: entry.Offset, since: entry.Since.UnixMilli(), queueKind: queueKind, queue: string(queue),
	})
}
