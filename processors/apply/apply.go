// Package apply delivers a pipeline's released events: to a Kafka topic in transactions, or to a sink.
// Effects outside Kafka are at least once and made idempotent.
package apply

import (
	"bytes"
	"context"
	"errors"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
)

// The values of --output-key.
const (
	KeyOrder       = "order"
	KeyTenantOrder = "tenant-order"
)

// Target is where an applier's events go: Topic, or else Sink.
type Target struct {
	Topic, OutputKey string

	Sink  sink.Sink
	Batch int
	// Versions is the pipeline's version mode, which decides how a sink's events are ranked and keyed.
	Versions order.Mode
}

// Graph returns the applier that reads NAME.sequenced.
func Graph(name, id string, to Target) *goka.GroupGraph {
	return to.graph(name, id, pipeline.Stream{Topic: catalog.SequencedTopic(name), OrderBy: codecs.OrderOf, Handle: func(c *pipeline.Context) error {
		var e codecs.Event
		if !e.Read(c.Record()) || e.Version == nil {
			c.Quarantine("foreign_record", "the sequence stage did not write this record; produce to the source instead")
			return nil
		}
		to.send(c, &e, c.Record().Headers)
		return nil
	}})
}

// InPlaceGraph returns the applier that reads the source itself, and sequences each order before its target.
func InPlaceGraph(name, id string, s sequence.Sequencer, to Target) *goka.GroupGraph {
	s.OneByOne = true
	s.Release = func(c *pipeline.Context, e codecs.Event) { to.send(c, &e, e.AppendHeaders(nil)) }
	return to.graph(name, id, s.Stream(s.Source.Topic()), goka.Persist(new(codec.Bytes)))
}

func (t *Target) graph(name, id string, input pipeline.Stream, edges ...goka.Edge) *goka.GroupGraph {
	if t.Topic != "" {
		edges = append(edges, goka.Output(goka.Stream(t.Topic), new(codec.Bytes)))
	} else {
		input.Batch = t.Batch
		input.Deliver = func(ctx context.Context, records []codecs.Record) error { return t.write(ctx, name, records) }
	}
	return goka.DefineGroup(goka.Group(catalog.ApplyGroup(name, id)), append(edges, input.Edge())...)
}

func (t *Target) send(c *pipeline.Context, e *codecs.Event, headers []codecs.Header) {
	switch {
	case t.Topic == "":
		c.Deliver(codecs.Record{Key: e.Order, Value: e.Payload, Headers: headers})
	case t.OutputKey == KeyTenantOrder:
		c.Send(t.Topic, TenantOrderKey(e.Tenant, e.Order), e.Payload, headers)
	default:
		c.Send(t.Topic, e.Order, e.Payload, headers)
	}
}

// TenantOrderKey returns TENANT/ORDER, with % and / in the tenant written as %25 and %2F.
func TenantOrderKey(tenant, order []byte) []byte {
	key := bytes.ReplaceAll(bytes.ReplaceAll(tenant, []byte("%"), []byte("%25")), []byte("/"), []byte("%2F"))
	return append(append(key, '/'), order...)
}

func (t *Target) write(ctx context.Context, name string, records []codecs.Record) error {
	batch := make([]sink.Event, len(records))
	for i := range records {
		var e codecs.Event
		e.Read(&records[i])
		origin, err := codecs.ParseOrigin(e.Origin)
		if err != nil {
			return fault.Permanent("foreign_record", errors.New(err.Error())) // not a stored format, so no reason to stop
		}
		place, _, _ := bytes.Cut(e.Origin, []byte{'@'})
		batch[i] = sink.Event{
			Tenant: string(e.Tenant), Order: string(e.Order), Version: string(e.Version),
			Rank: t.Versions.Rank(e.Version), Tie: e.Tie, Key: e.IdempotencyKey(name, t.Versions == order.Arrival),
			Origin: string(place), Time: origin.Timestamp, Payload: e.Payload,
		}
		for _, h := range e.Headers {
			batch[i].Headers = append(batch[i].Headers, sink.Header(h))
		}
	}
	return t.Sink.Write(ctx, batch)
}
