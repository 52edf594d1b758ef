// Package store keeps one partition of a Kafka table on goleveldb, behind a write-back cache.
//
// Kafka holds the truth. The disk holds some earlier committed moment of it, with the offset to go on from,
// and is thrown away at any doubt.
package store

import (
	"sync"
	"time"
)

// Table is one partition of a table. It is safe for concurrent use.
//
// A write passes four steps: [Table.Put] shows it to readers, [Table.Ready] admits it to the next commit,
// [Table.Take] hands it to that commit, and [Table.Committed] lets it reach the disk.
type Table struct {
	mu sync.Mutex
	// rows have writes that are not committed.
	rows  map[string]*Row
	ready []*Row
	cache cache
	// cacheBytes is the cache's limit, and traffic what has entered it since the last TakeTraffic.
	cacheBytes int
	traffic    Traffic
	mark       mark
	// loading is true while the cache is ahead of the mark.
	loading bool

	// The disk has the cache's pages below saved. unsaved is the bytes that no save has taken yet.
	saved   uint32
	unsaved int
	disk    *disk
	saving  chan struct{} // closed when the running save ends
	savedAt time.Time
	// scans counts those that read the disk without the lock.
	scans int
	// rewritten is the number that the last Rewrite was given.
	rewritten int
	err       error // sticky
}

// Row is a row that has writes on their way to Kafka.
type Row struct {
	key                 string
	value, ready        []byte // nil is no row
	writes, readyWrites int32  // not yet committed, and the part of those that is ready
}

// rowOverhead is about what a Row, its map slot and its Change take.
const rowOverhead = 200

// Change is the last ready value of a row; nil deletes it.
type Change struct {
	Key   string
	Value []byte
	// Needed is false for a row that came and went between two commits, which Kafka need not hear of.
	Needed bool
	writes int32
	row    *Row
}

// Get returns the latest value of a row, committed or not, or nil. The caller must not change it.
func (t *Table) Get(key []byte) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.rows[string(key)]; r != nil {
		return r.value, nil
	}
	if value, ok := t.cache.get(key); ok {
		return value, nil
	}
	if t.err != nil {
		return nil, t.err
	}
	value, err := t.disk.get(key)
	if err != nil || value == nil {
		t.err = err
		return nil, err
	}
	t.traffic.Read += slotBytes + len(key) + len(value)
	if t.trim() {
		t.cache.put(entry{key, value}, fromDisk)
	}
	return value, nil
}

// Put writes a row, or deletes it when value is nil. The table keeps value.
func (t *Table) Put(key, value []byte) *Row {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.rows[string(key)]
	if r == nil {
		r = &Row{key: string(key)}
		t.rows[r.key] = r
	}
	r.value = value
	r.writes++
	return r
}

// Ready admits a write made by Put to the next commit, and returns about how much more memory that commit holds.
// A row's writes become ready in the order of Put.
func (t *Table) Ready(r *Row, value []byte) (grown int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if grown = max(len(value)-len(r.ready), 0); r.readyWrites == 0 {
		t.ready = append(t.ready, r)
		grown += rowOverhead + len(r.key)
	}
	r.ready = value
	r.readyWrites++
	return grown
}

// Take appends the ready changes to dst. Committed or Rollback must follow before the next Take.
func (t *Table) Take(dst []Change) []Change {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.ready {
		dst = append(dst, Change{r.key, r.ready, r.ready != nil || t.mayHave([]byte(r.key)), r.readyWrites, r})
		r.ready, r.readyWrites = nil, 0
	}
	clear(t.ready)
	t.ready = t.ready[:0]
	return dst
}

// mayHave is false if Kafka is known to have no such row.
func (t *Table) mayHave(key []byte) bool {
	if value, ok := t.cache.get(key); ok {
		return value != nil
	}
	return t.disk.mayHave(key)
}

// Committed says that Kafka has the taken changes, by a commit that began at since, and that the table goes
// on at offset next.
func (t *Table) Committed(changes []Change, next int64, since time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var key []byte
	for i := range changes {
		c := &changes[i]
		if key = append(key[:0], c.Key...); c.Needed {
			t.commit(key, c.Value)
		}
		if c.row.writes -= c.writes; c.row.writes == 0 {
			delete(t.rows, c.Key)
		}
	}
	return t.advance(next, since)
}

// Load applies a record read from Kafka. [Table.Loaded] must follow a run of them.
func (t *Table) Load(key, value []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.loading = true
	t.commit(key, value)
}

func (t *Table) commit(key, value []byte) {
	t.cache.put(entry{key, value}, 0)
	size := slotBytes + len(key) + len(value)
	t.unsaved += size
	t.traffic.Written += size
}

// Loaded says that every record below offset next is loaded, by a read that began at since.
func (t *Table) Loaded(next int64, since time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.loading = false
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
	t.rows, t.ready = map[string]*Row{}, nil
}
