package pipeline

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// Typed makes a handler of a function over JSON. It gets the record's value and the key's state, which is zero
// at first, and what it changes in the state is stored. A null value is passed over, and one that does not decode
// is quarantined.
func Typed[In, State any](handle func(c *Context, in In, state *State) error) Handler {
	return func(c *Context) error {
		if c.Record().Value == nil {
			return nil
		}
		var in In
		var state State
		if err := json.Unmarshal(formats.Unframe(c.Record().Value), &in); err != nil {
			return fault.Permanent(lane.ReasonUndecodable, err)
		}
		row := c.Row()
		if row != nil {
			if err := json.Unmarshal(row, &state); err != nil {
				return fault.Permanent(lane.ReasonUndecodable, fmt.Errorf("table row: %w", err))
			}
		}
		if err := handle(c, in, &state); err != nil {
			return err
		}
		changed, err := json.Marshal(state)
		if err != nil {
			return fault.Permanent(lane.ReasonUnencodable, err)
		}
		// A handler that has deleted or replaced the row itself has the last word.
		if !bytes.Equal(changed, row) && !c.task.Effects.Wrote(c.OrderingKey()) {
			c.SetRow(changed)
		}
		return nil
	}
}

// SendJSON is [Context.Send] for a value that it encodes, under the record's own key and headers.
func SendJSON[T any](c *Context, topic string, value T) {
	encoded, err := json.Marshal(value)
	if err != nil {
		c.Fail(fault.Permanent(lane.ReasonUnencodable, err))
	}
	c.Send(topic, c.Record().Key, encoded, c.Record().Headers)
}
