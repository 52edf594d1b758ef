package audit

import (
	"context"
	"errors"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/kafka"
)

// route is one of the source's topics. A migration has two.
type route struct {
	topic string
	// consumed is where the first stage stood before anything else was read, and starts are the oldest offsets.
	consumed, starts map[int32]int64
	// No stage will read more of a retired topic, which may also have been deleted.
	retired, deleted, compacted bool
}

func (p *pass) originOf(topic string, position *codecs.Position) origin {
	for i := range p.routes {
		if p.routes[i].topic == topic && position.Partition >= 0 && position.Partition < secondRoute {
			return at(int32(i)*secondRoute+position.Partition, position.Offset)
		}
	}
	return nowhere
}

func (p *pass) originIn(header []byte) origin {
	topic, position, err := codecs.SplitOrigin(header)
	if err != nil {
		return nowhere
	}
	return p.originOf(string(topic), &position)
}

// position reverses originOf.
func (p *pass) position(o origin) *codecs.Position {
	return &codecs.Position{Topic: p.routes[o.route()].topic, Partition: o.partition() % secondRoute, Offset: o.offset()}
}

// aged reports whether a position is before all that its topic has now.
func (p *pass) aged(o origin) bool {
	r := &p.routes[o.route()]
	return r.deleted || o.offset() < r.starts[o.partition()%secondRoute]
}

// ahead reports whether the first stage had yet to read a position, and will.
func (p *pass) ahead(o origin) bool {
	r := &p.routes[o.route()]
	return !r.retired && o.offset() >= r.consumed[o.partition()%secondRoute]
}

func (p *pass) readConsumed(ctx context.Context) error {
	for i := range p.routes {
		r := &p.routes[i]
		if r.retired {
			continue
		}
		topic, err := p.cluster.Describe(ctx, r.topic)
		if err != nil {
			return err
		}
		if r.consumed, err = p.cluster.CommittedIn(ctx, p.source.Group(p.Pipeline()), topic); err != nil {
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
	const limited = "are not accounted for, and their output is checked only for sequence and repeats"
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
	return p.read(ctx, r.topic, spans, func(record *codecs.Record) { p.byOrigin.add(p.describe(record, inSource)) })
}
