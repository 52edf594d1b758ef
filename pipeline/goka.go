package pipeline

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

var _ goka.Context = (*Context)(nil)

// Topic returns the record's topic.
func (c *Context) Topic() goka.Stream { return goka.Stream(c.shape().declared(c.task.Record.Topic)) }

// Key returns the record's Kafka key.
func (c *Context) Key() string { return string(c.task.Record.Key) }

// Partition returns the record's partition.
func (c *Context) Partition() int32 { return c.task.Record.Partition }

// Offset returns the record's offset.
func (c *Context) Offset() int64 { return c.task.Record.Offset }

// Timestamp returns the record's timestamp.
func (c *Context) Timestamp() time.Time { return c.task.Record.Timestamp }

// Group returns the stage's group.
func (c *Context) Group() goka.Group { return goka.Group(c.shape().group) }

// Headers returns the last value of each header. [Context.Record] has them all, in order.
func (c *Context) Headers() goka.Headers {
	headers := goka.Headers{}
	for _, h := range c.task.Record.Headers {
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
		c.Fail(fault.Permanent(lane.ReasonUnencodable, errors.New("cannot set nil as a value; use Delete")))
	}
	c.requirePlaced()
	c.SetRow(c.encode(c.tableCodec(), value))
}

// Delete removes the ordering key's row.
func (c *Context) Delete(options ...goka.ContextOption) {
	c.refuseRowHeaders(options)
	c.SetRow(nil)
}

// requirePlaced stops an application with a loop before a key gets two rows: one where its input came, and one where
// Loopback sends it.
func (c *Context) requirePlaced() {
	set := c.session.stage.topics // a Tester has none
	if set == nil || !set.HasCopy() || c.shape().layout.Goka.Loop == "" || !c.Fetched() || c.Placed(c.Record().Key) {
		return
	}
	c.Fail(fault.Fatal(fmt.Errorf("the producers of %s do not place keys by %s, as Loopback does, so this key would have two rows. Have the callback "+
		"pass the record on with Loopback, and keep the row there; or, for a new application that goka's emitters feed, start another group with Config.FNV",
		c.Record().Topic, set.Placement.Name)))
}

func (c *Context) refuseRowHeaders(options []goka.ContextOption) {
	if len(gokabridge.EmitHeaders(options)) > 0 {
		c.Fail(fault.Fatal(errors.New("goka.WithCtxEmitHeaders is not supported on SetValue and Delete, since a commit keeps only a row's last value")))
	}
}

func (c *Context) tableCodec() goka.Codec {
	codec := c.shape().codecs[lane.TableOutput]
	if codec == nil {
		c.Fail(fault.Fatal(fmt.Errorf("graph %s has no table; add goka.Persist", c.shape().group)))
	}
	return codec
}

// Emit encodes a value with its output's codec, and sends it.
func (c *Context) Emit(topic goka.Stream, key string, value any, options ...goka.ContextOption) {
	codec := c.shape().codecs[c.task.Output(string(topic))]
	c.emit(string(topic), key, c.encode(codec, value), options)
}

func (c *Context) emit(topic, key string, value []byte, options []goka.ContextOption) {
	if defaults := c.session.stage.options.Headers; len(defaults) > 0 {
		options = append([]goka.ContextOption{goka.WithCtxEmitHeaders(defaults)}, options...)
	}
	c.Send(topic, []byte(key), value, gokabridge.EmitHeaders(options))
}

// Loopback sends a value to the graph's goka.Loop.
func (c *Context) Loopback(key string, value any, options ...goka.ContextOption) {
	loop := c.shape().graph.LoopStream()
	if loop == nil {
		c.Fail(fault.Fatal(fmt.Errorf("graph %s has no goka.Loop", c.shape().group)))
	}
	data, err := loop.Codec().Encode(value) // unlike Emit, goka leaves nil to the codec
	if err != nil {
		c.Fail(fault.Permanent(lane.ReasonUnencodable, err))
	}
	c.emit(loop.Topic(), key, data, options)
}

func (c *Context) decode(codec goka.Codec, data []byte) any {
	if data == nil {
		return nil
	}
	value, err := codec.Decode(bytes.Clone(data))
	if err != nil {
		c.Fail(fault.Permanent(lane.ReasonUndecodable, fmt.Errorf("table row: %w", err)))
	}
	return value
}

func (c *Context) encode(codec goka.Codec, value any) []byte {
	if value == nil {
		return nil
	}
	data, err := codec.Encode(value)
	if err != nil {
		c.Fail(fault.Permanent(lane.ReasonUnencodable, err))
	}
	return data
}

func (c *Context) shape() *shape { return c.session.stage.shape }
