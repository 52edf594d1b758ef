package store

import (
	"errors"
	"fmt"
	"testing"
	"time"
)

func TestAnIdleTableGivesBackItsCacheAndKeepsItsRows(t *testing.T) {
	t.Parallel()
	const rows, small = 20_000, 16 << 10
	table, err := Open(Options{Dir: t.TempDir(), CacheBytes: small})
	if err != nil {
		t.Fatal(err)
	}
	defer table.Close()
	key := func(i int) []byte { return fmt.Appendf(nil, "order-%05d", i) }
	size := func() int {
		table.mu.Lock()
		defer table.mu.Unlock()
		table.awaitSave()
		return table.cache.size
	}
	table.ResizeCache(8 << 20)
	for i := range rows {
		table.Load(key(i), key(-i))
	}
	if err := table.Loaded(rows, time.Now()); err != nil || size() < rows*slotBytes {
		t.Fatalf("the larger cache holds %d bytes: %v", size(), err)
	}
	if traffic := table.TakeTraffic(); traffic.Written < rows*slotBytes || traffic.Read != 0 {
		t.Errorf("the traffic of the writes is %+v", traffic)
	}

	table.ResizeCache(small)
	if size() > small {
		t.Errorf("the cache still holds %d bytes", size())
	}
	for i := range rows {
		if got, err := table.Get(key(i)); string(got) != string(key(-i)) {
			t.Fatalf("row %d is %q: %v", i, got, errors.Join(err, table.Err()))
		}
	}
	if traffic := table.TakeTraffic(); traffic.Written != 0 || traffic.Read < rows*slotBytes {
		t.Errorf("the traffic of the reads is %+v", traffic)
	}
}
