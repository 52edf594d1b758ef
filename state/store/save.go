package store

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// saveEvery bounds how much of the table a restart reads again.
const saveEvery = 30 * time.Second

var errClosed = errors.New("the table is closed")

// Options describe the partition that a directory caches.
type Options struct {
	Dir string
	// TopicID ties the directory to one life of the topic.
	TopicID [16]byte
	// CacheBytes is about the most memory that cached rows take.
	CacheBytes int
}

// Open opens a partition's directory. One that is damaged or belongs to another topic is emptied.
func Open(o Options) (*Table, error) {
	d, m, err := openDisk(o)
	if err != nil {
		return nil, err
	}
	return &Table{rows: map[string]*Row{}, mark: m, budget: o.CacheBytes, trimAt: o.CacheBytes, disk: d, savedAt: time.Now()}, nil
}

// advance notes the table's position, and saves in the background when that is due.
func (t *Table) advance(next int64, current time.Time) error {
	t.mark.Next, t.mark.Current = max(t.mark.Next, next), current
	if t.unsaved > t.budget/2 {
		t.awaitSave() // a slow disk must slow the writer, not fill the memory
	}
	due := t.unsaved > t.budget/3 || t.unsaved > 0 && time.Since(t.savedAt) > saveEvery
	if due && t.saving == nil && t.err == nil {
		t.save()
	}
	t.trim()
	return t.err
}

func (t *Table) awaitSave() {
	for t.saving != nil {
		done := t.saving
		t.mu.Unlock()
		<-done
		t.mu.Lock()
	}
}

func (t *Table) save() {
	changes := make([]Change, len(t.dirty))
	for i, r := range t.dirty {
		changes[i] = Change{Key: r.key, Value: r.committed, row: r}
		r.dirty, r.saving = false, true
	}
	m, done := t.mark, make(chan struct{})
	t.dirty, t.unsaved, t.saving, t.savedAt = nil, 0, done, time.Now()
	go func() {
		sortChanges(changes)
		err := t.disk.write(changes, m)
		t.mu.Lock()
		defer t.mu.Unlock()
		// After a failure the rows stay pinned, so that no reader sees the disk's older values.
		if t.err = cmp.Or(t.err, err); err == nil {
			for _, c := range changes {
				if c.row.saving = false; !c.row.dirty {
					c.row.committed = nil
				}
			}
		}
		t.saving = nil
		close(done)
	}()
}

func sortChanges(changes []Change) {
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Compare(a.Key, b.Key) })
}

// Err returns the disk failure that made the table unusable, if any.
func (t *Table) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

// Close saves what is committed. If the disk has failed, it removes the directory instead.
func (t *Table) Close() error { return t.close(false) }

// Destroy closes the table and removes its directory.
func (t *Table) Destroy() error { return t.close(true) }

func (t *Table) close(destroy bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.awaitSave()
	if errors.Is(t.err, errClosed) {
		return nil
	}
	var err error
	if !destroy && t.err == nil && (len(t.dirty) > 0 || t.disk.exists()) {
		t.save()
		t.awaitSave()
		err = t.err
	}
	err = errors.Join(err, t.disk.close(destroy || t.err != nil))
	t.err = errClosed
	clear(t.rows)
	return err
}
