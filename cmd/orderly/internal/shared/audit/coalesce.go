package audit

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/state/order"
)

// readClasses numbers the types that the applier has ever coalesced. A number once given stays.
func (p *pass) readClasses(ctx context.Context) error {
	if err := p.records.Settings.Refresh(ctx); err != nil {
		return err
	}
	limits, err := p.records.Admission(p.applier.ID)
	p.lifted = limits.Lifted
	for name := range limits.Coalesce {
		if p.classes[name] == 0 && len(p.classes) < math.MaxUint16 {
			p.classes[name] = uint16(len(p.classes) + 1)
		}
	}
	return err
}

// liftMargin allows for the applier to notice that coalescing was lifted, and for a producer's clock.
const liftMargin = time.Minute

// classOf returns the class of a record that was produced at millis, or zero if it cannot have been coalesced.
func (p *pass) classOf(r *codecs.Record, millis int64) uint16 {
	if len(p.classes) == 0 {
		return 0
	}
	name := p.parser.Type(r)
	if at, lifted := p.lifted[string(name)]; lifted && millis > at.Add(liftMargin).UnixMilli() {
		return 0
	}
	return p.classes[string(name)]
}

// lastFirst reverses the sequence in which an order's records are released.
func lastFirst(a, b *fact) int {
	return cmp.Or(b.version.compare(a.version), cmp.Compare(b.origin, a.origin))
}

// findCoalesced marks the undelivered records whose type is coalesced, and is that of the next released event
// of their order. It goes through each order from its end.
func (p *pass) findCoalesced(ctx context.Context) error {
	if p.byRelease == nil {
		return nil
	}
	if p.proxy || p.latest {
		p.note("this output cannot tell a coalesced event from a delivered one")
	}
	var current uint64
	// next is the class of the next delivered record. Those in between that wait or were quarantined may have been
	// released too, so possible has all these classes, each with its highest version.
	var next uint16
	possible := map[uint16]version{}
	dense := p.parser.Versions == order.Dense
	return p.byRelease.each(ctx, func(f *fact) {
		if f.order != current {
			current, next = f.order, 0
			clear(possible)
		}
		highest, known := possible[f.class]
		replaceable := f.class != 0 && !f.unusable && known && (!dense || highest != f.version)
		waited := f.kind >= deferred && f.kind <= inFlight || f.kind == unread
		switch {
		// A record that was seen waiting can have been replaced before the output was read.
		case replaceable && (f.kind == missing || waited && f.class == next):
			f.kind = coalesced
		case f.kind == delivered && !f.late:
			clear(possible)
			next, possible[f.class] = f.class, f.version
		case f.kind >= delivered && f.kind <= inFlight && f.kind != held && !known:
			possible[f.class] = f.version
		}
		p.byOrder.add(*f)
	})
}
