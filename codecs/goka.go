package codecs

import (
	"bytes"
	"fmt"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/state/order"
)

// EventCodec returns a goka.Codec for the events of a schema, on the source or on NAME.sequenced. It decodes a
// payload to an *Event with the selected fields, and encodes an *Event as its Payload.
//
// goka shows a codec only the value, so the event has no origin or headers, and a schema that selects @key or
// @header is refused. [Event.Read] gives all of an event from a whole record.
func EventCodec(schema Schema) (goka.Codec, error) {
	parser, err := schema.Parser()
	if err != nil {
		return nil, err
	}
	if f, found := parser.fields.OutsideValue(); found {
		return nil, fmt.Errorf("%s is %q, but a goka codec sees only the value of a record", f.Flag, f.Selector)
	}
	return eventCodec{parser}, nil
}

type eventCodec struct{ parser *Parser }

func (c eventCodec) Decode(data []byte) (any, error) {
	e := new(Event)
	if refusal := c.parser.Parse(&Record{Value: bytes.Clone(data)}, e); refusal != nil {
		return nil, fmt.Errorf("%s: %w", refusal.Reason, refusal.Err())
	}
	e.Origin = nil
	return e, nil
}

func (eventCodec) Encode(value any) ([]byte, error) {
	e, ok := value.(*Event)
	if !ok || e == nil || e.Payload == nil {
		return nil, fmt.Errorf("the event codec needs a *codecs.Event with a Payload, and got a %T", value)
	}
	return e.Payload, nil
}

// StateCodec is a goka.Codec for an order's row in the sequencer's table, as an *order.State.
// The row's key is that of [AppendOrderKey].
type StateCodec struct{}

var _ goka.Codec = StateCodec{}

// Decode returns an *order.State.
func (StateCodec) Decode(row []byte) (any, error) {
	state := new(order.State)
	if err := state.Decode(bytes.Clone(row)); err != nil {
		return nil, err
	}
	return state, nil
}

// Encode takes an *order.State.
func (StateCodec) Encode(value any) ([]byte, error) {
	state, ok := value.(*order.State)
	if !ok || state == nil {
		return nil, fmt.Errorf("the state codec needs an *order.State that is not nil, and got a %T", value)
	}
	return state.Append(nil), nil
}
