package codecs

import (
	"encoding/json"
	"fmt"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/pipeline/conn"
)

// Decoder reads Avro, Protobuf and JSON as JSON, each record by its writer's schema. Its methods Value and Key take a
// *Record. An error that fault.Permanent marks is the record's own, and any other is the registry's. A nil Decoder
// reads only JSON. It is safe for concurrent use.
type Decoder = payloads.Decoder

// NewDecoder returns the decoder for c.Registry, which is nil if that names no schemas. It does not ask the registry.
func NewDecoder(c conn.Config) (*Decoder, error) { return payloads.Open(c) }

// Using returns the schema with a decoder, through which its selectors reach into Avro and Protobuf. A stage sets it
// from its own flags.
func (s Schema) Using(decoder *Decoder) Schema {
	s.decoder = decoder
	return s
}

// Decoder returns what [Schema.Using] was given.
func (s Schema) Decoder() *Decoder { return s.decoder }

// JSONCodec returns a goka.Codec that decodes JSON, Avro or Protobuf to a *T by its json tags, and encodes JSON.
// goka shows a codec no headers, so a schema's id must be in the value's prefix.
func JSONCodec[T any](decoder *Decoder) goka.Codec { return jsonCodec[T]{decoder} }

type jsonCodec[T any] struct{ decoder *Decoder }

func (c jsonCodec[T]) Decode(data []byte) (any, error) {
	text, err := c.decoder.Value(&Record{Value: data})
	if err != nil {
		return nil, err
	}
	value := new(T)
	if err := json.Unmarshal(text, value); err != nil {
		return nil, fmt.Errorf("decode %T: %w", value, err)
	}
	return value, nil
}

func (jsonCodec[T]) Encode(value any) ([]byte, error) { return json.Marshal(value) }
