// Package apply delivers a pipeline's released events: to a Kafka topic in transactions, or to a sink.
// Effects outside Kafka are at least once and made idempotent.
package apply

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/selectors"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/stages/sequencer"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
)

// The values of --output-key.
const (
	KeyOrder       = "order"
	KeyTenantOrder = "tenant-order"
)

// target is where an applier's events go: Topic, or else Sink.
type target struct {
	Topic, OutputKey string

	Sink  sink.Sink
	Batch int
	// Versions is the pipeline's version mode, which decides how a sink's events are ranked and keyed.
	Versions order.Mode
	// Keys is the scope of a sink's idempotency keys.
	Keys string
	// Journal is true if the applier lists its deliveries in a topic.
	Journal bool

	// inLane keeps a source partition's events in one partition of Topic, and so a tenant's in sequence.
	inLane  bool
	tracker *tracker
	replays *replayer
	content content
	// filled names the columns that a sink writes in the user's own table.
	filled []string
}

// sequencedGraph returns the applier that reads the released events from input.
func sequencedGraph(name, id, input string, to target, admission *admitter) *goka.GroupGraph {
	return to.graph(name, id, admission.before(pipeline.Stream{Topic: input, OrderBy: orderkey.Of, Forward: to.forward(admission), Handle: func(c *pipeline.Context) error {
		var e codecs.Event
		if !e.Read(c.Record()) || e.Version == nil {
			c.Quarantine("foreign_record", "the sequence stage did not write this record; produce to the source instead")
		} else if _, superseded := admission.superseding(c); superseded {
			c.Count(sequencer.CountCoalesced)
		} else if !to.content.leavesOut(c, &e) {
			to.send(c, &e, c.Record().Headers)
		}
		return nil
	}}))
}

// forward says which records the handler of sequencedGraph copies as they are. It must follow any change to that.
func (t *target) forward(admission *admitter) pipeline.Forward {
	if t.Topic == "" || t.OutputKey == KeyTenantOrder || len(t.content.types) > 0 {
		return pipeline.Forward{}
	}
	return pipeline.Forward{Topic: t.Topic, Match: func(r *codecs.Record) bool {
		var e codecs.Event
		return e.Read(r) && e.Version != nil && !admission.byType()
	}}
}

// releaseRoom is more than the key and the headers that a release adds to a source record.
const releaseRoom = 16 * selectors.MaxField

// inPlaceGraph returns the applier that reads the source itself, and sequences each order before its target.
// With tenantWide set, a tenant's events go one at a time.
func inPlaceGraph(name, id string, s sequencer.Sequencer, to target, admission *admitter, tenantWide bool) *goka.GroupGraph {
	s.OneByOne, s.Coalesce, to.inLane = to.Topic == "", admission.superseding, tenantWide
	s.NeedsOwnTask = func(c *pipeline.Context, r *codecs.Record) bool {
		return admission.byType() || formats.Size(r.Key, r.Value, r.Headers)+releaseRoom > c.Limit(to.Topic)
	}
	s.Release = func(c *pipeline.Context, e codecs.Event) {
		if to.content.leavesOut(c, &e) {
			return
		}
		if to.Topic == "" {
			to.send(c, &e, e.AppendHeaders(nil))
			return
		}
		var scratch [8]codecs.Header // a topic's records are copied at once, so this stays off the heap
		to.sendToTopic(c, &e, e.AppendHeaders(scratch[:0]))
	}
	input := admission.before(s.Stream(s.Source.Topic()))
	if tenantWide {
		input.Scope = orderkey.TenantScope
	}
	return to.graph(name, id, input, goka.Persist(new(codec.Bytes)))
}

// noTopicsGraph returns the applier that has no state: it delivers each order's events in source order.
func noTopicsGraph(name, id string, source *ingest.Source, to target, tenantWide bool) *goka.GroupGraph {
	input := pipeline.Stream{Topic: source.Topic(), OrderBy: (&blockage{source: source, at: map[int32]int64{}}).orderOf, Select: source.Select, Stateless: true, Handle: func(c *pipeline.Context) error {
		var e codecs.Event
		if !source.Read(c, &e) || to.content.leavesOut(c, &e) {
			return nil
		}
		if to.Versions != order.Dense {
			e.Tie = c.Offset() + 1
		}
		if e.Version == nil {
			e.Version = strconv.AppendInt(nil, e.Tie, 10)
		}
		to.send(c, &e, e.AppendHeaders(nil))
		return nil
	}}
	if tenantWide {
		input.Scope = orderkey.TenantScope
	}
	return to.graph(name, id, input)
}

func (t *target) graph(name, id string, input pipeline.Stream, edges ...goka.Edge) *goka.GroupGraph {
	if t.Topic != "" {
		edges = append(edges, goka.Output(goka.Stream(t.Topic), new(codec.Bytes)))
	} else {
		t.Keys = cmp.Or(t.Keys, name)
		input.Batch, input.Deliver = t.Batch, t.write
	}
	if t.tracker != nil {
		input.Tracker = t.tracker
	}
	if t.replays != nil {
		t.replays.to, input.Feed = t, t.replays.run
	}
	if t.Journal {
		edges = append(edges, pipeline.Internal(goka.Stream(topology.JournalTopic(topology.ApplyGroup(name, id))), new(codec.Bytes)))
	}
	return goka.DefineGroup(goka.Group(topology.ApplyGroup(name, id)), append(edges, input.Edge())...)
}

func (t *target) send(c *pipeline.Context, e *codecs.Event, headers []codecs.Header) {
	if t.Topic != "" {
		t.sendToTopic(c, e, headers)
		return
	}
	delivered := codecs.Record{Position: codecs.Position{Partition: c.Partition()}, Key: e.Order, Value: e.Payload, Headers: headers}
	c.Deliver(delivered)
	if t.Journal {
		t.tracker.journal.Add(c, &delivered)
	}
}

func (t *target) sendToTopic(c *pipeline.Context, e *codecs.Event, headers []codecs.Header) {
	key := e.Order
	if t.OutputKey == KeyTenantOrder {
		key = orderkey.Text(e.Tenant, e.Order)
	}
	if t.inLane {
		c.SendInLane(t.Topic, key, e.Payload, headers)
	} else {
		c.Send(t.Topic, key, e.Payload, headers)
	}
}

func (t *target) write(ctx context.Context, records []codecs.Record) error {
	batch, err := t.events(records)
	if err != nil {
		return err
	} else if t.tracker != nil && t.tracker.database != nil {
		return t.tracker.write(ctx, batch, records)
	}
	return t.Sink.Write(ctx, batch)
}

// events returns delivered records as a sink takes them.
func (t *target) events(records []codecs.Record) ([]sink.Event, error) {
	batch := make([]sink.Event, len(records))
	for i := range records {
		var e codecs.Event
		e.Read(&records[i])
		origin, err := formats.ParseOrigin(e.Origin)
		if err != nil {
			return nil, fault.Permanent("foreign_record", errors.New(err.Error())) // not a stored format, so no reason to stop
		}
		place, _, _ := bytes.Cut(e.Origin, []byte{'@'})
		batch[i] = sink.Event{
			Tenant: string(e.Tenant), Order: string(e.Order), Version: string(e.Version),
			Rank: e.Rank(t.Versions), Tie: e.Tie, Key: e.IdempotencyKey(t.Keys, t.Versions == order.Arrival),
			Identified: e.ID != nil, Origin: string(place), Time: origin.Timestamp, Payload: e.Payload,
		}
		if replay := codecs.Redelivery(&records[i]); replay != nil {
			batch[i].Key, batch[i].Replayed = batch[i].Key+"."+string(replay), true
		}
		if err := t.content.fill(&batch[i], &e); err != nil {
			return nil, err
		}
		for _, h := range e.Headers {
			batch[i].Headers = append(batch[i].Headers, sink.Header(h))
		}
	}
	return batch, nil
}
