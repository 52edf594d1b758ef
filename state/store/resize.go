package store

// Traffic is the bytes of rows that were committed to a table, and that its cache lacked and the disk had.
type Traffic struct{ Written, Read int }

// TakeTraffic returns the traffic since the last call.
func (t *Table) TakeTraffic() Traffic {
	t.mu.Lock()
	defer t.mu.Unlock()
	taken := t.traffic
	t.traffic = Traffic{}
	return taken
}

// ResizeCache replaces [Options.CacheBytes]. A cache that is now too large shrinks as soon as the disk has its rows.
func (t *Table) ResizeCache(bytes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cacheBytes = bytes
	if t.err != nil || t.loading {
		return
	}
	full := !t.trim()
	if full && t.saving == nil && t.unsaved > 0 {
		t.save()
	}
}
