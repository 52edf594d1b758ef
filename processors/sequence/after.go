package sequence

import (
	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
)

// After returns the graph of a processor of your own, in group NAME.ID. Its handler gets each released event
// once, each order's in sequence, and has one row per tenant and order. It may send to the output topics.
func After(name, id string, handle pipeline.Handler, outputs ...string) *goka.GroupGraph {
	edges := []goka.Edge{
		pipeline.Stream{Topic: topology.SequencedTopic(name), OrderBy: orderkey.Of, Handle: handle}.Edge(),
		goka.Persist(new(codec.Bytes)),
	}
	for _, topic := range outputs {
		edges = append(edges, goka.Output(goka.Stream(topic), new(codec.Bytes)))
	}
	return goka.DefineGroup(goka.Group(name+"."+id), edges...)
}
