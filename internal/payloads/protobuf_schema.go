package payloads

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/linker"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	// Producers do not register Google's common types, since Confluent's registry has them built in.
	_ "google.golang.org/genproto/googleapis/type/calendarperiod"
	_ "google.golang.org/genproto/googleapis/type/color"
	_ "google.golang.org/genproto/googleapis/type/date"
	_ "google.golang.org/genproto/googleapis/type/datetime"
	_ "google.golang.org/genproto/googleapis/type/dayofweek"
	_ "google.golang.org/genproto/googleapis/type/decimal"
	_ "google.golang.org/genproto/googleapis/type/expr"
	_ "google.golang.org/genproto/googleapis/type/fraction"
	_ "google.golang.org/genproto/googleapis/type/interval"
	_ "google.golang.org/genproto/googleapis/type/latlng"
	_ "google.golang.org/genproto/googleapis/type/money"
	_ "google.golang.org/genproto/googleapis/type/month"
	_ "google.golang.org/genproto/googleapis/type/phone_number"
	_ "google.golang.org/genproto/googleapis/type/postaladdress"
	_ "google.golang.org/genproto/googleapis/type/quaternion"
	_ "google.golang.org/genproto/googleapis/type/timeofday"
)

const decimalFile = `syntax = "proto3"; package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }`

// confluentFiles are the other files that the registry has built in. The first defines only options, which are dropped.
var confluentFiles = map[string]string{
	"confluent/meta.proto":          `syntax = "proto3"; package confluent;`,
	"confluent/type/decimal.proto":  decimalFile,
	"confluent/types/decimal.proto": decimalFile,
}

func builtIn(path string) bool {
	return confluentFiles[path] != "" || strings.HasPrefix(path, "google/protobuf/") || strings.HasPrefix(path, "google/type/")
}

// mainFile names a schema's own text, which has no name in a registry.
const mainFile = "(schema)"

func (s *schema) compileProtobuf(d Definition) error {
	texts := map[string]string{mainFile: d.Text}
	for path, text := range confluentFiles {
		texts[path] = text
	}
	for _, imported := range d.Imports {
		texts[imported.Name] = imported.Text
	}
	find := func(path string) (found protocompile.SearchResult, err error) {
		if text, given := texts[path]; given {
			found.Proto, err = parseProtobuf(path, text)
			return found, err
		}
		file, err := protoregistry.GlobalFiles.FindFileByPath(path)
		if err != nil || !builtIn(path) {
			return found, fmt.Errorf("it imports %s, which is not among its references", path)
		}
		return protocompile.SearchResult{Proto: protodesc.ToFileDescriptorProto(file)}, nil
	}
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(protocompile.ResolverFunc(find))}
	files, err := compiler.Compile(context.Background(), mainFile)
	if err != nil {
		return err
	}
	c := messageCompiler{known: map[protoreflect.FullName]*message{}, types: linker.ResolverFromFile(files[0])}
	s.messages = c.all(files[0].Messages())
	if len(s.messages) == 0 {
		return errors.New("it has no message")
	}
	s.bare = s.messages[0]
	if d.Message == "" {
		return nil
	}
	for _, name := range []string{d.Message, string(files[0].Package()) + "." + d.Message} {
		if found := c.known[protoreflect.FullName(name)]; found != nil {
			s.bare = found
			return nil
		}
	}
	return fmt.Errorf("it has no message %s", d.Message)
}

// parseProtobuf reads a .proto file, or its descriptor in base64, which is how some clients register it.
func parseProtobuf(path, text string) (*descriptorpb.FileDescriptorProto, error) {
	file := new(descriptorpb.FileDescriptorProto)
	if serialized, err := base64.StdEncoding.DecodeString(text); err == nil && proto.Unmarshal(serialized, file) == nil {
		file.Name = &path
		return file, nil
	}
	handler := reporter.NewHandler(nil)
	tree, err := parser.Parse(path, strings.NewReader(text), handler)
	if err != nil {
		return nil, err
	}
	// A registry prints a map as a message with the option map_entry, which the parser's checks would refuse.
	parsed, err := parser.ResultFromAST(tree, false, handler)
	if err != nil {
		return nil, err
	}
	file = parsed.FileDescriptorProto()
	settleMaps(file.MessageType)
	dropCustomOptions(file.ProtoReflect())
	return file, nil
}

// settleMaps marks the entries that the text spells out. It moves those that it does not to the end, because a
// message index counts only what the text declares.
func settleMaps(messages []*descriptorpb.DescriptorProto) {
	var declared, implied []*descriptorpb.DescriptorProto
	for _, m := range messages {
		settleMaps(m.NestedType)
		if m.GetOptions().GetMapEntry() {
			implied = append(implied, m)
			continue
		}
		declared = append(declared, m)
		for _, option := range m.GetOptions().GetUninterpretedOption() {
			if option.GetName()[0].GetNamePart() == "map_entry" && option.GetIdentifierValue() == "true" {
				m.Options = &descriptorpb.MessageOptions{MapEntry: new(true)}
			}
		}
	}
	copy(messages, append(declared, implied...))
}

// dropCustomOptions removes options such as (confluent.field_meta), which do not change how a message is read.
func dropCustomOptions(m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil:
		case !field.IsList():
			dropCustomOptions(value.Message())
		default:
			list, kept := value.List(), 0
			for i := range list.Len() {
				option, isOption := list.Get(i).Message().Interface().(*descriptorpb.UninterpretedOption)
				if !isOption || !slices.ContainsFunc(option.GetName(), (*descriptorpb.UninterpretedOption_NamePart).GetIsExtension) {
					dropCustomOptions(list.Get(i).Message())
					list.Set(kept, list.Get(i))
					kept++
				}
			}
			list.Truncate(kept)
		}
		return true
	})
}

// message is a Protobuf message type, laid out for reading.
type message struct {
	descriptor protoreflect.MessageDescriptor
	// types has what an Any may hold.
	types  linker.Resolver
	form   form
	fields []field
	// byNumber has the fields with small numbers, as an index plus one.
	byNumber [128]uint16
	nested   []*message
}

type field struct {
	descriptor  protoreflect.FieldDescriptor
	name, label []byte
	kind        protoreflect.Kind
	wire        protowire.Type
	repeated    bool
	isMap       bool
	// oneof is the index of the field's oneof plus one, or zero.
	oneof   int
	message *message
	// symbols has an enum's names as JSON.
	symbols map[int32][]byte
	// unset is the JSON of a field that a message does not have.
	unset []byte
}

type messageCompiler struct {
	known map[protoreflect.FullName]*message
	types linker.Resolver
}

func (c messageCompiler) all(descriptors protoreflect.MessageDescriptors) (messages []*message) {
	for i := range descriptors.Len() {
		messages = append(messages, c.message(descriptors.Get(i)))
	}
	return messages
}

func (c messageCompiler) message(d protoreflect.MessageDescriptor) *message {
	if m := c.known[d.FullName()]; m != nil {
		return m
	}
	m := &message{descriptor: d, types: c.types, form: formOf(d), fields: make([]field, d.Fields().Len())}
	c.known[d.FullName()] = m
	for i := range m.fields {
		m.fields[i] = c.field(d.Fields().Get(i))
		if number := int(d.Fields().Get(i).Number()); number < len(m.byNumber) {
			m.byNumber[number] = uint16(i + 1)
		}
	}
	m.nested = c.all(d.Messages())
	return m
}

func (c messageCompiler) field(d protoreflect.FieldDescriptor) field {
	f := field{
		descriptor: d, name: []byte(d.Name()), label: label(string(d.Name())), kind: d.Kind(), wire: wireType(d.Kind()),
		repeated: d.Cardinality() == protoreflect.Repeated, isMap: d.IsMap(),
	}
	if oneof := d.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
		f.oneof = oneof.Index() + 1
	}
	if d.Message() != nil {
		f.message = c.message(d.Message())
	}
	if d.Enum() != nil {
		f.symbols = map[int32][]byte{}
		for values, i := d.Enum().Values(), d.Enum().Values().Len()-1; i >= 0; i-- { // the first of two aliases counts
			f.symbols[int32(values.Get(i).Number())] = AppendString(nil, []byte(values.Get(i).Name()))
		}
	}
	f.unset = f.unsetJSON()
	return f
}
