package store

import (
	"bytes"
	"strings"
)

// Scan calls visit, until it returns false, for the rows whose keys start with prefix and are not below
// from. It shows one moment's latest values in key order. The bytes are valid only during the call.
func (t *Table) Scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	if bytes.Compare(from, prefix) < 0 {
		from = prefix
	}
	var cached []Change
	start := string(prefix)
	t.mu.Lock()
	if t.err != nil {
		defer t.mu.Unlock()
		return t.err
	}
	for key, r := range t.rows {
		if strings.HasPrefix(key, start) && key >= string(from) && !r.clean() {
			cached = append(cached, Change{Key: key, Value: r.value})
		}
	}
	stored := t.disk.iterate(prefix, from)
	t.mu.Unlock()
	defer stored.Release()

	sortChanges(cached)
	for more := stored.Next(); stored.Error() == nil && (more || len(cached) > 0); {
		if more && (len(cached) == 0 || string(rowKey(stored.Key())) < cached[0].Key) {
			if !visit(rowKey(stored.Key()), stored.Value()) {
				return nil
			}
			more = stored.Next()
			continue
		}
		c := cached[0]
		if cached = cached[1:]; c.Value != nil && !visit([]byte(c.Key), c.Value) {
			return nil
		}
		if more && string(rowKey(stored.Key())) == c.Key {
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
