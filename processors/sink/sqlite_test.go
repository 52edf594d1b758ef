package sink_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/sink/sinktest"
)

func TestSQLitePaths(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"my orders.db", "what?mode=ro", "no#1.db", "100%41.db", "file:x.db"} {
		s := open(t, sink.Config{URL: "sqlite:" + name}, orders)
		must(t, s.Write(t.Context(), sinktest.Order("acme", "o-1", "1")))
		must(t, s.Close())

		db := newSQLite(t)
		must(t, os.Rename(name, db.url[len("sqlite:"):]))
		db.want(t, "SELECT order_id FROM orderly_orders", "o-1")
		db.want(t, "PRAGMA journal_mode", "wal")
	}
}

func TestSQLiteUnusableFile(t *testing.T) {
	notes := filepath.Join(t.TempDir(), "notes.txt")
	must(t, os.WriteFile(notes, []byte("This file is not a database of any kind."), 0o600))
	for _, path := range []string{notes, filepath.Join(t.TempDir(), "absent", "orders.db")} {
		_, err := build(t, sink.Config{URL: "sqlite:" + path}).Open(t.Context(), orders)
		wantError(t, err, reasons.Misconfigured, path, "writable directory")
	}
}
