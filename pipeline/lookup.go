package pipeline

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
)

// Table is a compacted topic that handlers read by key. A handler sees every row that was committed before its record,
// or together with it, and may see later ones.
type Table[T any] struct {
	Topic string
	// Codec decodes a row to a T.
	Codec goka.Codec
}

// JSONTable returns a table whose rows are JSON.
func JSONTable[T any](topic string) Table[T] { return Table[T]{topic, jsonCodec[T]{}} }

// Lookup returns the edge that lets [Table.Get] read any key. Every instance keeps a copy of the whole table.
func (t Table[T]) Lookup() goka.Edge { return goka.Lookup(goka.Table(t.Topic), t.Codec) }

// Join returns the edge that lets [Table.Get] read the record's own key. The table must be partitioned as the inputs
// are, and an instance copies only its partitions.
func (t Table[T]) Join() goka.Edge { return goka.Join(goka.Table(t.Topic), t.Codec) }

// Get returns a key's row, and whether there is one.
func (t Table[T]) Get(c *Context, key string) (row T, found bool) {
	var value any
	if layout := &c.shape().layout; slices.Contains(layout.Lookups, t.Topic) || !slices.Contains(layout.Joins, t.Topic) {
		value = c.Lookup(goka.Table(t.Topic), key)
	} else if key == c.Key() || key == string(c.OrderingKey()) {
		value = c.Join(goka.Table(t.Topic))
	} else {
		c.Fail(fault.Fatal(fmt.Errorf("graph %s joins %s, and so can read only the record's own key there; give it the table's Lookup edge", c.shape().group, t.Topic)))
	}
	row, found = value.(T)
	if !found && value != nil {
		c.Fail(fault.Fatal(fmt.Errorf("the codec of table %s gives a %T, not a %T", t.Topic, value, row)))
	}
	return row, found
}

// With returns a graph with more edges, such as those of a [Table].
func With(graph *goka.GroupGraph, edges ...goka.Edge) *goka.GroupGraph {
	return goka.DefineGroup(graph.Group(), append(graph.AllEdges(), edges...)...)
}

type jsonCodec[T any] struct{}

func (jsonCodec[T]) Encode(value any) ([]byte, error) { return json.Marshal(value) }

func (jsonCodec[T]) Decode(row []byte) (any, error) {
	var value T
	err := json.Unmarshal(formats.Unframe(row), &value)
	return value, err
}

// rowKeyer is the codec of a table whose keys have more than a Kafka key, which it takes from the handler's record.
type rowKeyer interface {
	RowKey(key []byte, r *formats.Record) []byte
}

// Join returns the record's row in a table of goka.Join, or nil: the one under its Kafka key, or else its ordering key.
func (c *Context) Join(table goka.Table) any {
	if c.session.host != nil {
		return c.session.host.Join(table)
	}
	topic, key := string(table), c.task.Record.Key
	row := c.foreignRow(topic, key, true)
	if row == nil && !bytes.Equal(key, c.OrderingKey()) {
		row = c.foreignRow(topic, c.OrderingKey(), true)
	}
	return c.decode(c.shape().foreignCodecs[topic], row)
}

// Lookup returns any row of a table of goka.Lookup, or nil.
func (c *Context) Lookup(table goka.Table, key string) any {
	if c.session.host != nil {
		return c.session.host.Lookup(table, key)
	}
	return c.decode(c.shape().foreignCodecs[string(table)], c.foreignRow(string(table), []byte(key), false))
}

func (c *Context) foreignRow(topic string, key []byte, join bool) []byte {
	s, shape := c.session, c.shape()
	codec, declared := shape.foreignCodecs[topic]
	if !declared || !join && !slices.Contains(shape.layout.Lookups, topic) {
		c.Fail(fault.Fatal(fmt.Errorf("graph %s has no goka.Join or goka.Lookup that allows this read of %s", shape.group, topic)))
	}
	if keyer, ok := codec.(rowKeyer); ok {
		key = keyer.RowKey(key, c.Record())
	}
	if s.lookup != nil {
		return s.lookup(topic, key)
	}
	table := s.stage.topics.Foreign[topic]
	if err := table.Await(s.shutdown.Admitting, &c.Record().Position); err != nil {
		c.Fail(err)
	}
	read := table.Find
	if !table.Whole {
		read = table.Rows.Table(c.task.Lane().Partition()).Get
	}
	row, err := read(key)
	c.task.Effects.MustRead(err)
	return row
}
