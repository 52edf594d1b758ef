// Package payloads reads a record's key and value as JSON, whether they are JSON, Avro or Protobuf. Each is read by
// its writer's schema, which comes from a registry or a file.
//
// An error that [fault.Permanent] marks is the record's own. Any other means that the registry gave no answer. It
// says nothing about the record, and has the mark of [fault.RetryAfter].
package payloads

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/go-faster/jx"
	"github.com/google/uuid"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
)

// The reason codes of permanent errors. They are stored, and must not change.
const (
	// ReasonNoRegistry is for a record that names its schema, when there is nowhere to look that up.
	ReasonNoRegistry = "schema_registry_missing"
	// ReasonUnknown is for a schema id that the registry does not have.
	ReasonUnknown = "schema_unknown"
	// ReasonInvalid is for a schema that does not compile.
	ReasonInvalid = "schema_invalid"
	// ReasonUndecodable is for bytes that do not fit their schema.
	ReasonUndecodable = "undecodable"
)

// Part is a record's value or its key.
type Part int

// The parts of a record.
const (
	Value Part = iota
	Key
)

func (p Part) String() string { return [...]string{"value", "key"}[p] }

// Header names the header in which Confluent's serializers may put the part's schema id.
func (p Part) Header() string { return [...]string{"__value_schema_id", "__key_schema_id"}[p] }

// Of returns the part's bytes.
func (p Part) Of(r *formats.Record) []byte {
	if p == Key {
		return r.Key
	}
	return r.Value
}

// schemaID names a schema: by a number, or if that is zero by a GUID.
type schemaID struct {
	number uint32
	guid   uuid.UUID
}

func (id schemaID) String() string {
	if id.number == 0 {
		return id.guid.String()
	}
	return fmt.Sprint(id.number)
}

// cutID reads the id that starts a payload or a header. Only a header may have a GUID.
func cutID(data []byte, header bool) (id schemaID, rest []byte, ok bool) {
	switch {
	case len(data) >= 5 && data[0] == 0:
		id.number = binary.BigEndian.Uint32(data[1:])
		return id, data[5:], id.number != 0
	case len(data) >= 17 && data[0] == 1 && header:
		return schemaID{guid: uuid.UUID(data[1:17])}, data[17:], true
	}
	return id, nil, false
}

// mostKeyID bounds the schema id in a key's prefix. Binary keys may start with a zero byte too, and the bound
// tells most of them apart. Registries count from 1 or from 100,001.
const mostKeyID = 1 << 21

// frame is what says how a key or value was written.
type frame struct {
	id schemaID
	// rest follows the id, in the header or else in the payload. With Protobuf it starts with the message's index.
	rest     []byte
	inHeader bool
}

func frameOf(r *formats.Record, part Part) (f frame, framed bool) {
	if len(r.Headers) > 0 {
		f.id, f.rest, f.inHeader = cutID(r.Header(part.Header()), true)
		if f.inHeader {
			return f, true
		}
	}
	f.id, f.rest, framed = cutID(part.Of(r), false)
	return f, framed && (part == Value || f.id.number < mostKeyID)
}

// Decoder reads keys and values. It is safe for concurrent use. A nil Decoder has no schemas, and reads only JSON.
type Decoder struct {
	// bare has the schemas of values and keys that name none, and files those of ids.
	bare     [2]*schema
	files    map[schemaID]*schema
	registry *registry
	rawKeys  bool
	// noFetch keeps the registry from being asked.
	noFetch bool
}

var errNotFetched = errors.New("its schema has not been fetched yet")

// WithoutFetching returns a decoder that never waits. It shares d's schemas, and has a transient error for others.
func (d *Decoder) WithoutFetching() *Decoder {
	if d == nil {
		return nil
	}
	quick := *d
	quick.noFetch = true
	return &quick
}

// HasSchemas reports whether the decoder has a registry or a file.
func (d *Decoder) HasSchemas() bool {
	return d != nil && (d.registry != nil || len(d.files) > 0 || d.bare != [2]*schema{})
}

// RawKeys reports whether a whole key counts as its bytes even if it has a schema.
func RawKeys(d *Decoder) bool { return d != nil && d.rawKeys }

// Document is a key or value, with the schema that it was written by.
type Document struct {
	// Body is the content without its prefix.
	Body []byte
	// Framed is true if the content has a schema, if only a JSON Schema.
	Framed bool

	part   Part
	prefix []byte
	schema *schema
	codec  codec
	// unresolved is the id of a schema that there is nowhere to look for. JSON does without it.
	unresolved *schemaID
}

// Binary reports whether Body is Avro or Protobuf. Otherwise it is JSON, or of no known kind.
func (doc *Document) Binary() bool { return doc.codec != nil }

// Read finds the schema of a key or value. It may ask the registry.
func Read(d *Decoder, r *formats.Record, part Part) (doc Document, err error) {
	data := part.Of(r)
	doc = Document{Body: data, part: part}
	if data == nil {
		return doc, nil
	}
	f, framed := frameOf(r, part)
	switch {
	case d != nil && d.bare[part] != nil && !f.inHeader:
		doc.Framed, doc.schema, doc.codec = true, d.bare[part], d.bare[part].bare
		return doc, nil
	case !framed && part == Value:
		doc.Body = formats.Unframe(data)
		return doc, nil
	case !framed:
		return doc, nil
	case !f.inHeader:
		doc.Body = f.rest
	}
	doc.Framed = true
	doc.schema, err = d.find(f.id)
	switch {
	case err != nil:
		return doc, err
	case doc.schema == nil:
		doc.unresolved = new(f.id)
	default:
		doc.codec, f.rest, err = doc.schema.codecAt(f.rest)
		if err != nil {
			return doc, doc.undecodable(err)
		}
	}
	if !f.inHeader {
		doc.Body, doc.prefix = f.rest, data[:len(data)-len(f.rest)]
	}
	return doc, nil
}

// find returns nil if there is nowhere to look.
func (d *Decoder) find(id schemaID) (*schema, error) {
	if d == nil {
		return nil, nil
	} else if d.registry == nil || len(d.files) > 0 && d.files[id] != nil {
		return d.files[id], nil
	}
	if found := d.registry.cached(id); found != nil {
		return found, nil
	} else if d.noFetch {
		return nil, errNotFetched
	}
	return d.registry.schema(id)
}

func missing(part Part, id schemaID) error {
	advice := "give --schema-registry URL"
	if id.number != 0 {
		advice += fmt.Sprintf(", or --schema-file %v=FILE", id)
	}
	if part == Key {
		advice += "; if the key is only a binary number or id, select it with @key-int or @key-bytes"
	}
	return fault.Permanent(ReasonNoRegistry, fmt.Errorf("the %v is not JSON and names schema %v of a registry, as Avro and Protobuf do; %s", part, id, advice))
}

func (doc *Document) undecodable(cause error) error {
	err := fmt.Errorf("the %v does not fit %s: %w", doc.part, doc.schema.name, cause)
	if id, _, prefixed := cutID(doc.Body, false); prefixed && doc.schema.unframed {
		err = fmt.Errorf("%w; if it starts with a registry's prefix, give the file as --schema-file %v=FILE", err, id)
	}
	return fault.Permanent(ReasonUndecodable, err)
}

// JSON returns the content as JSON. Content that is not binary comes back unchecked, and shares the record's bytes.
func (doc *Document) JSON() ([]byte, error) {
	if doc.unresolved != nil && !jx.Valid(doc.Body) {
		return nil, missing(doc.part, *doc.unresolved)
	} else if !doc.Binary() {
		return doc.Body, nil
	}
	text, err := doc.codec.appendJSON(make([]byte, 0, 2*len(doc.Body)+128), doc.Body)
	if err != nil {
		return nil, doc.undecodable(err)
	}
	return text, nil
}

// Value returns a record's value as [Document.JSON] does. A null value stays nil.
func (d *Decoder) Value(r *formats.Record) ([]byte, error) { return d.text(r, Value) }

// Key is [Decoder.Value] for the key.
func (d *Decoder) Key(r *formats.Record) ([]byte, error) { return d.text(r, Key) }

func (d *Decoder) text(r *formats.Record, part Part) ([]byte, error) {
	doc, err := Read(d, r, part)
	if err != nil {
		return nil, err
	}
	return doc.JSON()
}

// Encoded reports whether a record's value has a schema. It does not ask the registry.
func (d *Decoder) Encoded(r *formats.Record) bool {
	_, framed := frameOf(r, Value)
	return r.Value != nil && (framed || d != nil && d.bare[Value] != nil)
}

// Encode writes JSON as the value of like is written: by the same schema, and behind the same prefix.
func (d *Decoder) Encode(like *formats.Record, text []byte) ([]byte, error) {
	doc, err := Read(d, like, Value)
	if err == nil && doc.unresolved != nil {
		_, err = doc.JSON()
	}
	if err != nil {
		return nil, err
	}
	text = bytes.TrimSpace(formats.Unframe(text))
	if !jx.Valid(text) {
		return nil, fault.Permanent(ReasonUndecodable, errors.New("it is not JSON"))
	}
	if doc.Binary() {
		text, err = doc.codec.encode(text)
		if err != nil {
			return nil, fault.Permanent(ReasonUndecodable, fmt.Errorf("the JSON does not fit %s: %w", doc.schema.name, err))
		}
	}
	return append(append([]byte{}, doc.prefix...), text...), nil
}
