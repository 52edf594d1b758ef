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
	after place
	limit int
	// latest, unless zero, ends a scan by age: no wait that began after it is wanted.
	latest int64
	rows   []placed[T]
	// full says that the first limit+1 rows are sorted, so that nothing after them can be wanted.
	full bool
}

type placed[T any] struct {
	place
	row T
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

// beyond reports whether a place is past a page that is full, or past the end of the scan.
func (p *page[T]) beyond(at place) bool {
	return p.full && at.compare(p.rows[p.limit].place) > 0 || p.latest != 0 && at.since > p.latest
}

func (p *page[T]) wants(at place) bool { return at.compare(p.after) > 0 && !p.beyond(at) }

// add keeps a row, and the key of its place. Sorting only now and then spares moving the page for each row.
func (p *page[T]) add(at place, row T) {
	p.rows = append(p.rows, placed[T]{at, row})
	if len(p.rows) > 2*p.limit+1 {
		p.trim()
	}
}

func (p *page[T]) trim() {
	slices.SortFunc(p.rows, func(a, b placed[T]) int { return a.compare(b.place) })
	p.rows = slices.CompactFunc(p.rows, func(a, b placed[T]) bool { return a.compare(b.place) == 0 })
	p.full = len(p.rows) > p.limit
	if p.full {
		p.rows = p.rows[:p.limit+1]
	}
}

// result returns the rows, and the cursor of the next page if there is one.
func (p *page[T]) result() (rows []placed[T], next string) {
	p.trim()
	if p.full {
		return p.rows[:p.limit], p.rows[p.limit-1].cursor()
	}
	return p.rows, ""
}
