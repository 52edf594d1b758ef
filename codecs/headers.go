package codecs

import (
	"strconv"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/state/order"
)

// Headers that Orderly adds to an event, after the source's own. HeaderTenant is always the first.
const (
	HeaderTenant     = formats.HeaderTenant
	HeaderVersion    = "orderly.version"
	HeaderOrigin     = formats.HeaderOrigin
	HeaderEventID    = "orderly.event-id"
	HeaderTie        = "orderly.tie"
	headerEra        = "orderly.era"
	headerReplayed   = "orderly.replayed"
	headerMarks      = "orderly.marks"
	headerFinal      = "orderly.final"
	headerKey        = "orderly.key"
	HeaderSeed       = "orderly.seed"
	headerNewRoute   = "orderly.new-route"
	headerHandedOver = "orderly.handed-over"
)

// headerFields stands on NAME.by-order in place of the first four, as "N:TENANT VERSION ORIGIN ID". N is the
// tenant's length, and the version and the id may be empty.
const headerFields = formats.HeaderFields

// JoinedSaving is the most by which headerFields makes a record's [formats.Size] smaller.
const JoinedSaving = 3*formats.HeaderOverhead + len(HeaderTenant+HeaderVersion+HeaderOrigin+HeaderEventID) - len(headerFields+"0:   ")

// HeaderHandover is what a producer puts on each event of an order that has changed routes.
const HeaderHandover = "orderly.handover"

// HeaderRedelivery is the last header of an event that `orderly replay` delivers again. It has the replay's id.
const HeaderRedelivery = "orderly.redelivery"

// Redelivery returns the id of the replay that delivers a record of Orderly's again, or nil.
func Redelivery(r *Record) []byte {
	if last := len(r.Headers) - 1; last >= 0 && r.Headers[last].Key == HeaderRedelivery {
		return r.Headers[last].Value
	}
	return nil
}

var yes = []byte("true")

// AppendHeaders appends the source's headers and then Orderly's.
func (e *Event) AppendHeaders(dst []Header) []Header {
	dst = append(append(dst, e.Headers...), Header{Key: HeaderTenant, Value: e.Tenant})
	if e.Tenant == nil {
		dst[len(dst)-1].Value = []byte{}
	}
	if e.Version != nil {
		dst = append(dst, Header{Key: HeaderVersion, Value: e.Version})
	}
	dst = append(dst, Header{Key: HeaderOrigin, Value: e.Origin})
	if e.ID != nil {
		dst = append(dst, Header{Key: HeaderEventID, Value: e.ID})
	}
	return e.appendRareHeaders(dst)
}

// AppendJoinedHeaders is [Event.AppendHeaders] with headerFields, which it builds in scratch. It is for records
// that only Orderly reads, since each header costs the writer, the broker and the reader.
func (e *Event) AppendJoinedHeaders(dst []Header, scratch []byte) []Header {
	fields := append(strconv.AppendInt(scratch[:0], int64(len(e.Tenant)), 10), ':')
	fields = append(append(fields, e.Tenant...), ' ')
	fields = append(append(fields, e.Version...), ' ')
	fields = append(append(fields, e.Origin...), ' ')
	dst = append(append(dst, e.Headers...), Header{Key: headerFields, Value: append(fields, e.ID...)})
	return e.appendRareHeaders(dst)
}

func (e *Event) appendRareHeaders(dst []Header) []Header {
	if e.Tie != 0 {
		dst = append(dst, Header{Key: HeaderTie, Value: strconv.AppendInt(nil, e.Tie, 10)})
	}
	if e.Era != 0 {
		dst = append(dst, Header{Key: headerEra, Value: strconv.AppendInt(nil, e.Era, 10)})
	}
	if e.Replayed {
		dst = append(dst, Header{Key: headerReplayed, Value: yes})
	}
	if e.Marks != 0 {
		dst = append(dst, Header{Key: headerMarks, Value: strconv.AppendUint(nil, uint64(e.Marks), 10)})
	}
	if e.Final {
		dst = append(dst, Header{Key: headerFinal, Value: yes})
	}
	if e.NewRoute {
		dst = append(dst, Header{Key: headerNewRoute, Value: yes})
	}
	if e.Handover {
		dst = append(dst, Header{Key: headerHandedOver, Value: yes})
	}
	if e.Seed != "" {
		dst = append(dst, Header{Key: HeaderSeed, Value: []byte(e.Seed)})
	}
	if e.Key != nil {
		dst = append(dst, Header{Key: headerKey, Value: e.Key})
	}
	return dst
}

// Read fills e from a record that Orderly wrote, and reports false for any other record.
func (e *Event) Read(r *Record) bool {
	headers, first := formats.FindOwn(r.Headers)
	if first < 0 {
		return false
	}
	*e = Event{}
	e.Order, e.Payload, e.Headers = r.Key, r.Value, headers[:first:first]
	var rest []byte
	e.Tenant, rest = formats.CutTenant(&headers[first])
	if rest != nil {
		e.Version, rest = formats.CutField(rest)
		e.Origin, rest = formats.CutField(rest)
		if len(rest) > 0 {
			e.ID = rest
		}
	}
	for i := first + 1; i < len(headers); i++ {
		switch value := headers[i].Value; headers[i].Key {
		case HeaderVersion:
			e.Version = value
		case HeaderOrigin:
			e.Origin = value
		case HeaderEventID:
			e.ID = value
		case HeaderTie:
			var err error
			if e.Tie, err = strconv.ParseInt(string(value), 10, 64); err != nil {
				return false
			}
		case headerEra:
			var ok bool
			if e.Era, _, ok = formats.CutNumber(value, formats.EndOfText); !ok {
				return false
			}
		case headerReplayed:
			e.Replayed = true
		case headerMarks:
			marks, _, ok := formats.CutNumber(value, formats.EndOfText)
			if !ok {
				return false
			}
			e.Marks = order.Marks(marks)
		case headerFinal:
			e.Final = true
		case headerNewRoute:
			e.NewRoute = true
		case headerHandedOver:
			e.Handover = true
		case HeaderSeed:
			e.Seed = Seed(value)
		case headerKey:
			e.Key = value
		}
	}
	return len(e.Order) > 0 && e.Origin != nil
}
