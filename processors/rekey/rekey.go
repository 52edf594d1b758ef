// Package rekey spreads a tenant-keyed stream over all partitions, by order id.
package rekey

import (
	"fmt"
	"sync"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/intake"
)

var scratches = sync.Pool{New: func() any { return new([256]byte) }}

// Graph returns the stage that reads the source and writes NAME.by-order.
func Graph(name string, source *intake.Source) *goka.GroupGraph {
	byOrder := topology.ByOrderTopic(name)
	rekey := func(c *pipeline.Context) error {
		var e codecs.Event
		if !source.Read(c, &e) {
			return nil
		}
		var scratch [8]codecs.Header
		fields := scratches.Get().(*[256]byte)
		defer scratches.Put(fields)
		headers := e.AppendJoinedHeaders(scratch[:0], fields[:])
		if size, limit := formats.Size(e.Order, e.Payload, headers)+codecs.JoinedSaving, c.Limit(byOrder); size > limit {
			source.Refuse(c, pipeline.ReasonTooLarge,
				fmt.Sprintf("uncompressed it has %d bytes, and the max.message.bytes of topic %s is %d", size, byOrder, limit))
			return nil
		}
		c.Send(byOrder, e.Order, e.Payload, headers)
		return nil
	}
	edges := []goka.Edge{pipeline.Internal(goka.Stream(byOrder), new(codec.Bytes))}
	for _, topic := range source.Topics() {
		edges = append(edges, pipeline.Stream{Topic: topic, Handle: rekey, Stateless: true}.Edge())
	}
	return goka.DefineGroup(goka.Group(topology.RekeyGroup(name)), edges...)
}
