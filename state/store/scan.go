package store

import "bytes"

// manyRows take about a millisecond to sort.
const manyRows = 4096

// Scan calls visit, until it returns false, for the rows whose keys start with prefix and are not below
// from. It shows one moment's latest values in key order. The bytes are valid only during the call.
func (t *Table) Scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	if bytes.Compare(from, prefix) < 0 {
		from = prefix
	}
	wanted := func(key []byte) bool { return bytes.HasPrefix(key, prefix) && bytes.Compare(key, from) >= 0 }
	t.mu.Lock()
	if t.err != nil {
		defer t.mu.Unlock()
		return t.err
	}
	cached := t.beyondDisk(wanted)
	if len(cached) > manyRows && t.saving == nil && t.unsaved > 0 && !t.loading {
		t.save() // the disk has them sorted for the next scan
	}
	stored := t.disk.iterate(prefix, from)
	t.scans++
	t.mu.Unlock()
	defer t.endScan()
	defer stored.Release()

	sortEntries(cached)
	for more := stored.Next(); stored.Error() == nil && (more || len(cached) > 0); {
		if more && (len(cached) == 0 || bytes.Compare(rowKey(stored.Key()), cached[0].key) < 0) {
			if !visit(rowKey(stored.Key()), stored.Value()) {
				return nil
			}
			more = stored.Next()
			continue
		}
		c := cached[0]
		if cached = cached[1:]; c.value != nil && !visit(c.key, c.value) {
			return nil
		}
		if more && bytes.Equal(rowKey(stored.Key()), c.key) {
			more = stored.Next()
		}
	}
	err := t.disk.explain(stored.Error())
	if err != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.err == nil {
			t.err = err
		}
	}
	return err
}

// beyondDisk returns the wanted rows whose latest values the disk may lack.
func (t *Table) beyondDisk(wanted func(key []byte) bool) (rows []entry) {
	var key []byte
	for _, r := range t.rows {
		if key = append(key[:0], r.key...); wanted(key) {
			rows = append(rows, entry{bytes.Clone(key), r.value})
		}
	}
	for e := range t.cache.written(t.saved) {
		if wanted(e.key) && t.rows[string(e.key)] == nil {
			rows = append(rows, e)
		}
	}
	return rows
}
