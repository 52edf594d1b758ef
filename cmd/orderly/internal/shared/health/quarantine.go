package health

import (
	"context"
	"errors"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
)

// quarantine counts the open entries by stage and reason.
type quarantine struct {
	tail   catalog.QuarantineTail
	counts map[entryKind]*int64
	// open has the count that each open entry is in, by the hash of its id.
	open map[uint64]*int64
	// reading is true if the last read was still finding entries when its time ran out.
	reading bool
	found   int
}

type entryKind struct{ stage, reason string }

func newQuarantine() *quarantine {
	q := new(quarantine)
	q.tail = catalog.QuarantineTail{Restart: q.restart, Entry: q.add, Repair: q.remove}
	_ = q.restart() // it never fails
	return q
}

func (q *quarantine) readOn(ctx context.Context, records *catalog.Catalog) error {
	before := q.found
	err := q.tail.ReadOn(ctx, records)
	q.reading = errors.Is(err, context.DeadlineExceeded) && q.found > before
	return errors.Join(err, q.tail.Unreadable())
}

func (q *quarantine) restart() error {
	q.counts, q.open = map[entryKind]*int64{}, map[uint64]*int64{}
	return nil
}

func (q *quarantine) add(e *formats.Quarantined, repair formats.Action) error {
	q.found++
	if repair != "" {
		return nil
	}
	kind := entryKind{e.Stage, e.Reason}
	if q.counts[kind] == nil {
		q.counts[kind] = new(int64)
	}
	*q.counts[kind]++
	q.open[xxh3.HashString(e.ID)] = q.counts[kind]
	return nil
}

func (q *quarantine) remove(id string, _ formats.Action) error {
	q.found++
	hash := xxh3.HashString(id)
	if count := q.open[hash]; count != nil {
		*count--
		delete(q.open, hash)
	}
	return nil
}

// stages lists the stages that have had entries, sorted.
func (q *quarantine) stages() (stages []string) {
	for kind := range q.counts {
		stages = append(stages, kind.stage)
	}
	slices.Sort(stages)
	return slices.Compact(stages)
}

// reasons counts a stage's open entries by reason.
func (q *quarantine) reasons(stage string) map[string]int64 {
	reasons := map[string]int64{}
	for kind, count := range q.counts {
		if kind.stage == stage && *count > 0 {
			reasons[kind.reason] = *count
		}
	}
	return reasons
}
