package queue

import (
	"bytes"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/internal/effects"
	"github.com/orderly/orderly/state/store"
)

func TestEntriesOutlastTheirTaskKeepTheirOrderAndLeaveNoRows(t *testing.T) {
	table, err := store.Open(store.Options{CacheBytes: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	task := func(do func(*Queue)) {
		rows := &effects.Buffer{Table: table}
		q := Open(rows, formats.Blocked, []byte("k"), 2000)
		do(q)
		q.Seal()
		rows.Publish()
	}
	// Each entry takes several rows.
	entry := func(b byte) formats.Entry {
		return formats.Entry{Record: formats.Record{Value: bytes.Repeat([]byte{b}, 5000)}}
	}
	now := time.UnixMilli(1000)
	task(func(q *Queue) { q.PushBack(entry('b'), now) })
	task(func(q *Queue) {
		q.PushBack(entry('c'), now.Add(time.Hour))
		q.PushFront(entry('a'), now.Add(time.Hour))
		q.Put(q.Head.Low+1000, entry('d'), "far", now)
	})
	for _, want := range []byte("abcd") {
		task(func(q *Queue) {
			if got, _ := q.Take(q.Lowest()); !bytes.Equal(got.Value, entry(want).Value) || q.Head.Since != 1000 {
				t.Errorf("took %.1s with head %+v, want %c", got.Value, q.Head, want)
			}
		})
	}
	err = table.Scan(nil, nil, func(key, _ []byte) bool {
		t.Errorf("row %q is left", key)
		return true
	})
	if err != nil {
		t.Fatal(err)
	}
}
