package payloads

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"
)

// avroCodec turns Avro straight into JSON. The library parses the schema and encodes. Its decoder builds a Go value
// of the whole record first, which would cost more than all the rest of the rekey; the tests compare the two.
type avroCodec struct {
	library *avro.Schema
	root    *avroType
}

func (c *avroCodec) appendJSON(dst, body []byte) ([]byte, error) {
	r := newAvroReader(body)
	dst = r.appendValue(dst, c.root, 0)
	return dst, r.end()
}

func (c *avroCodec) pick(p *Picker, want *Path, body []byte) error {
	r := newAvroReader(body)
	r.pick(p, want, c.root, 0)
	return r.end()
}

func (c *avroCodec) isDefault(member string, value []byte) bool {
	f := c.root.field(member)
	return f != nil && bytes.Equal(f.byDefault, value)
}

// plainBytes is the schema "bytes" behind a prefix, which Confluent's serializers write without a length.
type plainBytes struct{}

func (plainBytes) appendJSON(dst, body []byte) ([]byte, error) { return appendBase64(dst, body), nil }

func (plainBytes) pick(p *Picker, want *Path, body []byte) error {
	p.keep(want, appendPickedBytes(p.text, want, body))
	return nil
}

func (plainBytes) encode(text []byte) (body []byte, err error) {
	err = json.Unmarshal(text, &body)
	return body, err
}

func (plainBytes) isDefault(string, []byte) bool { return false }

// appendPickedBytes gives bytes as text if a path goes on into them, since they may hold JSON.
func appendPickedBytes(dst []byte, want *Path, data []byte) []byte {
	if want.Slot < 0 {
		return AppendString(dst, data)
	}
	return appendBase64(dst, data)
}

// avroReader keeps its first error. After that it has no data, and reads zeros.
type avroReader struct {
	data []byte
	err  error
	// elements is how many more there may be in all arrays and maps. A null takes no bytes, so a count alone
	// could ask for any amount of work.
	elements int64
}

func newAvroReader(body []byte) avroReader {
	return avroReader{data: body, elements: int64(len(body)) + 1<<16}
}

func (r *avroReader) fail(err error) {
	if r.err == nil {
		r.data, r.err = nil, err
	}
}

// end refuses bytes after the value, which are the usual sign of a wrong schema.
func (r *avroReader) end() error {
	if len(r.data) > 0 {
		return fmt.Errorf("%d bytes are left over", len(r.data))
	}
	return r.err
}

func (r *avroReader) long() int64 {
	if len(r.data) > 0 && r.data[0] < 0x80 {
		n := int64(r.data[0])
		r.data = r.data[1:]
		return n>>1 ^ -(n & 1)
	}
	n, size := binary.Varint(r.data)
	if size <= 0 {
		r.fail(errCutOff)
		return 0
	}
	r.data = r.data[size:]
	return n
}

func (r *avroReader) take(n int64) []byte {
	if uint64(n) > uint64(len(r.data)) {
		r.fail(errCutOff)
		return nil
	}
	taken := r.data[:n]
	r.data = r.data[n:]
	return taken
}

// littleEndian reads a number of up to eight bytes.
func (r *avroReader) littleEndian(size int64) uint64 {
	var word [8]byte
	copy(word[:], r.take(size))
	return binary.LittleEndian.Uint64(word[:])
}

var (
	errNoSuchChoice = errors.New("a union or an enum has an index that its schema does not")
	errTooMany      = errors.New("an array or a map has more elements than its bytes allow")
	nullType        = &avroType{kind: avroNull}
)

// choice reads an index below n.
func (r *avroReader) choice(n int) (index int64, ok bool) {
	index = r.long()
	if uint64(index) >= uint64(n) {
		r.fail(errNoSuchChoice)
	}
	return index, r.err == nil
}

// written returns the type of the value that comes next: of a union, the branch that the writer chose.
func (r *avroReader) written(t *avroType, depth int) *avroType {
	if depth > maxDepth {
		r.fail(errTooDeep)
	}
	if r.err != nil {
		return nullType
	} else if t.kind != avroUnion {
		return t
	}
	index, ok := r.choice(len(t.branches))
	if !ok {
		return nullType
	}
	return t.branches[index]
}

// block returns how many elements of an array or a map come next, and zero at its end.
func (r *avroReader) block() int64 {
	count := r.long()
	if count < 0 {
		count = -count
		r.long() // the block's size
	}
	if uint64(count) > uint64(r.elements) {
		r.fail(errTooMany)
		return 0
	}
	r.elements -= count
	return count
}

// skipShort skips a number or a string if it starts with a single byte, as most do. It saves the cost of a call.
func (r *avroReader) skipShort(t *avroType) bool {
	if len(r.data) == 0 {
		return false
	}
	first, size := int(r.data[0]), 1
	if t.kind == avroString && first&1 == 0 {
		size += first >> 1
	} else if t.kind != avroLong {
		return false
	}
	if first >= 0x80 || size > len(r.data) {
		return false
	}
	r.data = r.data[size:]
	return true
}

func (r *avroReader) skip(t *avroType, depth int) {
	t = r.written(t, depth)
	switch t.kind {
	case avroBoolean:
		r.take(1)
	case avroLong:
		r.long()
	case avroEnum:
		r.choice(len(t.symbols))
	case avroFloat:
		r.take(4)
	case avroDouble:
		r.take(8)
	case avroString, avroBytes:
		r.take(r.long())
	case avroFixed:
		r.take(int64(t.size))
	case avroArray, avroMap:
		for count := r.block(); count > 0; count = r.block() {
			for range count {
				if t.kind == avroMap {
					r.take(r.long())
				}
				r.skip(t.items, depth+1)
			}
		}
	case avroRecord:
		for i := range t.fields {
			if typ := t.fields[i].typ; !r.skipShort(typ) {
				r.skip(typ, depth+1)
			}
		}
	}
}

func (r *avroReader) pick(p *Picker, want *Path, t *avroType, depth int) {
	t = r.written(t, depth)
	switch {
	case t.kind == avroString:
		p.keep(want, AppendString(p.text, r.take(r.long())))
	case t.kind == avroBytes && t.logical == "":
		p.keep(want, appendPickedBytes(p.text, want, r.take(r.long())))
	case t.kind != avroRecord || want.Slot >= 0:
		p.keep(want, r.appendValue(p.text, t, depth))
	default:
		for i := range t.fields {
			f, before, read := &t.fields[i], r.data, false
			for _, name := range f.names {
				if step := want.Child(name); step != nil && r.err == nil {
					r.data, read = before, true
					r.pick(p, step, f.typ, depth+1)
				}
			}
			if !read && !r.skipShort(f.typ) {
				r.skip(f.typ, depth+1)
			}
		}
	}
}

func (r *avroReader) appendValue(dst []byte, t *avroType, depth int) []byte {
	t = r.written(t, depth)
	switch t.kind {
	case avroBoolean:
		return strconv.AppendBool(dst, r.littleEndian(1) == 1)
	case avroLong:
		return appendAvroLong(dst, r.long(), t.logical)
	case avroFloat:
		return appendFloat(dst, float64(math.Float32frombits(uint32(r.littleEndian(4)))), 32)
	case avroDouble:
		return appendFloat(dst, math.Float64frombits(r.littleEndian(8)), 64)
	case avroString:
		return AppendString(dst, r.take(r.long()))
	case avroBytes:
		return r.appendBytes(dst, r.take(r.long()), t)
	case avroFixed:
		return r.appendBytes(dst, r.take(int64(t.size)), t)
	case avroEnum:
		if index, ok := r.choice(len(t.symbols)); ok {
			return AppendString(dst, []byte(t.symbols[index]))
		}
	case avroArray:
		return append(r.appendElements(append(dst, '['), t, depth), ']')
	case avroMap:
		return append(r.appendElements(append(dst, '{'), t, depth), '}')
	case avroRecord:
		dst = append(dst, '{')
		for i := range t.fields {
			dst = r.appendValue(append(separate(dst), t.fields[i].label...), t.fields[i].typ, depth+1)
		}
		return append(dst, '}')
	}
	return append(dst, "null"...)
}

func (r *avroReader) appendElements(dst []byte, t *avroType, depth int) []byte {
	for count := r.block(); count > 0; count = r.block() {
		for ; count > 0 && r.err == nil; count-- {
			dst = separate(dst)
			if t.kind == avroMap {
				dst = append(AppendString(dst, r.take(r.long())), ':')
			}
			dst = r.appendValue(dst, t.items, depth+1)
		}
	}
	return dst
}

func (r *avroReader) appendBytes(dst, data []byte, t *avroType) []byte {
	scale := t.scale
	switch {
	case t.logical == atype.UUID && r.err == nil:
		return AppendString(dst, []byte(uuid.UUID(data).String()))
	case t.logical == atype.BigDecimal:
		inner := avroReader{data: data}
		data = inner.take(inner.long())
		scale = int(inner.long())
		if inner.end() != nil {
			r.fail(errors.New("a big-decimal is damaged"))
		}
	case t.logical != atype.Decimal:
		return appendBase64(dst, data)
	}
	dst, err := appendDecimal(dst, data, scale)
	if err != nil {
		r.fail(err)
	}
	return dst
}

const (
	localLayout = "2006-01-02T15:04:05.999999999"
	clockLayout = "15:04:05.999999999"
)

// avroTimes has the logical types that are times: how many of their units make a second, and how they are written.
var avroTimes = map[string]struct {
	perSecond int64
	layout    string
}{
	atype.TimeMillis: {1e3, clockLayout}, atype.TimeMicros: {1e6, clockLayout},
	atype.TimestampMillis: {1e3, time.RFC3339Nano}, atype.TimestampMicros: {1e6, time.RFC3339Nano}, atype.TimestampNanos: {1e9, time.RFC3339Nano},
	atype.LocalTimestampMillis: {1e3, localLayout}, atype.LocalTimestampMicros: {1e6, localLayout}, atype.LocalTimestampNanos: {1e9, localLayout},
}

const secondsPerDay = 24 * 60 * 60

func appendAvroLong(dst []byte, n int64, logical string) []byte {
	switch logical {
	case "":
		return strconv.AppendInt(dst, n, 10)
	case atype.Date:
		return appendTime(dst, time.Unix(n*secondsPerDay, 0), time.DateOnly)
	}
	unit, isTime := avroTimes[logical]
	if !isTime {
		return strconv.AppendInt(dst, n, 10)
	}
	return appendTime(dst, time.Unix(n/unit.perSecond, n%unit.perSecond*(1e9/unit.perSecond)), unit.layout)
}
