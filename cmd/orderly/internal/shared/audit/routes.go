package audit

import (
	"context"
	"errors"
	"fmt"
	"math/bits"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// route is one of the source's topics. A migration adds one.
type route struct {
	topic string
	// consumed is where the first stage stood before anything else was read, and starts are the oldest offsets.
	consumed, starts map[int32]int64
	// begun are the ends when the audit began, and handed is where the old group went on after a handback.
	begun, handed map[int32]int64
	// No stage will read more of a retired topic, which may also have been deleted.
	retired, deleted, compacted bool
}

// routeWidth is how many of an origin's partition numbers each route has.
func (p *pass) routeWidth() int32 { return 1 << (64 - offsetBits - bits.Len(uint(len(p.routes)-1))) }

func (p *pass) routeOf(o origin) int { return int(o.partition() / p.routeWidth()) }

func (p *pass) originOf(topic string, position *codecs.Position) origin {
	for i := range p.routes {
		if p.routes[i].topic == topic && position.Partition >= 0 && position.Partition < p.routeWidth() {
			return at(int32(i)*p.routeWidth()+position.Partition, position.Offset)
		}
	}
	return nowhere
}

func (p *pass) originIn(header []byte) (from origin, millis int64) {
	topic, position, err := formats.SplitOrigin(header)
	if err != nil {
		return nowhere, 0
	}
	return p.originOf(string(topic), &position), position.Timestamp.UnixMilli()
}

// position reverses originOf.
func (p *pass) position(o origin) *codecs.Position {
	return &codecs.Position{Topic: p.routes[p.routeOf(o)].topic, Partition: o.partition() % p.routeWidth(), Offset: o.offset()}
}

// aged reports whether a position is before all that its topic has now.
func (p *pass) aged(o origin) bool {
	r := &p.routes[p.routeOf(o)]
	return r.deleted || o.offset() < r.starts[o.partition()%p.routeWidth()]
}

// ahead reports whether the first stage had yet to read a position, and will.
func (p *pass) ahead(o origin) bool {
	r := &p.routes[p.routeOf(o)]
	return !r.retired && o.offset() >= r.consumed[o.partition()%p.routeWidth()]
}

// stranded reports whether a position reached the retired topic too late to be read.
func (p *pass) stranded(o origin) bool {
	r := &p.routes[p.routeOf(o)]
	return r.retired && r.consumed != nil && o.offset() >= r.consumed[o.partition()%p.routeWidth()]
}

// newer reports whether a position was written after the audit began.
func (p *pass) newer(o origin) bool {
	r := &p.routes[p.routeOf(o)]
	return !r.retired && o.offset() >= r.begun[o.partition()%p.routeWidth()]
}

// handedBack reports whether a position is the old group's again.
func (p *pass) handedBack(o origin) bool {
	r := &p.routes[p.routeOf(o)]
	return r.handed != nil && o.offset() >= r.handed[o.partition()%p.routeWidth()]
}

// begin fixes which records the verdict is about, and gives running stages time to finish them.
func (p *pass) begin(ctx context.Context) error {
	var hops []kafka.Hop
	for i := range p.routes {
		r := &p.routes[i]
		if r.retired {
			continue
		}
		ends, err := p.cluster.Ends(ctx, r.topic)
		if err != nil {
			return err
		}
		r.begun = ends[r.topic]
		if len(r.begun) > int(p.routeWidth()) {
			return fmt.Errorf("topic %s has %d partitions, and the audit of this source takes at most %d", r.topic, len(r.begun), p.routeWidth())
		}
		hops = append(hops, kafka.Hop{Topic: r.topic, Group: p.source.Group(p.Pipeline())})
	}
	if p.Wait == 0 {
		return nil
	}
	p.step("waiting for the stages")
	patience, cancel := context.WithTimeout(ctx, p.Wait)
	defer cancel()
	// The wait is a courtesy: whatever cuts it short, the records that are left count as in flight.
	for _, hop := range append(hops, p.hops()[1:]...) {
		if p.cluster.RequireStopped(patience, hop.Group) != nil {
			_ = p.cluster.AwaitHops(patience, hop)
		}
	}
	return ctx.Err()
}

func (p *pass) readConsumed(ctx context.Context) (err error) {
	if p.routes[0].handed, err = p.records.HandedBack(ctx, p.source); err != nil {
		return err
	}
	for i := range p.routes {
		r := &p.routes[i]
		if r.retired {
			r.consumed, err = p.records.RetiredAt(ctx, p.source)
		} else {
			r.consumed, err = p.records.SourceOffsets(ctx, p.source, r.topic)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) readSources(ctx context.Context) error {
	for i := range p.routes {
		if err := p.readSource(ctx, &p.routes[i]); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) readSource(ctx context.Context, r *route) error {
	const limited = "are checked only as far as the pipeline's own topics still have them"
	topic, err := p.cluster.Describe(ctx, r.topic)
	if r.retired && errors.Is(err, kafka.ErrNoTopic) {
		r.deleted, p.sourceCut = true, true
		p.note("the retired topic %s is deleted: its records %s", r.topic, limited)
		return nil
	} else if err != nil {
		return err
	}
	starts, errStarts := p.cluster.Starts(ctx, r.topic)
	ends, errEnds := p.cluster.StableEnds(ctx, r.topic) // no stage has read further
	if err := errors.Join(errStarts, errEnds); err != nil {
		return err
	}
	r.starts, r.compacted = starts[r.topic], topic.Compacted()
	spans := map[int32]kafka.Span{}
	for partition, start := range r.starts {
		spans[partition] = kafka.Span{From: start, To: ends[r.topic][partition]}
	}
	if deleted(spans) > 0 || r.compacted {
		p.sourceCut = true
		p.note("source %s has lost records to retention or compaction: those %s", r.topic, limited)
	}
	p.needWholeSource(r, spans)
	return p.read(ctx, r.topic, spans, func(record *codecs.Record) { p.byOrigin.add(p.describe(record, inSource)) })
}

// needWholeSource looks for records that the source had, or has, and that neither the pipeline nor the audit could read.
func (p *pass) needWholeSource(r *route, spans map[int32]kafka.Span) {
	var offsets, overtaken, hidden int64
	for partition, span := range spans {
		offsets += span.To - span.From
		hidden += max(r.begun[partition]-span.To, 0)
		if next, known := r.consumed[partition]; known && r.handed == nil {
			overtaken += max(span.From-next, 0)
		}
	}
	// Under an event's own key, compaction removes only duplicates.
	if r.compacted && p.parser.EventIDField != "@key" {
		p.need("source %s is compacted, so events can be removed before the pipeline or the audit reads them; it needs cleanup.policy=delete", r.topic)
	}
	if overtaken > 0 {
		p.need("retention deleted %d offsets of %s before the pipeline read them; their producer must send them again", overtaken, r.topic)
	}
	if hidden > 0 {
		p.need("an open transaction of a producer hides %d offsets of %s; audit again once it has ended", hidden, r.topic)
	}
	if r.retired && r.consumed == nil && offsets > 0 {
		p.need("nothing says how far the retired topic %s was read, so a record that came too late may not show", r.topic)
	}
}
