package audit

import (
	"cmp"
	"context"
)

func keyOf(f *fact) uint64 { return f.stored }

// withinKey puts a deduplication row first, and then the record that it most likely belongs to.
func withinKey(a, b *fact) int {
	return cmp.Or(cmp.Compare(claim(a), claim(b)), cmp.Compare(a.origin, b.origin))
}

// The claims on a deduplication row, strongest first.
const (
	isRow = iota
	// ranBefore is a record from before the start, which another pipeline may have delivered.
	ranBefore
	// wentThrough is a record that every stage is done with, and mayHaveRun one that has moved since it was seen.
	wentThrough
	mayHaveRun
	// setAside is a record that keeps its fate, row or not.
	setAside
)

func claim(f *fact) int {
	switch f.kind {
	case inOutput:
		return isRow
	case beforeStart:
		return ranBefore
	case missing:
		return wentThrough
	case quarantined, discarded, tombstone, handedBack:
		return setAside
	default:
		return mayHaveRun
	}
}

// matchKeys gives each deduplication row of a statement to one record with its key. Any other record with that
// key must then prove to be a duplicate.
func (p *pass) matchKeys(ctx context.Context) error {
	if !p.keyed {
		return nil
	}
	var row fact
	var unclaimed bool
	var strays int64
	err := p.byKey.each(ctx, func(f *fact) {
		if unclaimed && f.stored != row.stored {
			strays++
			unclaimed = false
		}
		if f.kind == inOutput {
			row, unclaimed = *f, true
			return
		}
		if unclaimed && !f.unusable && (claim(f) == wentThrough || claim(f) == mayHaveRun) {
			f.kind = delivered
		}
		unclaimed = false
		p.emitMatched(*f)
	})
	if unclaimed {
		strays++
	}
	// A row names no order and no position, so only a whole source shows that it belongs to no record.
	switch {
	case p.sourceCut:
		p.report.SourceExpired += strays
	case !p.shared:
		p.report.NoSource += strays
	case strays > 0:
		p.note("%d deduplication rows are another writer's", strays)
	}
	return err
}
