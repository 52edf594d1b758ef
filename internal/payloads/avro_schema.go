package payloads

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"
)

type avroKind uint8

const (
	avroNull avroKind = iota
	avroBoolean
	avroLong
	avroFloat
	avroDouble
	avroString
	avroBytes
	avroFixed
	avroEnum
	avroArray
	avroMap
	avroUnion
	avroRecord
)

var avroKinds = map[string]avroKind{
	"null": avroNull, "boolean": avroBoolean, "int": avroLong, "long": avroLong, "float": avroFloat, "double": avroDouble,
	"string": avroString, "bytes": avroBytes, "fixed": avroFixed, "enum": avroEnum, "array": avroArray, "map": avroMap,
	"union": avroUnion, "record": avroRecord, "error": avroRecord,
}

// avroType is a node of a schema that the library has checked, with its references resolved.
type avroType struct {
	kind avroKind
	// name tags the type as a union's branch.
	name, logical string
	size, scale   int
	symbols       []string
	fields        []avroField
	// items is the type of an array's elements or a map's values.
	items    *avroType
	branches []*avroType
}

type avroField struct {
	// names are the field's own and then its aliases, so a selector still finds a field that was renamed.
	names [][]byte
	label []byte
	typ   *avroType
	// byDefault is the default as JSON, if there is one.
	byDefault []byte
}

func (s *schema) compileAvro(d Definition) error {
	var cache avro.SchemaCache
	named := avroNames{}
	for _, imported := range d.Imports {
		parsed, err := cache.Parse(imported.Text)
		if err == nil {
			_, err = named.compile(parsed.Root(), "")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", imported.Name, err)
		}
	}
	parsed, err := cache.Parse(d.Text)
	if err != nil {
		return fmt.Errorf("it is not an Avro schema: %w", err)
	}
	root, err := named.compile(parsed.Root(), "")
	if err != nil {
		return err
	}
	s.bare = &avroCodec{library: parsed, root: root}
	s.framed = s.bare
	if root.kind == avroBytes && root.logical == "" {
		s.framed = plainBytes{}
	}
	return nil
}

// avroNames has the named types by their full names.
type avroNames map[string]*avroType

func fullName(namespace, name string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func (named avroNames) compile(node *avro.SchemaNode, namespace string) (t *avroType, err error) {
	kind, defined := avroKinds[node.Type]
	if !defined {
		for _, name := range []string{fullName(namespace, node.Type), node.Type} {
			if named[name] != nil {
				return named[name], nil
			}
		}
		return nil, fmt.Errorf("type %s is not defined", node.Type)
	}
	t = &avroType{kind: kind, name: node.Type, size: node.Size, scale: node.Scale, symbols: node.Symbols}
	if node.OkLogicalType() {
		t.logical = node.LogicalType
	}
	if t.logical == atype.UUID && kind == avroString {
		t.logical = ""
	}
	if kind == avroRecord || kind == avroEnum || kind == avroFixed {
		t.name = fullName(node.Namespace, node.Name)
		namespace = t.name[:max(strings.LastIndexByte(t.name, '.'), 0)]
		named[t.name] = t
	}
	switch kind {
	case avroArray:
		t.items, err = named.compile(node.Items, namespace)
	case avroMap:
		t.items, err = named.compile(node.Values, namespace)
	case avroUnion:
		t.branches = make([]*avroType, len(node.Branches))
		for i := 0; i < len(t.branches) && err == nil; i++ {
			t.branches[i], err = named.compile(&node.Branches[i], namespace)
		}
	case avroRecord:
		t.fields = make([]avroField, len(node.Fields))
		for i := range t.fields {
			t.fields[i], err = named.compileField(&node.Fields[i], namespace)
			if err != nil {
				return nil, err
			}
		}
		t.dropTakenAliases()
	}
	return t, err
}

func (named avroNames) compileField(field *avro.SchemaField, namespace string) (f avroField, err error) {
	f = avroField{names: [][]byte{[]byte(field.Name)}, label: label(field.Name)}
	for _, alias := range field.Aliases {
		f.names = append(f.names, []byte(alias))
	}
	if field.HasDefault {
		f.byDefault, _ = json.Marshal(field.Default) // NaN has no JSON, and equals nothing
	}
	f.typ, err = named.compile(&field.Type, namespace)
	return f, err
}

func (t *avroType) field(name string) *avroField {
	for i := range t.fields {
		if string(t.fields[i].names[0]) == name {
			return &t.fields[i]
		}
	}
	return nil
}

// dropTakenAliases lets a field's own name come before another's alias.
func (t *avroType) dropTakenAliases() {
	for i := range t.fields {
		f := &t.fields[i]
		aliases := slices.DeleteFunc(f.names[1:], func(alias []byte) bool { return t.field(string(alias)) != nil })
		f.names = f.names[:1+len(aliases)]
	}
}
