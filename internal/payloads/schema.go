package payloads

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// codec reads and writes one Avro type or Protobuf message.
type codec interface {
	appendJSON(dst, body []byte) ([]byte, error)
	// pick checks the body's structure, and gives p the values at the paths below want.
	pick(p *Picker, want *Path, body []byte) error
	encode(text []byte) ([]byte, error)
	// isDefault reports whether a value, as JSON, is what a member has when its writer does not know of it.
	isDefault(member string, value []byte) bool
}

// maxDepth is how deeply a binary value may nest.
const maxDepth = 1000

var (
	errCutOff  = errors.New("it is cut off")
	errTooDeep = fmt.Errorf("it has over %d levels", maxDepth)
)

// Definition is a schema's text, with that of all it refers to.
type Definition struct {
	Type sr.SchemaType `json:"type"`
	Text string        `json:"text"`
	// Imports come before those that use them.
	Imports []Import `json:"imports,omitempty"`
	// Message names the Protobuf message of records that have no index. The default is the file's first.
	Message string `json:"message,omitempty"`
}

// Import is a schema that another one refers to.
type Import struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// schema is a compiled Definition. That of a JSON Schema has no codec, since JSON describes itself.
type schema struct {
	// name is for messages.
	name string
	// id is set for a registry's schema.
	id schemaID
	// unframed is true for the schema of records that name none.
	unframed bool
	// bare reads content that has no prefix, and framed an Avro record that has one.
	bare, framed codec
	// messages are the top ones of a Protobuf file.
	messages []*message
}

func (d Definition) compile(name string) (s *schema, err error) {
	s = &schema{name: name}
	switch d.Type {
	case sr.TypeAvro:
		err = s.compileAvro(d)
	case sr.TypeProtobuf:
		err = s.compileProtobuf(d)
	}
	return s, err
}

// AppendIndex appends what follows the id in the prefix of a value that the decoder's file for values describes.
func AppendIndex(dst []byte, d *Decoder) []byte {
	m, isProtobuf := d.bare[Value].bare.(*message)
	if !isProtobuf {
		return dst
	}
	var index []int
	for at := protoreflect.Descriptor(m.descriptor); at.Parent() != nil; at = at.Parent() {
		index = slices.Insert(index, 0, at.Index())
	}
	framed, _ := new(sr.ConfluentHeader).AppendEncode(nil, 0, index) // it never fails
	_, rest, _ := cutID(framed, false)
	return append(dst, rest...)
}

// codecAt reads what follows a schema's id, and returns the rest.
func (s *schema) codecAt(rest []byte) (codec, []byte, error) {
	if s.messages == nil {
		return s.framed, rest, nil
	} else if len(rest) > 0 && rest[0] == 0 {
		return s.messages[0], rest[1:], nil // the short form of the commonest index
	}
	index, rest, err := new(sr.ConfluentHeader).DecodeIndex(rest, maxDepth)
	if err != nil {
		return nil, nil, errors.New("the message index after its schema id is damaged")
	}
	var found *message
	among := s.messages
	for _, i := range index {
		if i < 0 || i >= len(among) {
			return nil, nil, fmt.Errorf("there is no message at index %v", index)
		}
		found, among = among[i], among[i].nested
	}
	return found, rest, nil
}
