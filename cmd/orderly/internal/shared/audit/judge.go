package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/state/order"
)

const (
	defaultOrders = 100
	maxExamples   = 5
)

// account follows one order: first its output in sequence, then its source records with duplicates together.
type account struct {
	*pass
	Order
	// outputs counts the copies so far. first and last are the ends, and arrived the last that was not late.
	outputs              int64
	first, last, arrived fact
	lowest, highest      uint64
	// split is set when the output has the order in more than one partition.
	split bool
	// replacing is set when the output has an event of a type that is coalesced.
	replacing bool
	// twin is the record before, and forgotten the last version with a record that the source no longer has.
	twin, forgotten fact
	// twinStands says that the twin, or one of its own, has a fate other than lost.
	twinStands bool
	// contents are the bytes of the records that account for the twin's identity.
	contents contents
	// ties follows the records that have neither a version of their own nor an id.
	ties ties
	// expiredFates counts records that the source no longer has, of whatever fate.
	expiredFates int64
	// contributions are kept for the user's own table.
	contributions []contribution
}

func (p *pass) judge(ctx context.Context) error {
	p.step("checking orders")
	limit := cmp.Or(p.Orders, defaultOrders)
	var violating, waiting []Order
	var noteworthy, split int64
	var a account
	finish := func() {
		a.checkGaps()
		a.checkTies()
		a.checkRow()
		p.report.add(&a.Counts)
		if a.split {
			split++
		}
		list := &waiting
		if a.Violations() > 0 {
			list = &violating
		} else if a.Findings() == 0 {
			return
		}
		noteworthy++
		if len(*list) < limit {
			*list = append(*list, a.Order)
		}
	}
	err := p.byOrder.each(ctx, func(f *fact) {
		if a.pass == nil || f.order != a.hash {
			if a.pass != nil {
				finish()
			}
			a = account{pass: p, Order: Order{hash: f.order}, ties: a.ties.emptied(), contributions: a.contributions[:0]}
		}
		a.count(f)
	})
	if err != nil {
		return err
	}
	if a.pass != nil {
		finish()
	}
	if p.columns != nil && p.columns.err != nil {
		return p.columns.err
	}
	if p.otherBytes > 0 {
		p.need("%d lost records repeat an event id with other bytes; if such records are duplicates, start the stages with --duplicates id", p.otherBytes)
	}
	if split > 0 {
		p.need("%d orders are in more than one partition of the output, so their sequence cannot be checked; an output topic must not gain partitions", split)
	}
	listed := append(append([]Order{}, violating...), waiting[:min(len(waiting), limit-len(violating))]...)
	p.report.Orders, p.report.MoreOrders = listed, noteworthy-int64(len(listed))
	err = p.names.fill(listed)
	for _, list := range [][]Order{listed[:len(violating)], listed[len(violating):]} {
		slices.SortFunc(list, func(a, b Order) int {
			return cmp.Or(strings.Compare(a.Tenant, b.Tenant), strings.Compare(a.Order, b.Order))
		})
	}
	return err
}

func (a *account) violate(count *int64, what string, f *fact) {
	*count++
	if len(a.Examples) < maxExamples && f.origin != nowhere {
		a.Examples = append(a.Examples, fmt.Sprintf("%s: %v", what, a.position(f.origin)))
	}
}

func (a *account) count(f *fact) {
	if f.erased {
		a.countErased(f)
		return
	}
	switch f.kind {
	case inOutput:
		a.follow(f)
	case repeated:
		a.violate(&a.Repeated, "repeated", f)
	case altered:
		a.violate(&a.Altered, "altered", f)
	case noSource:
		a.violate(&a.NoSource, "no source", f)
	case skipped:
		a.Skipped += int64(f.place)
	case expired:
		a.forgotten = *f
		a.expiredFates++
	default:
		before := a.Delivered
		a.countRecord(f)
		a.contribute(f, a.Delivered > before)
	}
}

func (a *account) countRecord(f *fact) {
	duplicate := f.identified && a.twinStands && f.version == a.twin.version && f.identity == a.twin.identity
	stands := f.identified
	switch {
	case f.gone && !f.kind.waits() && !a.lostAfterExpiry(f, duplicate):
		// It only stands for its duplicates.
	case a.newer(f.origin) && (f.kind == unread || f.kind.waits() && f.kind != quarantined && f.kind != parked):
		a.Newer++
		stands = stands && (f.kind != unread || duplicate)
	default:
		a.Records++
		stands = a.countFate(f, duplicate) && stands
	}
	a.remember(f, duplicate)
	a.twin, a.twinStands = *f, stands
}

// lostAfterExpiry reports whether a record that only NAME.sequenced still has is surely missing from the output.
func (a *account) lostAfterExpiry(f *fact, duplicate bool) bool {
	return f.kind == missing && !duplicate && (!a.latest || a.outputs == 0 || surelyAfter(f, &a.last))
}

// countFate reports whether the record accounts for its duplicates.
func (a *account) countFate(f *fact, duplicate bool) bool {
	switch f.kind {
	case delivered:
		a.countArrival()
		// A dense version that outlived its source is caught as a repeated version.
		if duplicate && a.twin.kind == delivered && (!a.twin.gone || a.parser.Versions != order.Dense) {
			a.violate(&a.Repeated, "repeated", f)
		}
	case quarantined:
		a.Quarantined++
	case discarded:
		a.Discarded++
	case parked:
		a.Parked++
	case held:
		a.Held++
	case deferred:
		a.Deferred++
	case inFlight, resuming:
		a.InFlight++
	case beforeStart:
		a.BeforeStart++
	case handedBack:
		a.HandedBack++
	case tombstone:
		a.Tombstones++
	case leftOut:
		if duplicate {
			a.Duplicates++
		} else {
			a.LeftOut++
		}
	case coalesced:
		if duplicate {
			a.Duplicates++
		} else {
			a.Coalesced++
		}
	case unread:
		a.InFlight++
		return duplicate
	case missing:
		if duplicate {
			a.countDuplicate(f)
		} else if !a.excuse(f) {
			a.violate(&a.Lost, "lost", f)
			return false
		}
	}
	return true
}

// countArrival counts a record that has got as far as the audit can see.
func (a *account) countArrival() {
	switch {
	case !a.unread:
		a.Delivered++
	case a.applier.ID == "":
		a.Sequenced++
	default:
		a.Acknowledged++
	}
}

// excuse counts a record that is nowhere to be seen, if that need not be a loss.
func (a *account) excuse(f *fact) bool {
	// The original of a duplicate may have been a seed, which leaves no trace once it expires.
	blind := a.outputCut || a.sourceCut && len(a.source.Cutoffs) > 0 && !f.released
	rivalled := f.identified && !f.released && a.forgotten.kind == expired && a.forgotten.version == f.version
	trimmedAway := a.late != nil && !f.released && (a.outputs == 0 || !surelyAfter(f, &a.first))
	hasRow := a.latest && a.outputs > 0
	switch {
	case f.unusable || a.stranded(f.origin):
		return false
	case a.unread && !a.proxy:
		// An in-place applier commits a record's offset only after the sink has answered.
		a.Acknowledged++
	case hasRow && a.superseded(f):
		a.Delivered++
	case trimmedAway && !a.late.overtaken:
		a.BeforeStart++
	case rivalled && !a.keyed && a.forgotten.stored == f.stored:
		a.Duplicates++
	case rivalled, trimmedAway,
		hasRow && !surelyAfter(f, &a.last),
		blind && (a.outputs == 0 || !surelyAfter(f, &a.first)),
		blind && a.sourceCut && f.identified && f.version == a.first.version:
		a.Unchecked++
	default:
		return false
	}
	return true
}

// surelyAfter reports whether f must be released after earlier: by version, or else by its place in the source.
func surelyAfter(f, earlier *fact) bool {
	if f.version != earlier.version {
		return f.version.compare(earlier.version) > 0
	}
	return !earlier.late && f.origin.partition() == earlier.origin.partition() && f.origin > earlier.origin
}

// superseded reports whether the order's row is a newer state than f.
func (a *account) superseded(f *fact) bool {
	last := &a.last
	earlier := f.millis <= last.millis
	inOnePartition := !f.late && !last.late && f.origin.partition() == last.origin.partition()
	if inOnePartition {
		earlier = f.origin < last.origin
	}
	switch rise := last.version.compare(f.version); {
	case rise == 0:
		return earlier
	case rise < 0:
		return last.era > 0 && earlier
	case a.parser.Versions == order.Dense:
		return true
	default:
		// A lower version that came later was quarantined, unless an operator has lowered the order's since.
		return earlier || !a.lowered || last.era > 0 && !inOnePartition
	}
}

// follow checks the next copy in the output against those before it.
func (a *account) follow(f *fact) {
	a.outputs++
	if a.outputs == 1 {
		a.first, a.lowest = *f, f.version[1]
	}
	if f.gone {
		a.SourceExpired++
	}
	a.replacing = a.replacing || f.class != 0
	dense := a.parser.Versions == order.Dense
	switch {
	case a.outputs == 1:
	case a.table == nil && origin(f.place).partition() != origin(a.last.place).partition():
		a.split, a.arrived = true, fact{}
	case f.era > a.last.era:
	case f.era < a.last.era, f.version.compare(a.last.version) < 0,
		!dense && !f.late && (!f.gone || !a.repairsExpired) && a.arrived.kind == inOutput && f.origin.partition() == a.arrived.origin.partition() && f.origin < a.arrived.origin:
		a.violate(&a.Reordered, "reordered", f)
	case dense && f.version == a.last.version && (f.identity != a.last.identity || f.gone || a.last.gone):
		a.violate(&a.Repeated, "repeated version", f)
	}
	a.last, a.lowest, a.highest = *f, min(a.lowest, f.version[1]), max(a.highest, f.version[1])
	if !f.late {
		a.arrived = *f
	}
}

// checkGaps counts the dense versions that the output went past with no reason on record.
func (a *account) checkGaps() {
	if a.parser.Versions != order.Dense || a.latest || a.outputs == 0 || (a.replacing || a.applier.Filters != nil) && a.sourceCut {
		return // a record that was coalesced or left out leaves no trace once it expires
	}
	if a.repairsExpired && a.SourceExpired > 0 {
		return
	}
	if !a.sourceCut && !a.outputCut {
		a.lowest = min(a.lowest, versionOf([]byte(a.parser.FirstVersion))[1])
	}
	explained := a.outputs + a.Skipped + a.Discarded + a.Coalesced + a.BeforeStart + a.HandedBack + a.Lost + a.expiredFates - a.SourceExpired
	if !a.proxy {
		explained += a.LeftOut
	}
	a.Jumped = max(int64(a.highest-a.lowest)+1-explained, 0)
}
