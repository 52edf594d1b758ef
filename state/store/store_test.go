package store

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, o Options) *Table {
	t.Helper()
	table, err := Open(o)
	must(t, err)
	t.Cleanup(func() { must(t, table.Close()) })
	return table
}

func contents(t *testing.T, table *Table, prefix string) map[string]string {
	t.Helper()
	rows, last := map[string]string{}, ""
	must(t, table.Scan([]byte(prefix), nil, func(key, value []byte) bool {
		if len(rows) > 0 && string(key) <= last {
			t.Fatalf("%q came after %q", key, last)
		}
		last, rows[string(key)] = string(key), string(value)
		return true
	}))
	return rows
}

type put struct {
	row   *Row
	key   string
	value []byte
}

func apply(rows map[string]string, key string, value []byte) {
	if value == nil {
		delete(rows, key)
	} else {
		rows[key] = string(value)
	}
}

// The cache is tiny, so rows are saved, evicted and read back all the time.
func TestTableAgreesWithMaps(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 1))
		options := Options{Dir: filepath.Join(t.TempDir(), "0"), CacheBytes: 32 << 10}
		table := open(t, options)
		latest, kafka := map[string]string{}, map[string]string{}
		var window []put
		var offset int64
		for step := range 6000 {
			key := fmt.Sprintf("k%d", random.IntN(400))
			switch op := random.IntN(1000); {
			case op < 400:
				value := [][]byte{nil, {}, fmt.Append(nil, step), fmt.Append(nil, step)}[random.IntN(4)]
				window = append(window, put{table.Put([]byte(key), value), key, value})
				apply(latest, key, value)
			case op < 950:
				got, err := table.Get([]byte(key))
				if want, ok := latest[key]; err != nil || ok != (got != nil) || string(got) != want {
					t.Fatalf("seed %d, step %d: %s is %q, %v; want %q, %v", seed, step, key, got, err, want, ok)
				}
			case op < 985:
				n := random.IntN(len(window) + 1)
				for _, w := range window[:n] {
					table.Ready(w.row, w.value)
				}
				window = window[n:]
				changes := table.Take(nil)
				for _, c := range changes {
					if c.Needed {
						apply(kafka, c.Key, c.Value)
						offset++
					}
				}
				must(t, table.Committed(changes, offset, time.Now()))
			case op < 992:
				want := maps.Clone(latest)
				maps.DeleteFunc(want, func(key, _ string) bool { return !strings.HasPrefix(key, "k1") })
				if got := contents(t, table, "k1"); !maps.Equal(got, want) {
					t.Fatalf("seed %d, step %d: scanned %v, want %v", seed, step, got, want)
				}
			default:
				if table.Rollback(); op > 997 {
					must(t, table.Close())
					table = open(t, options)
				}
				window, latest = nil, maps.Clone(kafka)
				if next, _ := table.Position(); next != offset || !maps.Equal(contents(t, table, ""), kafka) {
					t.Fatalf("seed %d, step %d: at offset %d the table differs from Kafka's at %d", seed, step, next, offset)
				}
			}
		}
	}
}

func TestOldStateIsNeverUsed(t *testing.T) {
	truncate := func(pattern string) func(*Options) {
		return func(o *Options) {
			files, _ := filepath.Glob(filepath.Join(o.Dir, pattern))
			info, err := os.Stat(slices.Max(files))
			must(t, err)
			must(t, os.Truncate(slices.Max(files), info.Size()-5))
		}
	}
	for name, damage := range map[string]func(*Options){
		"another topic":      func(o *Options) { o.TopicID[0]++ },
		"truncated manifest": truncate("MANIFEST-*"),
		"truncated table":    truncate("*.ldb"),
		"nothing":            nil,
	} {
		options := Options{Dir: filepath.Join(t.TempDir(), "0"), CacheBytes: 1 << 20}
		table := open(t, options)
		table.Load([]byte("__offset"), []byte("old"))
		must(t, table.Loaded(7, time.Now()))
		must(t, table.Close())
		wantNext, wantRows := int64(7), 1
		if damage != nil {
			damage(&options)
			wantNext, wantRows = 0, 0
		}
		table = open(t, options)
		if next, _ := table.Position(); next != wantNext || len(contents(t, table, "")) != wantRows {
			t.Errorf("%s: offset %d with %v", name, next, contents(t, table, ""))
		}
	}
}
