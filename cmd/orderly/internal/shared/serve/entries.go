package serve

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/state/query"
)

// entryStatuses are the values of [repair.Entry.Status].
var entryStatuses = []string{"open", "replayed", "discarded", "note"}

// indexed is where an entry is, and what filters ask about it. It has none of the entry's data, so that it is small.
type indexed struct {
	at                int64 // in Unix milliseconds
	kept              formats.Kept
	id, tenant, order uint64 // hashes
	// kind is an index into the list of stages and reasons, and status into entryStatuses.
	kind   uint32
	status uint8
}

type entryKind struct{ stage, reason string }

// compare puts the newer entry first.
func (e *indexed) compare(other *indexed) int {
	return cmp.Or(cmp.Compare(other.at, e.at), cmp.Compare(other.kept.Partition, e.kept.Partition), cmp.Compare(other.kept.Last, e.kept.Last))
}

const cursorFormat = "%d.%d.%d"

func (e *indexed) cursor() string {
	return fmt.Sprintf(cursorFormat, e.at, e.kept.Partition, e.kept.Last)
}

// entryIndex lists the quarantine's entries and notes. The zero value is empty.
type entryIndex struct {
	entries []indexed
	byID    map[uint64]int32
	kinds   []entryKind
	byKind  map[entryKind]uint32
}

func (x *entryIndex) add(e repair.Entry, kept formats.Kept) {
	if x.byID == nil {
		x.byID, x.byKind = map[uint64]int32{}, map[entryKind]uint32{}
	}
	kind := entryKind{e.Stage, e.Reason}
	if _, known := x.byKind[kind]; !known {
		x.byKind[kind] = uint32(len(x.kinds))
		x.kinds = append(x.kinds, kind)
	}
	id := xxh3.HashString(e.ID)
	x.byID[id] = int32(len(x.entries))
	x.entries = append(x.entries, indexed{
		at: e.At.UnixMilli(), kept: kept, id: id, tenant: xxh3.HashString(e.Tenant), order: xxh3.HashString(e.Order),
		kind: x.byKind[kind], status: uint8(slices.Index(entryStatuses, e.Status)),
	})
}

// find returns nil for an unknown id.
func (x *entryIndex) find(id string) *indexed {
	if i, known := x.byID[xxh3.HashString(id)]; known {
		return &x.entries[i]
	}
	return nil
}

// entryFilter chooses a page of entries. An empty field matches all.
type entryFilter struct {
	status, stage, reason, tenant, order string
	after                                string
	limit                                int
}

// entryPage is the newest entries after a filter's cursor, with counts that do not depend on the cursor.
type entryPage struct {
	entries []indexed
	next    string
	// total counts the matches, and open all open entries. The maps count all entries, without notes.
	total, open     int
	reasons, stages map[string]int
}

// page takes one pass over the index, and keeps no more than two pages.
func (x *entryIndex) page(f entryFilter) (entryPage, error) {
	status := slices.Index(entryStatuses, f.status)
	if f.status != "" && status < 0 {
		return entryPage{}, fmt.Errorf("%w: the status is %q, and must be all or one of %v", query.ErrInvalid, f.status, entryStatuses)
	}
	var after indexed
	if _, err := fmt.Sscanf(f.after, cursorFormat, &after.at, &after.kept.Partition, &after.kept.Last); f.after != "" && err != nil {
		return entryPage{}, fmt.Errorf("%w: after must be the next of an earlier page", query.ErrInvalid)
	}
	wanted, counts := make([]bool, len(x.kinds)), make([]int, len(x.kinds))
	for i, kind := range x.kinds {
		wanted[i] = cmp.Or(f.stage, kind.stage) == kind.stage && cmp.Or(f.reason, kind.reason) == kind.reason
	}
	tenant, order := xxh3.HashString(f.tenant), xxh3.HashString(f.order)
	p := entryPage{reasons: map[string]int{}, stages: map[string]int{}}
	full := false // the first limit+1 are sorted, so nothing older can be on the page
	trim := func() {
		slices.SortFunc(p.entries, func(a, b indexed) int { return a.compare(&b) })
		full = len(p.entries) > f.limit
		p.entries = p.entries[:min(len(p.entries), f.limit+1)]
	}
	for i := len(x.entries) - 1; i >= 0; i-- {
		e := &x.entries[i]
		counts[e.kind]++
		if e.status == 0 {
			p.open++
		}
		if !wanted[e.kind] || status >= 0 && int(e.status) != status || f.tenant != "" && e.tenant != tenant || f.order != "" && e.order != order {
			continue
		}
		p.total++
		if f.after != "" && e.compare(&after) <= 0 || full && e.compare(&p.entries[f.limit]) > 0 {
			continue
		}
		p.entries = append(p.entries, *e)
		if len(p.entries) > 2*f.limit {
			trim()
		}
	}
	trim()
	if full {
		p.entries = p.entries[:f.limit]
		p.next = p.entries[f.limit-1].cursor()
	}
	for i, kind := range x.kinds {
		if kind.reason != "" {
			p.reasons[kind.reason] += counts[i]
			p.stages[kind.stage] += counts[i]
		}
	}
	return p, nil
}

// outline is what the index alone can say of an entry.
func (x *entryIndex) outline(e *indexed) Entry {
	kind := x.kinds[e.kind]
	return Entry{At: time.UnixMilli(e.at).UTC(), Status: entryStatuses[e.status], Stage: kind.stage, Reason: kind.reason}
}
