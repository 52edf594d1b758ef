package pipeline

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/pipeline/fault"
)

var _ goka.Context = (*Context)(nil)

// Topic returns the record's topic.
func (c *Context) Topic() goka.Stream { return goka.Stream(c.record.Topic) }

// Key returns the record's Kafka key.
func (c *Context) Key() string { return string(c.record.Key) }

// Partition returns the record's partition.
func (c *Context) Partition() int32 { return c.record.Partition }

// Offset returns the record's offset.
func (c *Context) Offset() int64 { return c.record.Offset }

// Timestamp returns the record's timestamp.
func (c *Context) Timestamp() time.Time { return c.record.Timestamp }

// Group returns the stage's group.
func (c *Context) Group() goka.Group { return goka.Group(c.lane.group) }

// Headers returns the last value of each header. [Context.Record] has them all, in order.
func (c *Context) Headers() goka.Headers {
	headers := goka.Headers{}
	for _, h := range c.record.Headers {
		headers[h.Key] = bytes.Clone(h.Value)
	}
	return headers
}

// Value returns the ordering key's row, decoded by the codec of goka.Persist, or nil.
func (c *Context) Value() any { return c.decode(c.tableCodec(), c.Row()) }

// SetValue replaces the ordering key's row.
func (c *Context) SetValue(value any, options ...goka.ContextOption) {
	c.refuseRowHeaders(options)
	if value == nil {
		c.Fail(fault.Permanent(ReasonUnencodable, errors.New("cannot set nil as a value; use Delete")))
	}
	c.SetRow(c.encode(c.tableCodec(), value))
}

// Delete removes the ordering key's row.
func (c *Context) Delete(options ...goka.ContextOption) {
	c.refuseRowHeaders(options)
	c.SetRow(nil)
}

func (c *Context) refuseRowHeaders(options []goka.ContextOption) {
	if len(gokabridge.EmitHeaders(options)) > 0 {
		c.Fail(fault.Fatal(errors.New("goka.WithCtxEmitHeaders is not supported on SetValue and Delete, since a commit keeps only a row's last value")))
	}
}

func (c *Context) tableCodec() goka.Codec {
	codec := c.lane.outputs[tableOutput].codec
	if codec == nil {
		c.Fail(fault.Fatal(fmt.Errorf("graph %s has no table; add goka.Persist", c.lane.group)))
	}
	return codec
}

// Emit encodes a value with its output's codec, and sends it.
func (c *Context) Emit(topic goka.Stream, key string, value any, options ...goka.ContextOption) {
	codec := c.lane.outputs[c.output(string(topic))].codec
	c.Send(string(topic), []byte(key), c.encode(codec, value), gokabridge.EmitHeaders(options))
}

// Loopback sends a value to the graph's goka.Loop.
func (c *Context) Loopback(key string, value any, options ...goka.ContextOption) {
	loop := c.lane.graph.LoopStream()
	if loop == nil {
		c.Fail(fault.Fatal(fmt.Errorf("graph %s has no goka.Loop", c.lane.group)))
	}
	c.Emit(goka.Stream(loop.Topic()), key, value, options...)
}

// Join returns the row under the record's Kafka key in a table of goka.Join, or nil.
func (c *Context) Join(table goka.Table) any {
	if c.lane.host != nil {
		return c.lane.host.Join(table)
	}
	return c.foreignValue(c.foreign(table, true), c.lane.number, c.record.Key)
}

// Lookup returns any row of a table of goka.Lookup, or nil.
func (c *Context) Lookup(table goka.Table, key string) any {
	if c.lane.host != nil {
		return c.lane.host.Lookup(table, key)
	}
	f := c.foreign(table, false)
	return c.foreignValue(f, c.lane.placement.Partition([]byte(key), f.Topic.Partitions), []byte(key))
}

func (c *Context) foreign(table goka.Table, join bool) *foreignTable {
	f := c.lane.foreign[string(table)]
	if f == nil || !join && !f.whole {
		c.Fail(fault.Fatal(fmt.Errorf("graph %s has no goka.Join or goka.Lookup that allows this read of %s", c.lane.group, table)))
	}
	return f
}

func (c *Context) foreignValue(f *foreignTable, partition int32, key []byte) any {
	row, err := f.Table(partition).Get(key)
	c.mustRead(err)
	return c.decode(f.codec, row)
}

func (c *Context) decode(codec goka.Codec, data []byte) any {
	if data == nil {
		return nil
	}
	value, err := codec.Decode(bytes.Clone(data))
	if err != nil {
		c.Fail(fault.Permanent(ReasonUndecodable, fmt.Errorf("table row: %w", err)))
	}
	return value
}

func (c *Context) encode(codec goka.Codec, value any) []byte {
	if value == nil {
		return nil
	}
	data, err := codec.Encode(value)
	if err != nil {
		c.Fail(fault.Permanent(ReasonUnencodable, err))
	}
	return data
}

// Placed reports whether the stage would place a key in the record's partition.
func (c *Context) Placed(key []byte) bool {
	return c.lane.placement.Partition(key, c.lane.rows.Topic.Partitions) == c.lane.number
}
