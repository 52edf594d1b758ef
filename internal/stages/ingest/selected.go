package ingest

import (
	"encoding/binary"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/state/order"
)

// A record's Selected has the lengths of an event's origin, order, tenant, version and id, whether it is final, its
// marks, and then those five. So the payload is parsed once, and not on the goroutine of its lane.
const (
	selectedFields = 5
	selectedFinal  = 2 * selectedFields
	selectedMarks  = selectedFinal + 1
	selectedHead   = selectedMarks + 1
)

// Select is the source's pipeline.Stream.Select. It leaves a refused or replayed record to be parsed by its handler.
func (s *Source) Select(dst []byte, r *codecs.Record) []byte {
	start := len(dst)
	dst = append(dst, make([]byte, selectedHead)...)
	e := codecs.Event{Origin: dst[len(dst):]}
	if s.quick.Parse(r, &e) != nil || e.Replayed || r.Value == nil {
		return dst[:start]
	}
	dst[start+selectedMarks] = byte(e.Marks)
	if e.Final {
		dst[start+selectedFinal] = 1
	}
	for i, field := range [selectedFields][]byte{e.Origin, e.Order, e.Tenant, e.Version, e.ID} {
		if len(field) > 0xFFFF || len(field) == 0 && field != nil {
			return dst[:start]
		}
		binary.LittleEndian.PutUint16(dst[start+2*i:], uint16(len(field)))
		dst = append(dst, field...)
	}
	return dst
}

// selection reads a record's Selected, a field at a time.
type selection struct{ lengths, fields []byte }

func selectionOf(r *codecs.Record) selection {
	return selection{r.Selected, r.Selected[selectedHead:]}
}

func (s *selection) next() (field []byte) {
	if n := binary.LittleEndian.Uint16(s.lengths); n > 0 {
		field, s.fields = s.fields[:n:n], s.fields[n:]
	}
	s.lengths = s.lengths[2:]
	return field
}

// parse is [codecs.Parser.Parse], from what Select found if there is that.
func (s *Source) parse(r *codecs.Record, e *codecs.Event) *codecs.Refusal {
	if r.Selected == nil {
		return s.Parser.Parse(r, e)
	}
	found := selectionOf(r)
	*e = codecs.Event{}
	e.Origin, e.Order, e.Tenant, e.Version, e.ID = found.next(), found.next(), found.next(), found.next(), found.next()
	e.Final, e.Payload, e.Headers = r.Selected[selectedFinal] == 1, r.Value, r.Headers
	e.Marks = order.Marks(r.Selected[selectedMarks])
	return nil
}

// Identify is [codecs.Parser.Identify], from what Select found if there is that.
func (s *Source) Identify(r *codecs.Record) (id, tenant []byte) {
	if r.Selected == nil {
		return s.identify(r)
	}
	found := selectionOf(r)
	found.next() // the origin
	return found.next(), found.next()
}
