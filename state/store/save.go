package store

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"slices"
	"time"
)

// saveEvery bounds how much of the table a restart reads again.
const saveEvery = 30 * time.Second

var errClosed = errors.New("the table is closed")

// Options describe the partition that a directory caches.
type Options struct {
	// Dir is empty for a table that is only in memory.
	Dir string
	// TopicID ties the directory to one life of the topic.
	TopicID [16]byte
	// CacheBytes is about the most memory that cached rows take.
	CacheBytes int
}

// Open opens a partition's directory. One that is damaged or belongs to another topic is emptied.
func Open(o Options) (*Table, error) {
	d, m, err := openDisk(o)
	if err == nil && o.Dir != "" {
		err = d.explain(os.RemoveAll(o.Dir + rewriteSuffix))
	}
	if err != nil {
		return nil, err
	}
	return &Table{
		rows: map[string]*Row{}, cache: newCache(), cacheBytes: o.CacheBytes,
		mark: m, disk: d, savedAt: time.Now(), rewritten: Rewritten(o.Dir),
	}, nil
}

// advance notes the table's position, and saves in the background when that is due.
func (t *Table) advance(next int64, current time.Time) error {
	t.mark.Next, t.mark.Current = max(t.mark.Next, next), current
	due := t.unsaved > t.cacheBytes/2
	if due {
		t.awaitSave() // a slow disk must slow the writer, not fill the memory
	}
	full := !t.trim()
	if t.saving == nil && t.err == nil && t.unsaved > 0 && (due || full || time.Since(t.savedAt) > saveEvery) {
		t.save()
	}
	return t.err
}

// trim forgets the oldest rows, as far as the disk has them, and reports whether the cache has room.
func (t *Table) trim() bool {
	full := func() bool { return t.cache.size > t.cacheBytes }
	if full() && t.saved == t.cache.first && t.unsaved == 0 && t.saving == nil && t.err == nil {
		t.saved = t.cache.turnPage()
	}
	for full() && t.saved != t.cache.first {
		t.cache.dropPage()
	}
	return !full()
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
	if t.disk.Dir == "" {
		return
	}
	// Under load a save is due at half of the cache.
	rows := slices.AppendSeq(make([]entry, 0, len(t.cache.index)*2/3), t.cache.written(t.saved))
	m, page, done := t.mark, t.cache.turnPage(), make(chan struct{})
	t.unsaved, t.saving, t.savedAt = 0, done, time.Now()
	go func() {
		sortEntries(rows)
		err := t.disk.write(rows, m)
		t.mu.Lock()
		defer t.mu.Unlock()
		// After a failure the rows stay cached, so that no reader sees the disk's older values.
		if t.err = cmp.Or(t.err, err); err == nil {
			t.saved = page
			t.trim()
		}
		t.saving = nil
		close(done)
	}()
}

func sortEntries(rows []entry) {
	slices.SortFunc(rows, func(a, b entry) int { return bytes.Compare(a.key, b.key) })
}

// Busy reports whether the table is being saved or compacted.
func (t *Table) Busy() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.saving != nil || t.disk.files.merging.Load()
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
	if !destroy && t.err == nil && (t.unsaved > 0 || t.disk.exists()) {
		t.save()
		t.awaitSave()
		err = t.err
	}
	err = errors.Join(err, t.disk.close(destroy || t.err != nil))
	t.err = errClosed
	t.rows, t.cache, t.saved = map[string]*Row{}, newCache(), 0
	return err
}
