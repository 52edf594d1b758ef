package pipeline

import (
	"bytes"
	"encoding/json"
	"fmt"

	fastjson "github.com/goccy/go-json"

	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// Each makes a handler of a function that gets the record's value, decoded from [Context.ValueJSON], and keeps no
// state. A null value is passed over, and one that does not decode is quarantined.
func Each[In any](handle func(c *Context, in In) error) Handler {
	return func(c *Context) error {
		if c.Record().Value == nil {
			return nil
		}
		var in In
		if err := decodeEvent(c, &in); err != nil {
			return err
		}
		return handle(c, in)
	}
}

func decodeEvent[In any](c *Context, in *In) error {
	text, err := c.ValueJSON()
	if err != nil {
		return err
	}
	if err := decodeJSON(text, in); err != nil {
		return fault.Permanent(lane.ReasonUndecodable, err)
	}
	return nil
}

// Typed is [Each] for a function that also gets the key's state, which is zero at first. What it changes in the state
// is stored, as JSON.
func Typed[In, State any](handle func(c *Context, in In, state *State) error) Handler {
	return Each(func(c *Context, in In) error {
		return withState(c, func(state *State) error { return handle(c, in, state) })
	})
}

// WithState makes a handler of a function that gets only the key's state, as [Typed] has it. It suits a timer.
func WithState[State any](handle func(c *Context, state *State) error) Handler {
	return func(c *Context) error {
		return withState(c, func(state *State) error { return handle(c, state) })
	}
}

func withState[State any](c *Context, handle func(state *State) error) error {
	var state State
	row := c.Row()
	if row != nil {
		if err := decodeJSON(row, &state); err != nil {
			return fault.Permanent(lane.ReasonUndecodable, fmt.Errorf("table row: %w", err))
		}
	}
	if err := handle(&state); err != nil {
		return err
	}
	changed := mustEncode(c, state)
	// A handler that has deleted or replaced the row itself has the last word.
	if !bytes.Equal(changed, row) && !c.task.Effects.Wrote(c.OrderingKey()) {
		c.SetRow(changed)
	}
	return nil
}

// SendJSON is [Context.Send] for a value that it encodes, under the record's own key and headers.
func SendJSON[T any](c *Context, topic string, value T) {
	c.Send(topic, c.Record().Key, mustEncode(c, value), withoutValueSchema(c.Record().Headers))
}

// decodeJSON is json.Unmarshal at several times the speed. Decoding is most of a typed handler's work.
func decodeJSON[T any](data []byte, into *T) error { return fastjson.Unmarshal(data, into) }

func mustEncode[T any](c *Context, value T) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		c.Fail(fault.Permanent(lane.ReasonUnencodable, err))
	}
	return encoded
}
