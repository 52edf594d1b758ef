package audit

import "context"

// trail is all that was seen of one source position.
type trail struct {
	// record is the source's, as corrected, or else the first sighting.
	record   fact
	inSource bool
	// copy is the first in the output, and its kind is inOutput only if there is one.
	copy fact
	// again is the last copy that a replay wrote, likewise.
	again fact
	// released is the copy in NAME.sequenced, and its kind is released only if there is one.
	released fact
	// fate is the place with the highest precedence, apart from the output.
	fate kind
}

// join gives each source record its fate, and passes that on to be sorted by order.
func (p *pass) join(ctx context.Context) error {
	p.step("matching records")
	if len(p.classes) > 0 {
		p.byRelease = newSorter(p.dir, orderOf, lastFirst)
		defer p.byRelease.close()
	}
	if err := p.matchRows(ctx); err != nil {
		return err
	}
	var t trail
	begun := false
	err := p.byOrigin.each(ctx, func(f *fact) {
		if f.origin == nowhere {
			p.settleStranger(*f)
			return
		}
		if !begun || f.origin != t.record.origin {
			if begun {
				p.settle(&t)
			}
			t, begun = trail{record: *f, inSource: f.kind == inSource, fate: missing}, true
		}
		switch {
		case f.kind == inSource:
		case f.kind == erasedEntry:
			t.record.erased, t.copy.erased = true, true
		case f.kind == replaced:
			t.record = *f
		case f.kind == amended:
			t.record.stored = f.stored
		case f.kind == released:
			t.released = *f
		case f.kind != inOutput:
			t.fate = min(t.fate, f.kind)
		case f.replay != 0:
			p.joinReplayed(&t, f)
		case t.copy.kind == inOutput:
			p.emit(*f, repeated)
		default:
			t.copy = *f
		}
	})
	if begun {
		p.settle(&t)
	}
	if err != nil {
		return err
	}
	if err := p.matchKeys(ctx); err != nil {
		return err
	}
	return p.findCoalesced(ctx)
}

// emit passes a fact on to the next sort that it needs.
func (p *pass) emit(f fact, k kind) {
	f.kind = k
	if p.keyed && k.isFate() {
		p.byKey.add(f)
	} else {
		p.emitMatched(f)
	}
}

func (p *pass) emitMatched(f fact) {
	if p.byRelease != nil && f.kind.isFate() {
		p.byRelease.add(f)
	} else {
		p.byOrder.add(f)
	}
}

func (p *pass) settle(t *trail) {
	r, copied := t.record, t.copy.kind == inOutput
	r.released = t.released.kind == released
	r.gone = !t.inSource && (p.aged(r.origin) || p.routes[p.routeOf(r.origin)].compacted)
	if r.gone && r.released && r.kind == inOutput {
		// A row of a table has less to say.
		r.identified, r.identity, r.content = t.released.identified, t.released.identity, t.released.content
		r.millis, r.class, r.filtered = t.released.millis, t.released.class, t.released.filtered
	}
	if copied {
		p.settleCopy(t, r)
	}
	if t.inSource {
		p.emit(r, p.fateOf(t, &r))
	} else if r.gone {
		p.settleGone(t, r)
	}
}

// settleStranger deals with a copy in the output that names no record of the source.
func (p *pass) settleStranger(f fact) {
	switch {
	case !p.shared:
		p.emit(f, noSource)
	case p.latest:
		p.emit(f, inOutput) // the other writer's state may be newer than this one's
	}
}

func (p *pass) early(o origin) bool { return p.source.Seed(p.position(o)) != "" }

// settleCopy checks a record's copy in the output.
func (p *pass) settleCopy(t *trail, r fact) {
	switch early := p.early(r.origin); {
	case early && !r.released && (p.table != nil || p.shared || p.inherited): // from the consumer before
	case early || !t.inSource && !r.gone:
		p.emit(t.copy, noSource)
	default:
		if p.columns != nil {
			r.stored = t.copy.stored // the row is checked against all of its order's events
		}
		if t.inSource && (r.unusable || r.stored != t.copy.stored || r.order != t.copy.order || r.version != t.copy.version) {
			p.emit(r, altered)
		}
		r.place, r.era = t.copy.place, t.copy.era
		p.emit(r, inOutput)
	}
}

// settleGone deals with a record that was seen on its way, and that the source no longer has.
func (p *pass) settleGone(t *trail, r fact) {
	switch fate := p.fateOf(t, &r); {
	case fate.waits():
		p.emit(r, fate)
		return
	case fate == delivered, fate == missing && r.released && !p.outputCut:
		p.emit(r, fate)
	}
	// With no identity it sorts first in its version, where it excuses what might be its duplicates.
	p.emit(fact{order: r.order, version: r.version, origin: r.origin, stored: t.copy.stored}, expired)
}

func (p *pass) fateOf(t *trail, r *fact) kind {
	switch {
	case p.early(r.origin):
		return beforeStart
	case t.copy.kind == inOutput && p.proxy && t.fate == missing && r.filtered:
		return leftOut
	case t.copy.kind == inOutput && (!p.proxy || t.fate == missing):
		return delivered
	case p.handedBack(r.origin) && t.fate != quarantined && t.fate != discarded:
		return handedBack
	case t.fate != missing:
		return t.fate
	case r.tombstone:
		return tombstone
	case p.ahead(r.origin):
		return unread
	case r.filtered && !r.unusable:
		return leftOut
	default:
		return missing
	}
}
