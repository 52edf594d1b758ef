// Package store keeps one partition of a Kafka table on goleveldb, behind a write-back cache.
//
// Kafka holds the truth. The disk holds some earlier committed moment of it, with the offset to go on from,
// and is thrown away at any doubt.
package store

import (
	"bytes"
	"sync"
	"time"
)

// Table is one partition of a table. It is safe for concurrent use.
//
// A write passes four steps: [Table.Put] shows it to readers, [Table.Ready] admits it to the next commit,
// [Table.Take] hands it to that commit, and [Table.Committed] lets it reach the disk.
type Table struct {
	mu      sync.Mutex
	rows    map[string]*Row
	ready   []*Row
	dirty   []*Row
	mark    mark
	budget  int
	size    int // of rows
	trimAt  int
	unsaved int // of the dirty rows

	disk    *disk
	saving  chan struct{} // closed when the running save ends
	savedAt time.Time
	err     error // sticky
}

// Row is a cached row. It stays cached while it has a write that is not on disk.
type Row struct {
	key                     string
	value, ready, committed []byte // nil is no row
	writes, readyWrites     int32  // not yet committed, and the part of those that is ready
	absent                  bool   // Kafka is known to have no such row
	dirty, saving, used     bool
}

// rowOverhead is about what a Row and its map slot take.
const rowOverhead = 176

// Change is the last ready value of a row; nil deletes it.
type Change struct {
	Key    string
	Value  []byte
	row    *Row
	writes int32
}

// Needed is false for a row that came and went between two commits, which Kafka need not hear of.
func (c *Change) Needed() bool { return c.Value != nil || !c.row.absent }

// Get returns the latest value of a row, committed or not, or nil. The caller must not change it.
func (t *Table) Get(key []byte) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.rows[string(key)]; r != nil {
		r.used = true
		return r.value, nil
	}
	if t.err != nil {
		return nil, t.err
	}
	value, err := t.disk.get(key)
	if err != nil {
		t.err = err
	} else if value != nil {
		t.set(t.row(key), value)
		t.trim()
	}
	return value, err
}

// Put writes a row, or deletes it when value is nil. The table keeps value.
func (t *Table) Put(key, value []byte) *Row {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.row(key)
	r.writes++
	t.set(r, value)
	return r
}

// Ready admits a write made by Put to the next commit. A row's writes become ready in the order of Put.
func (t *Table) Ready(r *Row, value []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.readyWrites == 0 {
		t.ready = append(t.ready, r)
	}
	r.ready = value
	r.readyWrites++
}

// Take appends the ready changes to dst. Committed or Rollback must follow before the next Take.
func (t *Table) Take(dst []Change) []Change {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.ready {
		dst = append(dst, Change{r.key, r.ready, r, r.readyWrites})
		r.ready, r.readyWrites = nil, 0
	}
	clear(t.ready)
	t.ready = t.ready[:0]
	return dst
}

// Committed says that Kafka has the taken changes, by a commit that began at since, and that the table goes
// on at offset next.
func (t *Table) Committed(changes []Change, next int64, since time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range changes {
		c := &changes[i]
		c.row.writes -= c.writes
		if c.Needed() {
			t.commit(c.row, c.Value)
		} else if c.row.clean() {
			t.evict(c.row)
		}
	}
	return t.advance(next, since)
}

// Load applies a record read from Kafka. [Table.Loaded] must follow a run of them.
func (t *Table) Load(key, value []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.row(key)
	t.set(r, bytes.Clone(value))
	t.commit(r, r.value)
}

// Loaded says that every record below offset next is loaded, by a read that began at since.
func (t *Table) Loaded(next int64, since time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.advance(next, since)
}

// Position returns the offset to go on from, and when the table was last known to be current.
func (t *Table) Position() (next int64, current time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.mark.Next, t.mark.Current
}

// Rollback drops every write that is not committed.
func (t *Table) Rollback() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ready = nil
	for _, r := range t.rows {
		if r.writes == 0 {
			continue
		}
		r.ready, r.writes, r.readyWrites = nil, 0, 0
		if r.clean() {
			t.evict(r)
		} else {
			t.set(r, r.committed)
		}
	}
}

func (t *Table) row(key []byte) *Row {
	r := t.rows[string(key)]
	if r == nil {
		r = &Row{key: string(key), absent: !t.disk.mayHave(key)}
		t.rows[r.key] = r
		t.size += rowOverhead + len(key)
	}
	return r
}

func (t *Table) set(r *Row, value []byte) {
	t.size += len(value) - len(r.value)
	r.value, r.used = value, true
}

func (t *Table) commit(r *Row, value []byte) {
	r.committed, r.absent = value, value == nil
	if !r.dirty {
		r.dirty = true
		t.dirty = append(t.dirty, r)
		t.unsaved += rowOverhead + len(r.key) + len(value)
	}
}

func (r *Row) clean() bool { return r.writes == 0 && !r.dirty && !r.saving }

func (t *Table) evict(r *Row) {
	t.size -= rowOverhead + len(r.key) + len(r.value)
	delete(t.rows, r.key)
}

// trim evicts clean rows, first those that were not used since the last trim.
func (t *Table) trim() {
	if t.size <= t.trimAt {
		return
	}
	target := t.budget * 2 / 3
	for pass := 0; pass < 2 && t.size > target; pass++ {
		for _, r := range t.rows {
			if r.clean() && !r.used && (pass == 0 || t.size > target) {
				t.evict(r)
			}
			r.used = false
		}
	}
	// Unsaved rows cannot go, and scanning them again at once would be futile.
	t.trimAt = max(t.budget, t.size+t.budget/8)
}
