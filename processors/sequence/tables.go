package sequence

import (
	"github.com/lovoo/goka"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/order"
)

// Table is a table with one row per tenant and order. Give one of its edges to [pipeline.With].
type Table[T any] struct{ rows pipeline.Table[T] }

// Orders returns the sequencer's table. An order's row is at least as new as the event that the handler has.
func Orders(name string) Table[*order.State] {
	return Table[*order.State]{pipeline.Table[*order.State]{Topic: catalog.TableTopic(topology.SequenceGroup(name)), Codec: codecs.StateCodec{}}}
}

// Rows returns the table of the processor that [After] and pipeline.Typed made in group NAME.ID. That processor runs
// at its own pace, so it may not have come to the handler's event.
func Rows[T any](name, id string) Table[T] {
	return Table[T]{pipeline.JSONTable[T](catalog.TableTopic(name + "." + id))}
}

// Topic returns the table's topic.
func (t Table[T]) Topic() string { return t.rows.Topic }

// Join returns the edge that lets Get read the event's own order. An instance copies only its partitions.
func (t Table[T]) Join() goka.Edge { return t.rows.Join() }

// Lookup returns the edge that lets Get read any order. Every instance keeps a copy of the whole table.
func (t Table[T]) Lookup() goka.Edge { return t.rows.Lookup() }

// Get returns an order's row, and whether there is one.
func (t Table[T]) Get(c *pipeline.Context, tenant, order string) (row T, found bool) {
	return t.rows.Get(c, Key(tenant, order))
}

// Key returns the key of an order's row.
func Key(tenant, order string) string {
	return string(orderkey.Append(nil, []byte(order), []byte(tenant)))
}

// OrderOf returns the order that a handler of [After] runs for.
func OrderOf(c *pipeline.Context) (tenant, order string) {
	id, of, _ := orderkey.Split(c.OrderingKey())
	return string(of), string(id)
}
