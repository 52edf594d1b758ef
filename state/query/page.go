package query

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"
)

const (
	// DefaultLimit is the size of a page when none is given.
	DefaultLimit = 100
	// MaxLimit is the size of the largest page.
	MaxLimit = 10_000
)

// place is where a row stands in a scan.
type place struct {
	since     int64 // zero in a scan by key
	key       []byte
	partition int32
}

func (a place) compare(b place) int {
	return cmp.Or(cmp.Compare(a.since, b.since), bytes.Compare(a.key, b.key), cmp.Compare(a.partition, b.partition))
}

const cursorHead = 12

func (a place) cursor() string {
	head := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(a.since)), uint32(a.partition))
	return base64.RawURLEncoding.EncodeToString(append(head, a.key...))
}

// page keeps the first rows after a cursor, and one more to tell that there are more.
type page[T any] struct {
	after  place
	limit  int
	places []place
	rows   []T
}

func newPage[T any](after string, limit int, byAge bool) (*page[T], error) {
	if limit < 0 || limit > MaxLimit {
		return nil, fmt.Errorf("%w: the limit is %d, and must be from 1 to %d", ErrInvalid, limit, MaxLimit)
	}
	p := &page[T]{after: place{partition: -1}, limit: cmp.Or(limit, DefaultLimit)}
	if after == "" {
		return p, nil
	}
	data, err := base64.RawURLEncoding.DecodeString(after)
	if err != nil || len(data) < cursorHead || (binary.BigEndian.Uint64(data) != 0) != byAge {
		return nil, fmt.Errorf("%w: after must be a cursor that the same kind of scan gave", ErrInvalid)
	}
	p.after = place{int64(binary.BigEndian.Uint64(data)), data[cursorHead:], int32(binary.BigEndian.Uint32(data[8:]))}
	return p, nil
}

// beyond reports whether a place is past a page that is full.
func (p *page[T]) beyond(at place) bool {
	return len(p.places) > p.limit && at.compare(p.places[p.limit]) > 0
}

func (p *page[T]) wants(at place) bool { return at.compare(p.after) > 0 && !p.beyond(at) }

// add keeps a row, and the key of its place.
func (p *page[T]) add(at place, row T) {
	if i, found := slices.BinarySearchFunc(p.places, at, place.compare); !found {
		n := min(len(p.places)+1, p.limit+1)
		p.places, p.rows = slices.Insert(p.places, i, at)[:n], slices.Insert(p.rows, i, row)[:n]
	}
}

// result returns the rows, and the cursor of the next page if there is one.
func (p *page[T]) result() (rows []T, next string) {
	if len(p.rows) > p.limit {
		return p.rows[:p.limit], p.places[p.limit-1].cursor()
	}
	return p.rows, ""
}
