package payloads

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// occurrence is one field as it stands on the wire: a number, or else bytes.
type occurrence struct {
	field  int
	wire   protowire.Type
	number uint64
	data   []byte
}

var errDamaged = errors.New("a field is damaged or cut off")

// cut reads a field from the start of a body. It returns the field's size, or a negative number.
func (o *occurrence) cut(body []byte) (number protowire.Number, size int) {
	// Most fields have a tag of one byte, and a length or value of one byte.
	if len(body) >= 2 && body[0]|body[1] < 0x80 && body[0] >= 8 {
		number, o.wire = protowire.Number(body[0]>>3), protowire.Type(body[0]&7)
		if end := 2 + int(body[1]); o.wire == protowire.BytesType && end <= len(body) {
			o.data = body[2:end]
			return number, end
		} else if o.wire == protowire.VarintType {
			o.number = uint64(body[1])
			return number, 2
		}
	}
	number, o.wire, size = protowire.ConsumeTag(body)
	if size < 0 {
		return 0, size
	}
	valueSize := o.cutValue(number, body[size:])
	if valueSize < 0 {
		return 0, valueSize
	}
	return number, size + valueSize
}

// takes reports whether a wire type is the field's own, or that of a packed list. With another, it is an unknown field.
func (f *field) takes(wire protowire.Type) bool {
	return wire == f.wire || f.repeated && f.message == nil && wire == protowire.BytesType
}

// cutValue reads a value of the occurrence's wire type, and returns its size, or a negative number.
func (o *occurrence) cutValue(number protowire.Number, body []byte) (size int) {
	switch o.wire {
	case protowire.VarintType:
		o.number, size = protowire.ConsumeVarint(body)
	case protowire.Fixed64Type:
		o.number, size = protowire.ConsumeFixed64(body)
	case protowire.Fixed32Type:
		var n uint32
		n, size = protowire.ConsumeFixed32(body)
		o.number = uint64(n)
	case protowire.BytesType:
		o.data, size = protowire.ConsumeBytes(body)
	case protowire.StartGroupType:
		o.data, size = protowire.ConsumeGroup(number, body)
	default:
		size = -1
	}
	return size
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	default:
		return protowire.VarintType
	}
}

func (m *message) index(number protowire.Number) int {
	if int(number) < len(m.byNumber) {
		return int(m.byNumber[number]) - 1
	} else if d := m.descriptor.Fields().ByNumber(number); d != nil {
		return d.Index()
	}
	return -1
}

// fewFields is how many occurrences a message may have and still be read without an allocation.
const fewFields = 16

// split appends the occurrences of a message's known fields, sorted by field. Of a oneof, only the last member counts.
func (m *message) split(found []occurrence, body []byte, depth int) ([]occurrence, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	sorted, last, oneofs := true, 0, 0
	for len(body) > 0 {
		found = append(found, occurrence{})
		o := &found[len(found)-1]
		number, size := o.cut(body)
		if size < 0 {
			return nil, errDamaged
		}
		body, o.field = body[size:], m.index(number)
		if o.field < 0 || !m.fields[o.field].takes(o.wire) {
			found = found[:len(found)-1]
			continue
		}
		sorted, last = sorted && last <= o.field, o.field
		oneofs += min(m.fields[o.field].oneof, 1)
	}
	if oneofs > 1 {
		found = m.dropReplaced(found)
	}
	if !sorted {
		slices.SortStableFunc(found, func(a, b occurrence) int { return a.field - b.field })
	}
	return found, nil
}

// dropReplaced removes the members of a oneof that another member follows.
func (m *message) dropReplaced(found []occurrence) []occurrence {
	const replaced = -1
	last := map[int]int{}
	for i := len(found) - 1; i >= 0; i-- {
		o := &found[i]
		oneof := m.fields[o.field].oneof
		if field, seen := last[oneof]; oneof != 0 && seen && field != o.field {
			last[oneof], o.field = replaced, replaced
		} else {
			last[oneof] = o.field
		}
	}
	return slices.DeleteFunc(found, func(o occurrence) bool { return o.field == replaced })
}

// cutField takes a field's occurrences from the start of a sorted list.
func cutField(found []occurrence, field int) (own, rest []occurrence) {
	n := 0
	for n < len(found) && found[n].field == field {
		n++
	}
	return found[:n], found[n:]
}

// merged returns the one message that several occurrences make.
func merged(own []occurrence) (body []byte) {
	if len(own) == 1 {
		return own[0].data
	}
	for _, o := range own {
		body = append(body, o.data...)
	}
	return body
}

func (m *message) pick(p *Picker, want *Path, body []byte) error { return m.pickAt(p, want, body, 0) }

func (m *message) pickAt(p *Picker, want *Path, body []byte, depth int) error {
	if want.Slot >= 0 || m.form != ordinary {
		text, err := m.appendMessage(p.text, body, depth)
		if err == nil {
			p.keep(want, text)
		}
		return err
	}
	var few [fewFields]occurrence
	found, err := m.split(few[:0], body, depth)
	for i := 0; i < len(m.fields) && err == nil; i++ {
		var own []occurrence
		own, found = cutField(found, i)
		if step := want.Child(m.fields[i].name); step != nil {
			err = m.fields[i].pick(p, step, own, depth)
		}
	}
	return err
}

func (f *field) pick(p *Picker, want *Path, own []occurrence, depth int) error {
	switch single := len(own) > 0 && !f.repeated; {
	case single && f.message != nil:
		return f.message.pickAt(p, want, merged(own), depth+1)
	case single && f.kind == protoreflect.StringKind:
		p.keep(want, AppendString(p.text, own[len(own)-1].data))
		return nil
	case single && f.kind == protoreflect.BytesKind:
		p.keep(want, appendPickedBytes(p.text, want, own[len(own)-1].data))
		return nil
	}
	text, err := f.appendField(p.text, own, depth)
	if err == nil {
		p.keep(want, text)
	}
	return err
}

func (m *message) isDefault(member string, value []byte) bool {
	d := m.descriptor.Fields().ByName(protoreflect.Name(member))
	return d != nil && bytes.Equal(m.fields[d.Index()].unset, value)
}

func (m *message) appendJSON(dst, body []byte) ([]byte, error) { return m.appendMessage(dst, body, 0) }

func (m *message) appendMessage(dst, body []byte, depth int) ([]byte, error) {
	var few [fewFields]occurrence
	found, err := m.split(few[:0], body, depth)
	if err != nil {
		return dst, err
	}
	if m.form != ordinary {
		text, done, err := m.appendWellKnown(dst, body, found)
		if done {
			return text, err
		}
	}
	dst = append(dst, '{')
	for i := 0; i < len(m.fields) && err == nil; i++ {
		var own []occurrence
		own, found = cutField(found, i)
		dst, err = m.fields[i].appendField(append(separate(dst), m.fields[i].label...), own, depth)
	}
	return append(dst, '}'), err
}

func (f *field) appendField(dst []byte, own []occurrence, depth int) (_ []byte, err error) {
	switch {
	case len(own) == 0:
		return append(dst, f.unset...), nil
	case f.isMap:
		dst = append(dst, '{')
		for i := 0; i < len(own) && err == nil; i++ {
			dst, err = f.message.appendEntry(separate(dst), own[i].data, depth+1)
		}
		return append(dst, '}'), err
	case f.repeated:
		dst = append(dst, '[')
		for i := 0; i < len(own) && err == nil; i++ {
			dst, err = f.appendElements(dst, own[i], depth)
		}
		return append(dst, ']'), err
	default:
		return f.appendSingle(dst, own, depth)
	}
}

// appendSingle appends a value that is not repeated. With no occurrence, that is the zero value.
func (f *field) appendSingle(dst []byte, own []occurrence, depth int) ([]byte, error) {
	if f.message != nil {
		return f.message.appendMessage(dst, merged(own), depth+1)
	}
	return f.appendScalar(dst, lastOf(own)), nil
}

func lastOf(own []occurrence) occurrence {
	if len(own) == 0 {
		return occurrence{}
	}
	return own[len(own)-1]
}

// appendElements appends one element of a list, or a packed run of them.
func (f *field) appendElements(dst []byte, o occurrence, depth int) ([]byte, error) {
	element := occurrence{wire: f.wire}
	if f.message != nil {
		return f.message.appendMessage(separate(dst), o.data, depth+1)
	} else if o.wire == element.wire {
		return f.appendScalar(separate(dst), o), nil
	}
	for packed := o.data; len(packed) > 0; {
		size := element.cutValue(0, packed)
		if size < 0 {
			return dst, errDamaged
		}
		dst, packed = f.appendScalar(separate(dst), element), packed[size:]
	}
	return dst, nil
}

// appendEntry appends a map's key and value as a member.
func (m *message) appendEntry(dst, body []byte, depth int) ([]byte, error) {
	var few [2]occurrence
	found, err := m.split(few[:0], body, depth)
	if err != nil {
		return dst, err
	}
	key, value := cutField(found, 0)
	if m.fields[0].kind == protoreflect.StringKind {
		dst = m.fields[0].appendScalar(dst, lastOf(key))
	} else {
		dst = append(m.fields[0].appendScalar(append(dst, '"'), lastOf(key)), '"')
	}
	return m.fields[1].appendSingle(append(dst, ':'), value, depth)
}

func (f *field) appendScalar(dst []byte, o occurrence) []byte {
	switch f.kind {
	case protoreflect.StringKind:
		return AppendString(dst, o.data)
	case protoreflect.BytesKind:
		return appendBase64(dst, o.data)
	case protoreflect.BoolKind:
		return strconv.AppendBool(dst, o.number != 0)
	case protoreflect.FloatKind:
		return appendFloat(dst, float64(math.Float32frombits(uint32(o.number))), 32)
	case protoreflect.DoubleKind:
		return appendFloat(dst, math.Float64frombits(o.number), 64)
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return strconv.AppendUint(dst, o.number, 10)
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return strconv.AppendUint(dst, uint64(uint32(o.number)), 10)
	case protoreflect.Int64Kind, protoreflect.Sfixed64Kind:
		return strconv.AppendInt(dst, int64(o.number), 10)
	case protoreflect.Sint64Kind:
		return strconv.AppendInt(dst, protowire.DecodeZigZag(o.number), 10)
	case protoreflect.Sint32Kind:
		return strconv.AppendInt(dst, protowire.DecodeZigZag(o.number&math.MaxUint32), 10)
	}
	if symbol, named := f.symbols[int32(o.number)]; named {
		return append(dst, symbol...)
	}
	return strconv.AppendInt(dst, int64(int32(o.number)), 10)
}

// unsetJSON is null for a field that can tell unset from zero. Any other is left off the wire when it is zero, so
// its absence is a value: version 0, say.
func (f *field) unsetJSON() []byte {
	switch {
	case f.isMap:
		return []byte("{}")
	case f.repeated:
		return []byte("[]")
	case f.descriptor.HasDefault():
		return f.defaultJSON()
	case f.descriptor.HasPresence():
		return []byte("null")
	default:
		return f.appendScalar(nil, occurrence{})
	}
}

// defaultJSON is the default that a proto2 field declares.
func (f *field) defaultJSON() []byte {
	switch value := f.descriptor.Default(); f.kind {
	case protoreflect.StringKind:
		return AppendString(nil, []byte(value.String()))
	case protoreflect.BytesKind:
		return appendBase64(nil, value.Bytes())
	case protoreflect.EnumKind:
		return f.symbols[int32(value.Enum())]
	case protoreflect.FloatKind:
		return appendFloat(nil, value.Float(), 32)
	case protoreflect.DoubleKind:
		return appendFloat(nil, value.Float(), 64)
	default:
		return []byte(value.String())
	}
}
