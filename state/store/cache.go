package store

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"iter"
	"maps"
	"slices"
)

// cache has the latest committed rows, in the order of their commits. They are packed into pages, so a row takes
// little more than its bytes and the garbage collector has nothing to trace.
type cache struct {
	pages [][]byte
	first uint32 // the number of pages[0]
	size  int

	seed maphash.Seed
	// index finds a row by the hash of its key. A key whose hash is taken is in collided.
	index    map[uint32]place
	collided map[string]place
	// most is the longest that index has been.
	most int
}

type place struct{ page, at uint32 }

// entry is a row. A nil value says that it is deleted.
type entry struct{ key, value []byte }

// In a page an entry is its flags, the lengths of its key and value, and then those.
const (
	replaced = 1 << iota
	fromDisk
	deleted
)

const (
	maxPage = 16 << 10
	// slotBytes is about what the index takes for a row.
	slotBytes = 24
)

func newCache() cache {
	return cache{seed: maphash.MakeSeed(), index: map[uint32]place{}, collided: map[string]place{}}
}

func (c *cache) hash(key []byte) uint32 { return uint32(maphash.Bytes(c.seed, key)) }

func (c *cache) at(p place) []byte { return c.pages[p.page-c.first][p.at:] }

func unpack(packed []byte) (e entry, rest []byte) {
	keyLen, n := binary.Uvarint(packed[1:])
	valueLen, m := binary.Uvarint(packed[1+n:])
	rest = packed[1+n+m:]
	e.key, rest = rest[:keyLen:keyLen], rest[keyLen:]
	if packed[0]&deleted == 0 {
		e.value = rest[:valueLen:valueLen]
	}
	return e, rest[valueLen:]
}

// get returns a row's value, whose bytes never change.
func (c *cache) get(key []byte) (value []byte, ok bool) {
	p, ok := c.collided[string(key)]
	if !ok {
		if p, ok = c.index[c.hash(key)]; !ok {
			return nil, false
		}
	}
	if e, _ := unpack(c.at(p)); bytes.Equal(e.key, key) {
		return e.value, true
	}
	return nil, false
}

// put copies a row in.
func (c *cache) put(e entry, flags byte) {
	p, hash := c.pack(e, flags), c.hash(e.key)
	old, known := c.collided[string(e.key)]
	collides := known
	if !known {
		if old, known = c.index[hash]; known {
			other, _ := unpack(c.at(old))
			known = bytes.Equal(other.key, e.key)
			collides = !known
		}
	}
	if collides {
		c.collided[string(e.key)] = p
	} else {
		c.index[hash] = p
	}
	if known {
		c.at(old)[0] |= replaced
	} else {
		c.size += slotBytes
	}
}

func (c *cache) pack(e entry, flags byte) place {
	need, last := 1+2*binary.MaxVarintLen32+len(e.key)+len(e.value), len(c.pages)-1
	if last < 0 || cap(c.pages[last])-len(c.pages[last]) < need {
		size := max(need, min(c.size/8, maxPage))
		c.pages, c.size, last = append(c.pages, make([]byte, 0, size)), c.size+size, last+1
	}
	if e.value == nil {
		flags |= deleted
	}
	page := c.pages[last]
	p := place{c.first + uint32(last), uint32(len(page))}
	page = binary.AppendUvarint(binary.AppendUvarint(append(page, flags), uint64(len(e.key))), uint64(len(e.value)))
	c.pages[last] = append(append(page, e.key...), e.value...)
	return p
}

// turnPage has later rows go to a new page, and returns that page's number.
func (c *cache) turnPage() uint32 {
	if last := len(c.pages) - 1; last >= 0 {
		c.size -= cap(c.pages[last]) - len(c.pages[last])
		c.pages[last] = slices.Clip(bytes.Clone(c.pages[last]))
	}
	return c.first + uint32(len(c.pages))
}

// written yields the rows from a page on that were not read from the disk.
func (c *cache) written(page uint32) iter.Seq[entry] {
	return entries(c.pages[page-c.first:], replaced|fromDisk)
}

// entries yields the rows of some pages that have none of the flags.
func entries(pages [][]byte, without byte) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for _, page := range pages {
			for len(page) > 0 {
				e, rest := unpack(page)
				if page[0]&without == 0 && !yield(e) {
					return
				}
				page = rest
			}
		}
	}
}

// dropPage forgets the rows of the oldest page.
func (c *cache) dropPage() {
	c.most = max(c.most, len(c.index))
	for e := range entries(c.pages[:1], replaced) {
		if _, ok := c.collided[string(e.key)]; ok {
			delete(c.collided, string(e.key))
		} else {
			delete(c.index, c.hash(e.key))
		}
		c.size -= slotBytes
	}
	c.size -= cap(c.pages[0])
	c.pages[0] = nil
	c.pages, c.first = c.pages[1:], c.first+1
	if len(c.index) < c.most/4 {
		// A map never gives memory back, and a clone has as much.
		c.index, c.most = maps.Collect(maps.All(c.index)), 0
	}
}
