package audit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
)

// pass is the audit of one output.
type pass struct {
	Config
	records *topology.Catalog
	cluster *kafka.Cluster
	source  *topology.Source
	parser  *codecs.Parser
	applier topology.Applier
	// table is set when the output is a SQL table that can be read.
	table *sink.Reader

	dir               string
	names             *names
	byOrigin, byOrder *sorter
	// Between those two come byKey, for a statement, and then byRelease, if the applier has ever coalesced.
	byKey, byRelease *sorter
	// byRow and columns are for the user's own table. byRow comes first.
	byRow   *sorter
	columns *columns
	json    jsonHasher
	report  Output

	routes []route
	// otherBytes counts the records that were dropped as duplicates, but are not by the pipeline's rule.
	otherBytes int64
	// classes number the types that the applier has ever coalesced.
	classes map[string]uint16
	lifted  map[string]time.Time
	// replays number those whose copies the output topic has, and replayed counts the copies.
	replays  map[string]uint16
	replayed int64
	// sourceCut and outputCut say that records are gone from the start.
	sourceCut, outputCut bool
	// latest says that the output keeps only each order's last event.
	latest bool
	// keyed says that the output keeps only each event's idempotency key.
	keyed  bool
	erased *erasure.Set
	// repairsExpired says that a record which the source no longer has may have been repaired without a trace.
	repairsExpired bool
	// lowered says that an operator has lowered some order's version.
	lowered bool
	// inherited says that the output topic has events from before a take-over, as a relief leaves for its cure.
	inherited bool
	// shared says that another applier also writes to the output, or did before a reset.
	shared bool
	// late is where an applier began that did not get all of NAME.sequenced.
	late *lateStart
	// unread says that the destination was not read.
	unread bool
	// proxy says that NAME.sequenced stands in for the output.
	proxy bool
}

func (p *pass) step(format string, args ...any) {
	if p.Progress != nil {
		p.Progress(fmt.Sprintf(format, args...))
	}
}

func (p *pass) note(format string, args ...any) {
	p.report.Notes = append(p.report.Notes, fmt.Sprintf(format, args...))
}

// need records something that keeps the audit from being clean.
func (p *pass) need(format string, args ...any) {
	p.report.Needs = append(p.report.Needs, fmt.Sprintf(format, args...))
}

// hops returns the stages between the source and the output.
func (p *pass) hops() []kafka.Hop {
	name := p.Pipeline()
	hops := []kafka.Hop{{Topic: p.source.Topic, Group: p.source.Group(name)}}
	if p.source.InPlace == "" {
		hops = append(hops, kafka.Hop{Topic: topology.ByOrderTopic(name), Group: topology.SequenceGroup(name)})
		if p.applier.ID != "" {
			hops = append(hops, kafka.Hop{Topic: p.source.Released(name), Group: topology.ApplyGroup(name, p.applier.ID)})
		}
	}
	return hops
}

// gather looks at each place only after every place that feeds it. A record that moves meanwhile may then be
// seen twice, but never missed. The source comes last, so that it has whatever was seen elsewhere.
func (p *pass) gather(ctx context.Context) error {
	if err := p.chooseOutput(ctx); err != nil {
		return err
	}
	settled, err := p.settledQuarantine(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(p.readClasses(ctx), p.readConsumed(ctx), p.readLateStart()); err != nil {
		return err
	}
	for _, hop := range p.hops() {
		if err := p.readBacklog(ctx, hop); err != nil {
			return err
		}
		if err := p.readQueues(ctx, hop.Group); err != nil {
			return err
		}
	}
	if err := p.readOutput(ctx); err != nil {
		return err
	}
	// An operator may have added a type meanwhile.
	if err := p.readClasses(ctx); err != nil {
		return err
	}
	if err := p.readQuarantine(ctx, settled); err != nil {
		return err
	}
	if err := p.readSources(ctx); err != nil {
		return err
	}
	return p.readReleased(ctx)
}

// readReleased takes NAME.sequenced as a witness for the records that the source has lost, and for those that came
// before a late applier.
func (p *pass) readReleased(ctx context.Context) error {
	topic := p.source.Released(p.Pipeline())
	if p.source.InPlace != "" || topic == p.applier.Topic || !p.sourceCut && !p.inherited && p.late == nil {
		return nil
	}
	spans, err := p.spans(ctx, topic)
	if err != nil {
		return err
	}
	err = p.read(ctx, topic, spans, func(r *codecs.Record) {
		if p.late.missed(r.Partition, r.Offset) {
			p.saw(r, beforeStart)
		}
		p.saw(r, released)
	})
	if err != nil || p.late == nil {
		return err
	}
	starts, err := p.cluster.Starts(ctx, topic)
	p.late.compare(starts[topic])
	return err
}

// spans returns what a topic holds now, and nothing for one that its stage has yet to create.
func (p *pass) spans(ctx context.Context, topic string) (map[int32]kafka.Span, error) {
	found, err := p.cluster.Find(ctx, topic)
	if len(found) == 0 {
		return nil, err
	}
	return p.cluster.Spans(ctx, topic)
}

// read lends visit each record, bytes included, for the time of the call.
func (p *pass) read(ctx context.Context, topic string, spans map[int32]kafka.Span, visit func(*codecs.Record)) error {
	p.step("reading %s", topic)
	var record codecs.Record
	return p.cluster.LendChunks(ctx, topic, spans, func(_ int32, records []*kgo.Record, _ int64) error {
		for _, r := range records {
			record = formats.FromKafka(r)
			visit(&record)
		}
		return p.byOrigin.err
	})
}

// readBacklog notes what a stage has yet to commit of its input.
func (p *pass) readBacklog(ctx context.Context, hop kafka.Hop) error {
	if hop.Topic == p.source.Topic {
		return nil // the source is read last
	}
	spans, err := p.spans(ctx, hop.Topic)
	if len(spans) == 0 || err != nil {
		return err
	}
	committed, err := p.cluster.CommittedIn(ctx, hop.Group, &kafka.Topic{Name: hop.Topic, Partitions: int32(len(spans))})
	if err != nil {
		return err
	}
	for partition, span := range spans {
		spans[partition] = span.Since(committed[partition])
	}
	return p.read(ctx, hop.Topic, spans, func(r *codecs.Record) {
		if hop.Topic == topology.ByOrderTopic(p.Pipeline()) || !p.late.missed(r.Partition, r.Offset) {
			p.saw(r, inFlight)
		}
	})
}

func deleted(spans map[int32]kafka.Span) (offsets int64) {
	for _, span := range spans {
		offsets += span.From
	}
	return offsets
}

// saw notes a record of the source, or of one of the pipeline's streams, in some place.
func (p *pass) saw(r *codecs.Record, place kind) {
	if f := p.describe(r, place); f.origin != nowhere {
		p.byOrigin.add(f)
	}
}

// describe reads a record of the source by the schema, and any other by its headers.
func (p *pass) describe(r *codecs.Record, k kind) fact {
	var e codecs.Event
	from := p.originOf(r.Topic, &r.Position)
	if from == nowhere {
		if !e.Read(r) {
			return p.factOf(&codecs.Event{Order: r.Key}, nowhere, k)
		}
		from, millis := p.originIn(e.Origin)
		f := p.factOf(&e, from, k)
		f.class, f.millis, f.filtered = p.classOf(r, millis), millis, p.filtered(&e, millis)
		return f
	}
	refusal := p.parser.Parse(r, &e)
	if refusal != nil && refusal.Transient {
		p.byOrigin.err = refusal.Err()
	}
	f := p.factOf(&e, from, k)
	f.millis = r.Timestamp.UnixMilli()
	f.unusable, f.tombstone = refusal != nil, refusal != nil && refusal.Reason == reasons.Tombstone && p.parser.Tombstones == "skip"
	f.class, f.filtered = p.classOf(r, f.millis), p.filtered(&e, f.millis)
	f.identified = f.identified && !f.unusable
	f.erased = p.erased.Source(r, e.Tenant, e.Order)
	return f
}

func (p *pass) factOf(e *codecs.Event, from origin, k kind) fact {
	f := fact{origin: from, kind: k, order: p.names.hash(e.Order, e.Tenant), era: e.Era, erased: p.erased.Has(e.Tenant, e.Order)}
	if k != inOutput || p.table == nil {
		f.stored = p.hashStored(e)
	}
	versioned := p.parser.Versions != order.Arrival
	if p.parser.Versions == order.Increasing {
		f.version = increasingOf(e.Version)
	} else if versioned {
		f.version = versionOf(e.Version)
	}
	f.identified = versioned || e.ID != nil
	if f.identified {
		content := e.ID
		if content == nil {
			content = e.Payload
		}
		if versioned {
			f.identity = xxh3.Hash(e.Version) // in full, since f.version may be cut short
		}
		f.identity = xxh3.HashSeed(content, f.identity^p.names.seed) | 1
		if e.ID != nil {
			f.content = uint32(xxh3.HashSeed(e.Payload, p.names.seed)) | 1
		}
	}
	return f
}
