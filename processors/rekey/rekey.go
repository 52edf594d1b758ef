// Package rekey spreads a tenant-keyed stream over all partitions, by order id.
package rekey

import (
	"fmt"
	"sync"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
)

// buffers hold a record's origin and its joined header until it is sent.
type buffers struct{ origin, fields [256]byte }

var spareBuffers = sync.Pool{New: func() any { return new(buffers) }}

// graph returns the stage that reads the source and writes NAME.by-order. With zero partitions that has the source's.
func graph(name string, source *ingest.Source, partitions int32) *goka.GroupGraph {
	byOrder := topology.ByOrderTopic(name)
	rekey := func(c *pipeline.Context) error {
		b := spareBuffers.Get().(*buffers)
		defer spareBuffers.Put(b)
		e := codecs.Event{Origin: b.origin[:0]}
		if !source.Read(c, &e) {
			return nil
		}
		var scratch [8]codecs.Header
		headers := e.AppendJoinedHeaders(scratch[:0], b.fields[:])
		if size, limit := formats.Size(e.Order, e.Payload, headers)+codecs.JoinedSaving, c.Limit(byOrder); size > limit {
			source.Refuse(c, pipeline.ReasonTooLarge,
				fmt.Sprintf("uncompressed it has %d bytes, and the max.message.bytes of topic %s is %d", size, byOrder, limit))
			return nil
		}
		c.Send(byOrder, e.Order, e.Payload, headers)
		return nil
	}
	edges := []goka.Edge{pipeline.Spread(goka.Stream(byOrder), new(codec.Bytes), partitions)}
	for _, topic := range source.Topics() {
		edges = append(edges, pipeline.Stream{Topic: topic, Handle: rekey, Select: source.Select, Owner: source.Identify, Stateless: true}.Edge())
	}
	return goka.DefineGroup(goka.Group(topology.RekeyGroup(name)), edges...)
}
