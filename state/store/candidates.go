package store

import (
	"bytes"
	"strings"

	"github.com/syndtr/goleveldb/leveldb/util"
)

// Candidates returns, in no order, the keys of all committed rows that start with prefix, and perhaps repeats
// and the keys of deleted rows. For a prefix with few rows it costs a fraction of a [Table.Scan], which walks
// the whole cache and reads the files' indexes anew.
func (t *Table) Candidates(prefix []byte) (keys [][]byte, err error) {
	start := string(prefix)
	consider := func(r *Row) {
		if strings.HasPrefix(r.key, start) {
			keys = append(keys, []byte(r.key))
		}
	}
	t.mu.Lock()
	if t.saving != nil {
		for _, r := range t.rows {
			consider(r)
		}
	} else {
		for _, r := range t.dirty {
			consider(r)
		}
	}
	db, err := t.disk.db.Load(), t.err
	t.mu.Unlock()
	if db == nil || err != nil {
		return keys, err
	}
	stored := db.NewIterator(util.BytesPrefix([]byte(rowPrefix+start)), nil)
	defer stored.Release()
	for stored.Next() {
		keys = append(keys, bytes.Clone(rowKey(stored.Key())))
	}
	return keys, t.disk.explain(stored.Error())
}
