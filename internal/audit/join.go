package audit

import "context"

// trail is all that was seen of one source position.
type trail struct {
	// record is the source's, as corrected, or else the first sighting.
	record   fact
	inSource bool
	// copy is the first in the output, and its kind is inOutput only if there is one.
	copy fact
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
	var t trail
	begun := false
	err := p.byOrigin.each(ctx, func(f *fact) {
		if f.origin == nowhere {
			p.emit(*f, noSource)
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
		case f.kind == replaced:
			t.record = *f
		case f.kind == amended:
			t.record.payload = f.payload
		case f.kind != inOutput:
			t.fate = min(t.fate, f.kind)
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
	return p.findCoalesced(ctx)
}

func (p *pass) emit(f fact, k kind) {
	if f.kind = k; p.byRelease != nil && k >= delivered && k <= missing {
		p.byRelease.add(f)
	} else {
		p.byOrder.add(f)
	}
}

func (p *pass) settle(t *trail) {
	r, copied := t.record, t.copy.kind == inOutput
	early := p.source.Seed(p.position(r.origin)) != ""
	gone := !t.inSource && (p.aged(r.origin) || p.routes[r.origin.route()].compacted)
	switch {
	case !copied || early && p.table != nil: // a table may have rows from the consumer before
	case early || !t.inSource && !gone:
		p.emit(t.copy, noSource)
	default:
		if t.inSource && (r.unusable || r.payload != t.copy.payload || r.order != t.copy.order || r.version != t.copy.version) {
			p.emit(r, altered)
		}
		r.place = t.copy.place
		p.emit(r, inOutput)
	}
	switch {
	case gone:
		// With no identity it sorts first in its version, where it excuses what might be its duplicates.
		p.emit(fact{order: r.order, version: r.version, origin: r.origin}, expired)
	case !t.inSource:
	case early:
		p.emit(r, beforeStart)
	case copied && (!p.proxy || t.fate == missing):
		p.emit(r, delivered)
	case t.fate != missing:
		p.emit(r, t.fate)
	case r.tombstone:
		p.emit(r, tombstone)
	case p.ahead(r.origin):
		p.emit(r, unread)
	default:
		p.emit(r, missing)
	}
}
