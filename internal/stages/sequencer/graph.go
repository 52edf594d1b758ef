package sequencer

import (
	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sequence"
)

// releaseRoom is more than a release adds to a record of NAME.by-order, apart from a tenant in its key.
const releaseRoom = 1 << 10

// Graph returns the stage that reads NAME.by-order. It writes NAME.sequenced, the source's output topic, or both.
func Graph(name string, source *topology.Source, timeouts sequence.Timeouts, horizon *Horizon) *goka.GroupGraph {
	released, output := source.Released(name), source.Output
	s := &Sequencer{Rules: source.Schema.Rules(), Timeouts: timeouts, Horizon: horizon}
	if source.Several() {
		s.several = source
	}
	s.Release = func(c *pipeline.Context, e codecs.Event) {
		var scratch [8]codecs.Header
		headers := e.AppendHeaders(scratch[:0])
		c.Send(released, e.Order, e.Payload, headers)
		switch {
		case output == nil || output.Replaces:
		case output.Key == topology.KeyTenantOrder:
			c.Send(output.Topic, orderkey.Text(e.Tenant, e.Order), e.Payload, headers)
		default:
			c.Send(output.Topic, e.Order, e.Payload, headers)
		}
	}
	edges := []goka.Edge{s.Stream(topology.ByOrderTopic(name)).Edge(), goka.Persist(new(codec.Bytes))}
	if output == nil || !output.Replaces {
		edges = append(edges, pipeline.Internal(goka.Stream(released), new(codec.Bytes)))
	}
	if output != nil {
		edges = append(edges, goka.Output(goka.Stream(output.Topic), new(codec.Bytes)))
		s.NeedsOwnTask = func(c *pipeline.Context, r *formats.Record) bool {
			return formats.Size(r.Key, r.Value, r.Headers)+3*len(c.OrderingKey())+releaseRoom > c.Limit(output.Topic)
		}
	}
	return goka.DefineGroup(goka.Group(topology.SequenceGroup(name)), edges...)
}
