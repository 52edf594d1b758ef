package store

import (
	"bytes"
	"strconv"
	"testing"
)

// So many keys make sure that some share a hash.
func TestCacheKeepsKeysOfOneHashApart(t *testing.T) {
	const keys = 500_000
	c := newCache()
	key := func(i int) []byte { return strconv.AppendInt(nil, int64(i), 10) }
	for round := range 2 {
		for i := range keys {
			c.put(entry{key(i), key(i + round)}, 0)
		}
	}
	if len(c.collided) == 0 {
		t.Fatal("no two keys share a hash")
	}
	for i := range keys {
		if got, _ := c.get(key(i)); !bytes.Equal(got, key(i+1)) {
			t.Fatalf("row %d is %q", i, got)
		}
	}
	for len(c.pages) > 0 {
		c.dropPage()
	}
	if c.size != 0 || len(c.index) != 0 || len(c.collided) != 0 {
		t.Fatalf("an emptied cache has %d bytes and %d + %d keys", c.size, len(c.index), len(c.collided))
	}
}
