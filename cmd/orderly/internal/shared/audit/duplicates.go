package audit

import (
	"cmp"
	"slices"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/state/order"
)

// contents is a set of hashes that nearly always has one.
type contents struct {
	first  uint32
	others map[uint32]bool
}

// has also says yes when the first record's bytes are not known.
func (c *contents) has(content uint32) bool {
	return c.first == 0 || c.first == content || c.others[content]
}

// ties are an order's records with increasing versions and no event id. Equal bytes prove a duplicate there only
// if nothing else was released at that version in between: A, B, A may be three events.
type ties struct {
	released, dropped []tie
}

type tie struct {
	origin   origin
	version  version
	identity uint64
}

func (t ties) emptied() ties { return ties{t.released[:0], t.dropped[:0]} }

func (a *account) mayTie(f *fact) bool {
	return a.parser.Versions == order.Increasing && f.identified && f.content == 0 && !f.late
}

// remember notes what later duplicates of a record are checked against.
func (a *account) remember(f *fact, duplicate bool) {
	switch {
	case !duplicate:
		a.contents = contents{first: f.content}
		if a.mayTie(f) && (f.kind == delivered || f.kind == missing || f.kind == beforeStart || f.kind == leftOut) {
			a.ties.released = append(a.ties.released, tie{f.origin, f.version, f.identity})
		}
	case f.kind != missing && !a.contents.has(f.content):
		if a.contents.others == nil {
			a.contents.others = map[uint32]bool{}
		}
		a.contents.others[f.content] = true
	}
}

// countDuplicate counts a record that was dropped, and has the identity of one that is accounted for.
func (a *account) countDuplicate(f *fact) {
	if a.parser.Duplicates != codecs.ByID && !a.contents.has(f.content) {
		a.otherBytes++
		a.violate(&a.Lost, "lost", f)
		return
	}
	a.Duplicates++
	if a.mayTie(f) {
		a.ties.dropped = append(a.ties.dropped, tie{f.origin, f.version, f.identity})
	}
}

// checkTies takes back each duplicate that came right after another event of its version.
func (a *account) checkTies() {
	if len(a.ties.dropped) == 0 {
		return
	}
	byOrigin := func(x, y tie) int { return cmp.Compare(x.origin, y.origin) }
	slices.SortFunc(a.ties.released, byOrigin)
	for _, dropped := range a.ties.dropped {
		next, _ := slices.BinarySearchFunc(a.ties.released, dropped, byOrigin)
		if next == 0 {
			continue
		}
		before := a.ties.released[next-1]
		if before.origin.partition() == dropped.origin.partition() && before.version == dropped.version && before.identity != dropped.identity {
			a.Duplicates--
			a.Unchecked++
		}
	}
}
