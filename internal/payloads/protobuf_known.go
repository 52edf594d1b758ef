package payloads

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// form is how a message is written as JSON.
type form uint8

const (
	ordinary form = iota
	timestampForm
	wrapperForm
	decimalForm
	// libraryForm is for the rarer well-known types, which protojson writes.
	libraryForm
)

func formOf(d protoreflect.MessageDescriptor) form {
	name, wellKnown := strings.CutPrefix(string(d.FullName()), "google.protobuf.")
	switch fields := d.Fields().Len(); {
	case d.FullName() == "confluent.type.Decimal" && fields == 3:
		return decimalForm
	case !wellKnown:
		return ordinary
	case name == "Timestamp" && fields == 2:
		return timestampForm
	case name == "Any" || name == "Duration" || name == "FieldMask" || name == "Struct" || name == "Value" || name == "ListValue":
		return libraryForm
	case strings.HasSuffix(name, "Value") && fields == 1:
		return wrapperForm
	default:
		return ordinary
	}
}

// appendWellKnown is not done with a message that has no such form after all, as an Any of an unknown type.
func (m *message) appendWellKnown(dst, body []byte, found []occurrence) (text []byte, done bool, err error) {
	var last [3]occurrence
	for _, o := range found {
		if o.field < len(last) {
			last[o.field] = o
		}
	}
	switch m.form {
	case timestampForm:
		return appendTime(dst, time.Unix(int64(last[0].number), int64(int32(last[1].number))), time.RFC3339Nano), true, nil
	case wrapperForm:
		return m.fields[0].appendScalar(dst, last[0]), true, nil
	case decimalForm:
		text, err = appendDecimal(dst, last[0].data, int(int32(last[2].number)))
		return text, true, err
	}
	return m.appendByLibrary(dst, body)
}

func (m *message) appendByLibrary(dst, body []byte) (text []byte, done bool, err error) {
	// dynamicpb panics at a map's entry that has its key again with another wire type.
	defer func() {
		if recover() != nil {
			text, done, err = dst, true, errDamaged
		}
	}()
	value := dynamicpb.NewMessage(m.descriptor)
	if err := (proto.UnmarshalOptions{RecursionLimit: maxDepth}).Unmarshal(body, value); err != nil {
		return dst, true, errDamaged
	}
	text, err = protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true, Resolver: m.types}.Marshal(value)
	if err != nil {
		return dst, false, nil
	}
	// The library varies its spacing from build to build.
	out := bytes.NewBuffer(dst)
	err = json.Compact(out, text)
	return out.Bytes(), true, err
}

func (m *message) encode(text []byte) ([]byte, error) {
	value, err := decodeJSON(text)
	if err == nil {
		value, err = m.spellDecimals(value)
	}
	if err == nil {
		text, err = json.Marshal(value)
	}
	encoded := dynamicpb.NewMessage(m.descriptor)
	if err == nil {
		err = protojson.UnmarshalOptions{Resolver: m.types}.Unmarshal(text, encoded)
	}
	if err != nil {
		return nil, err
	}
	return proto.MarshalOptions{Deterministic: true}.Marshal(encoded)
}

// spellDecimals turns the numbers of Confluent's decimals, which protojson does not know, into their messages.
func (m *message) spellDecimals(value any) (_ any, err error) {
	switch v := value.(type) {
	case json.Number:
		if m.form == decimalForm {
			return decimalMessage(v)
		}
	case []any:
		for i := 0; i < len(v) && err == nil; i++ {
			v[i], err = m.spellDecimals(v[i])
		}
	case map[string]any:
		for name := range v {
			if inner := m.member(name); inner != nil && err == nil {
				v[name], err = inner.spellDecimals(v[name])
			}
		}
	}
	return value, err
}

// member returns the type of a member that is a message, or nil.
func (m *message) member(name string) *message {
	if m.descriptor.IsMapEntry() {
		return m.fields[1].message
	} else if d := m.descriptor.Fields().ByName(protoreflect.Name(name)); d != nil && m.form == ordinary {
		return m.fields[d.Index()].message
	}
	return nil
}

func decimalMessage(number json.Number) (any, error) {
	whole, fraction, _ := strings.Cut(string(number), ".")
	unscaled, ok := new(big.Int).SetString(whole+fraction, 10)
	if !ok {
		return nil, fmt.Errorf("write the decimal %s without an exponent", number)
	}
	return map[string]any{"value": twosComplement(unscaled), "scale": len(fraction)}, nil
}
