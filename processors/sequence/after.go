package sequence

import (
	"time"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
)

// After returns the graph of a processor of your own, in group NAME.ID. Its handler gets each released event
// once, each order's in sequence, and has one row per tenant and order. It may send to the output topics.
func After(name, id string, handle pipeline.Handler, outputs ...string) *goka.GroupGraph {
	return Processor{ID: id, Handle: handle, Outputs: outputs}.Graph(name)
}

// Processor is what [After] takes, and what a processor needs for time. Only ID and Handle are required.
type Processor struct {
	ID      string
	Handle  pipeline.Handler
	Outputs []string
	// Edges are more edges of the graph, such as that of a [pipeline.Aggregate].
	Edges []goka.Edge

	// Timer runs when a timer of [pipeline.Context.SetTimer] fires. Its record has the order's key and tenant.
	Timer pipeline.Handler
	// Time selects an event's time, as --order-field selects its order. The default is the source record's timestamp.
	Time string
	// Delay and Idle are those of [pipeline.Clock].
	Delay, Idle time.Duration
}

// Graph returns the processor's graph in the pipeline of that name.
func (p Processor) Graph(name string) *goka.GroupGraph {
	selected, err := selectTime(p.Time)
	clock := pipeline.Clock{Time: selected, Delay: p.Delay, Idle: p.Idle, Holder: topology.SequenceGroup(name), Describe: describe}
	input := pipeline.Stream{Topic: topology.SequencedTopic(name), OrderBy: orderkey.Of, Handle: p.Handle, Timer: p.Timer, Clock: clock}.Edge()
	if err != nil {
		gokabridge.WithNote(input, err) // the stage refuses the graph with it
	}
	edges := append([]goka.Edge{input, goka.Persist(new(codec.Bytes))}, p.Edges...)
	for _, topic := range p.Outputs {
		edges = append(edges, goka.Output(goka.Stream(topic), new(codec.Bytes)))
	}
	return goka.DefineGroup(goka.Group(name+"."+p.ID), edges...)
}

func describe(key []byte, r *codecs.Record) {
	order, tenant, _ := orderkey.Split(key)
	r.Key, r.Headers = order, []codecs.Header{{Key: codecs.HeaderTenant, Value: tenant}}
}

// Event returns a record as NAME.sequenced has it, for a [pipeline.Tester]. A zero time is the tester's.
func Event(tenant, order string, at time.Time, value string) codecs.Record {
	r := codecs.Record{Position: codecs.Position{Timestamp: at}, Value: []byte(value)}
	describe(orderkey.Append(nil, []byte(order), []byte(tenant)), &r)
	return r
}
