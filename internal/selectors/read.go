package selectors

import (
	"fmt"
	"strconv"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/payloads"
)

// reading is what has been read of one record.
type reading struct {
	// passes are by payloads.Part.
	passes [2]pass
	picker payloads.Picker
}

// pass holds what the pass over a key or value found, once it is made.
type pass struct {
	scan
	done bool
	err  error
}

// invalid says what is wrong with the value in a place.
type invalid string

func (i invalid) Error() string { return string(i) }

// notJSON is the error for content that has no schema and is not JSON.
type notJSON struct {
	error
	part  payloads.Part
	empty bool
}

// read returns what stands in one place: its text, or JSON for a Raw field.
func (x *Extractor) read(s *reading, r *formats.Record, f *Field, p *place) (text []byte, err error) {
	switch p.kind {
	case atPath:
		found := &s.passes[p.part]
		if !found.done {
			found.done, found.err = true, x.pass(s, r, p.part)
		}
		if found.err != nil {
			return nil, found.err
		}
		return f.of(found.values[p.slot])
	case atKey:
		return x.wholeKey(r, f)
	case atKeyBytes:
		return f.ofText(r.Key), nil
	case atKeyInteger:
		return integer(r.Key)
	case atHeaderInteger:
		return integer(r.Header(p.header))
	case atAll:
		text, err = x.join(s, r, p.parts)
		return f.ofText(text), err
	}
	text = r.Header(p.header)
	if f.Integer && startsLikeInteger(text) {
		return integer(text)
	}
	return f.ofText(text), nil
}

// of returns a JSON value as the field wants it.
func (f *Field) of(raw []byte) ([]byte, error) {
	if f.Raw {
		return raw, nil
	}
	text, ok := scalar(raw)
	if !ok {
		return nil, invalid(fmt.Sprintf("is %.60q, which is not a number or well-formed text", raw))
	}
	return text, nil
}

// ofText is [Field.of] for plain bytes.
func (f *Field) ofText(text []byte) []byte {
	if f.Raw && text != nil {
		return payloads.AppendString(nil, text)
	}
	return text
}

// pass collects the values at all paths of a key or value.
func (x *Extractor) pass(s *reading, r *formats.Record, part payloads.Part) error {
	found, root := &s.passes[part].scan, x.roots[part]
	if part == payloads.Value && !x.hasSchemas {
		found.text = formats.Unframe(r.Value)
		if found.document(root) == nil {
			return nil // the commonest case, which needs no look for a schema
		}
	}
	doc, err := payloads.Read(x.decoder, r, part)
	if err != nil {
		return err
	}
	if doc.Binary() {
		picked, err := s.picker.Pick(&doc, root)
		found.take(picked)
		return err
	}
	found.text = doc.Body
	cause := found.document(root)
	if cause == nil {
		return nil
	}
	if _, err := doc.JSON(); err != nil {
		return err
	}
	return notJSON{cause, part, len(part.Of(r)) == 0}
}

// take keeps the values of a binary document, and looks into those that paths go on into.
func (s *scan) take(picked []payloads.Picked) {
	clear(s.values)
	for _, p := range picked {
		if len(p.At.Children) > 0 {
			s.text = p.JSON
			s.value(p.At, 0, 0)
		} else if p.At.Slot >= 0 {
			s.values[p.At.Slot] = p.JSON
		}
	}
}

// wholeKey returns the key's bytes, or its content if it has a schema, whose id would otherwise split an order.
func (x *Extractor) wholeKey(r *formats.Record, f *Field) ([]byte, error) {
	if payloads.RawKeys(x.decoder) {
		return f.ofText(r.Key), nil
	}
	doc, err := payloads.Read(x.decoder, r, payloads.Key)
	if err != nil {
		return nil, err
	} else if !doc.Framed {
		return f.ofText(r.Key), nil
	}
	identity, err := doc.Identity()
	if opener := at(identity, 0); err != nil || opener == '{' || opener == '[' {
		return identity, err
	}
	return f.of(identity)
}

// join separates the parts with slashes, and escapes their own, so that different parts never give one id.
func (x *Extractor) join(s *reading, r *formats.Record, parts []place) ([]byte, error) {
	joined := make([]byte, 0, 48)
	for i := range parts {
		text, err := x.read(s, r, &Field{}, &parts[i])
		if err != nil || len(text) == 0 {
			return nil, err
		}
		if i > 0 {
			joined = append(joined, '/')
		}
		for _, c := range text {
			switch c {
			case '%':
				joined = append(joined, "%25"...)
			case '/':
				joined = append(joined, "%2F"...)
			default:
				joined = append(joined, c)
			}
		}
	}
	return joined, nil
}

// integer reads a signed big-endian integer, as Kafka's own serializers write one.
func integer(data []byte) ([]byte, error) {
	switch len(data) {
	case 0:
		return nil, nil
	case 1, 2, 4, 8:
	default:
		return nil, invalid(fmt.Sprintf("has %d bytes, and a binary integer has 1, 2, 4 or 8", len(data)))
	}
	n := int64(int8(data[0]))
	for _, b := range data[1:] {
		n = n<<8 | int64(b)
	}
	return strconv.AppendInt(nil, n, 10), nil
}

// startsLikeInteger is true of bytes of an integer's size that no text starts like.
func startsLikeInteger(data []byte) bool {
	return (len(data) == 2 || len(data) == 4 || len(data) == 8) && data[0] < ' ' && space(data, 0) == 0
}
