package mirror

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/state/store"
)

// Erasures returns how many erasures a table's partition has carried out.
func Erasures(t *store.Table) (int, error) {
	row, err := t.GetCommitted([]byte(formats.ErasedKey))
	return formats.DecodeErased(row), err
}

// scrub rewrites a copy's files once it has read the deletions of an erasure. That includes a new copy, since Kafka has
// the deleted rows until it compacts them.
func scrub(t *store.Table) error {
	count, err := Erasures(t)
	if err != nil {
		return err
	}
	return t.Rewrite(count)
}

// RemoveStale deletes the files of the partitions that are not held, unless they have had count erasures.
// It must not run beside [Mirror.KeepWarm].
func (m *Mirror) RemoveStale(count int) (err error) {
	for _, p := range m.Topic.All() {
		if m.Table(p) == nil && !slices.Contains(m.standby, p) && store.Rewritten(m.path(p)) < count {
			err = errors.Join(err, store.Remove(m.path(p)))
		}
	}
	return err
}

// RemoveStaleIn is [Mirror.RemoveStale] for all the copies in a directory, but those of the tables in use.
func RemoveStaleIn(dir string, count int, inUse ...string) error {
	tables, err := os.ReadDir(dir)
	for _, table := range tables {
		if slices.Contains(inUse, table.Name()) {
			continue
		}
		partitions, _ := os.ReadDir(filepath.Join(dir, table.Name())) // a plain file has none
		for _, p := range partitions {
			if path := filepath.Join(dir, table.Name(), p.Name()); store.Rewritten(path) < count {
				err = errors.Join(err, store.Remove(path))
			}
		}
	}
	return err
}

// Scrubbed reports whether every partition that is held, or is a standby, has files that have had count erasures.
func (m *Mirror) Scrubbed(count int) bool {
	return !slices.ContainsFunc(m.Topic.All(), func(p int32) bool {
		return (m.Table(p) != nil || slices.Contains(m.standby, p)) && store.Rewritten(m.path(p)) < count
	})
}
