package gokabridge

import (
	"fmt"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/formats"
)

// Row returns the bytes of a context's row, or nil.
func Row(c goka.Context, codec goka.Codec) ([]byte, error) {
	value := c.Value()
	if value == nil {
		return nil, nil
	}
	return codec.Encode(value)
}

// Effects collects writes of bytes for a context. goka takes only values that it encodes itself, so each is decoded first.
type Effects struct {
	Context goka.Context
	steps   []func()
}

// SetRow adds a write of the context's row. A nil row deletes it.
func (e *Effects) SetRow(codec goka.Codec, row []byte) error {
	if row == nil {
		e.steps = append(e.steps, func() { e.Context.Delete() })
		return nil
	}
	value, err := codec.Decode(row)
	if err != nil {
		return fmt.Errorf("the table's codec refuses the row: %w", err)
	}
	e.steps = append(e.steps, func() { e.Context.SetValue(value) })
	return nil
}

// Send adds a record for an output, or for the graph's loop.
func (e *Effects) Send(topic string, loop bool, codec goka.Codec, r formats.Record) (err error) {
	var value any
	if r.Value != nil {
		if value, err = codec.Decode(r.Value); err != nil {
			return fmt.Errorf("the codec of topic %s refuses the value: %w", topic, err)
		}
	}
	headers := goka.WithCtxEmitHeaders(formats.HeaderMap(r.Headers))
	e.steps = append(e.steps, func() {
		if loop {
			e.Context.Loopback(string(r.Key), value, headers)
		} else {
			e.Context.Emit(goka.Stream(topic), string(r.Key), value, headers)
		}
	})
	return nil
}

// Apply carries out what was added, in order.
func (e *Effects) Apply() {
	for _, step := range e.steps {
		step()
	}
}
