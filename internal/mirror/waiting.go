package mirror

import (
	"cmp"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/state/store"
)

// Queues visits the heads of a table's queues of one kind, in key order. The key is valid only during the call.
func Queues(t *store.Table, kind formats.QueueKind, visit func(key []byte, head formats.Queue) error) (failed error) {
	prefix := kind.AppendQueueKey(nil, nil)
	err := t.Scan(prefix, nil, func(key, row []byte) bool {
		var head formats.Queue
		head, failed = formats.DecodeQueue(row)
		if failed == nil {
			failed = visit(key[len(prefix):], head)
		}
		return failed == nil
	})
	return cmp.Or(failed, err)
}

// Entries visits, until visit returns false, the entries of one kind of queue whose row keys start with prefix:
// one queue's in order of position, or with a nil prefix every queue's.
func Entries(t *store.Table, kind formats.QueueKind, prefix []byte, visit func(position uint64, e formats.Entry) bool) (failed error) {
	if prefix == nil {
		prefix = kind.AllEntries()
	}
	var parts [][]byte
	err := t.Scan(prefix, nil, func(key, row []byte) bool {
		position, part := formats.EntryPosition(key)
		if part == 0 {
			parts = parts[:0]
		}
		parts = append(parts, append([]byte{}, row...))
		if formats.EntryContinues(row) || len(parts) != part+1 {
			return true // a followed table may show some of an entry's parts before the rest
		}
		var entry formats.Entry
		entry, _, failed = formats.DecodeEntry(func(n int) []byte { return parts[n] })
		return failed == nil && visit(position, entry)
	})
	return cmp.Or(failed, err)
}
