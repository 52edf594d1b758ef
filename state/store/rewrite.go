package store

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

// rewrittenFile has the number of a directory's last rewrite, and rewriteSuffix ends the name of one under way.
const rewrittenFile, rewriteSuffix = "rewritten", ".new"

// Rewritten returns the number that the last [Table.Rewrite] of a directory was given, or zero.
func Rewritten(dir string) int {
	text, _ := os.ReadFile(filepath.Join(dir, rewrittenFile)) // a directory without it is rewritten again
	number, _ := strconv.Atoi(string(text))
	return number
}

// Remove deletes the files of a table that is not open.
func Remove(dir string) error { return errors.Join(os.RemoveAll(dir+rewriteSuffix), os.RemoveAll(dir)) }

// Rewrite moves the committed rows to new files, so that no file has a byte of a deleted row. A compaction would not do:
// goleveldb also has keys in its manifest and its log. Rewrite does nothing unless number is above that of the last one.
func (t *Table) Rewrite(number int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if number <= t.rewritten {
		return nil
	}
	for t.scans > 0 || t.saving != nil {
		t.mu.Unlock()
		time.Sleep(time.Millisecond)
		t.mu.Lock()
	}
	if t.err == nil {
		t.err = t.rewrite(number)
	}
	return t.err
}

func (t *Table) rewrite(number int) error {
	old := t.disk
	unsaved := slices.Collect(t.cache.written(t.saved))
	sortEntries(unsaved)
	fresh := &disk{Options: old.Options}
	fresh.Dir += rewriteSuffix
	err := old.write(unsaved, t.mark)
	if err == nil {
		err = old.copyTo(fresh, t.mark)
	}
	if err = cmp.Or(err, fresh.close(false)); err != nil {
		return errors.Join(err, os.RemoveAll(fresh.Dir))
	}
	if err := old.explain(os.WriteFile(filepath.Join(fresh.Dir, rewrittenFile), []byte(strconv.Itoa(number)), 0o600)); err != nil {
		return err
	}
	// After a crash between these steps there is no directory, and the table is restored from Kafka.
	if err := old.close(true); err != nil {
		return err
	}
	if err := old.explain(os.Rename(fresh.Dir, old.Dir)); err != nil {
		return err
	}
	t.disk = &disk{Options: old.Options}
	if err := t.disk.explain(t.disk.open()); err != nil {
		return err
	}
	t.disk.filling.Go(t.disk.fillFilter)
	t.cache, t.saved, t.unsaved, t.rewritten = newCache(), 0, 0, number
	return nil
}

// copyTo writes the rows to another disk, a cache's worth at a time.
func (d *disk) copyTo(to *disk, m mark) error {
	it := d.iterate(nil, nil)
	defer it.Release()
	var rows []entry
	for size := 0; it.Next(); {
		rows = append(rows, entry{bytes.Clone(rowKey(it.Key())), append([]byte{}, it.Value()...)})
		size += slotBytes + len(it.Key()) + len(it.Value())
		if size > max(d.CacheBytes, 4<<20) {
			if err := to.write(rows, m); err != nil {
				return err
			}
			rows, size = rows[:0], 0
		}
	}
	if err := d.explain(it.Error()); err != nil {
		return err
	}
	return to.write(rows, m)
}

func (t *Table) endScan() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.scans--
}
