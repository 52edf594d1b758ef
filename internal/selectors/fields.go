// Package selectors reads fields from the key, headers and value of a record.
package selectors

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/pipeline/fault"
)

// MaxField is the most bytes in a selected field that is not Raw.
const MaxField = 1024

// Field says where one field of an event stands.
type Field struct {
	// Name starts the reason codes about this field, and Flag is what an error tells the user to change.
	Name, Flag string
	// Selector lists places separated by commas; the first that holds a value is used.
	// An empty selector selects nothing.
	Selector string
	Optional bool
	// Integer is true for a field that is never text, so a header that starts like a binary integer is read as one.
	Integer bool
	// Raw selects the value as JSON, of any kind and size. If no place has a value and one has null, so does the
	// field. Content that cannot be read is refused even if the field is optional.
	Raw bool
}

// Refusal says why a record cannot be used.
type Refusal struct {
	// Reason is a stable code.
	Reason  string
	Message string
	// Transient is true if the schema registry gave no answer. The record may be sound, so it is to be read again.
	Transient bool
}

// Err returns the refusal as a handler's error, which is permanent unless the refusal is transient.
func (r *Refusal) Err() error {
	if r.Transient {
		return fault.RetryAfter(time.Second, errors.New(r.Message))
	}
	return fault.Permanent(r.Reason, errors.New(r.Message))
}

// ReasonUnavailable is the reason of a transient refusal.
const ReasonUnavailable = "schema_registry_unavailable"

// Extractor selects fields from records, with at most one pass over the value and one over the key.
// It is safe for concurrent use.
type Extractor struct {
	fields []Field
	places [][]place
	// By payloads.Part, roots has the paths to look for, and slots counts them.
	roots   [2]*node
	slots   [2]int
	decoder *payloads.Decoder
	// hasSchemas is false while every value is JSON or cannot be read.
	hasSchemas bool
	pool       *sync.Pool
}

// NewExtractor compiles the fields' selectors, for JSON.
func NewExtractor(fields ...Field) (*Extractor, error) {
	x := &Extractor{fields: fields, places: make([][]place, len(fields)), roots: [2]*node{{Slot: -1}, {Slot: -1}}}
	for i, f := range fields {
		if f.Selector == "" {
			continue
		}
		places, err := parsePlaces(f.Selector)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Flag, err)
		}
		x.number(places)
		x.places[i] = places
	}
	x.pool = &sync.Pool{New: func() any {
		r := new(reading)
		for part, slots := range x.slots {
			r.passes[part].values = make([][]byte, slots)
		}
		return r
	}}
	return x, nil
}

// number gives each path its slot.
func (x *Extractor) number(places []place) {
	for i := range places {
		p := &places[i]
		x.number(p.parts)
		if p.kind == atPath {
			p.slot = x.roots[p.part].Add(p.path, x.slots[p.part])
			x.slots[p.part] = max(x.slots[p.part], p.slot+1)
		}
	}
}

// Using returns an extractor that also reads what the decoder has schemas for.
func (x *Extractor) Using(decoder *payloads.Decoder) *Extractor {
	using := *x
	using.decoder, using.hasSchemas = decoder, decoder.HasSchemas()
	return &using
}

// OutsideValue returns the first field that may stand in the key or a header.
func (x *Extractor) OutsideValue() (Field, bool) {
	for i, places := range x.places {
		if slices.ContainsFunc(places, place.outsideValue) {
			return x.fields[i], true
		}
	}
	return Field{}, false
}

// NeedsJSON reports whether a required field is looked for in the payload first.
func (x *Extractor) NeedsJSON() bool {
	for i, places := range x.places {
		if !x.fields[i].Optional && len(places) > 0 && places[0].inValue() {
			return true
		}
	}
	return false
}

// Extract sets out[i] to the text of field i, or to nil where there is none. The texts may share r's
// bytes. It selects all it can, and returns the first reason to refuse the record. A transient one comes before others.
func (x *Extractor) Extract(r *formats.Record, out [][]byte) (refusal *Refusal) {
	s := x.pool.Get().(*reading)
	s.passes[payloads.Value].done, s.passes[payloads.Key].done = false, false
	for i := range x.fields {
		text, bad := x.field(s, r, i)
		out[i] = text
		if bad != nil && (refusal == nil || bad.Transient) {
			refusal = bad
		}
	}
	x.pool.Put(s)
	return refusal
}

func (x *Extractor) field(s *reading, r *formats.Record, i int) ([]byte, *Refusal) {
	f := &x.fields[i]
	var unreadable error
	var null []byte
	for j := range x.places[i] {
		text, err := x.read(s, r, f, &x.places[i][j])
		switch {
		case err != nil && !allowsOtherPlaces(err):
			return nil, f.refusal(err)
		case err != nil:
			unreadable = err
		case len(text) > MaxField && !f.Raw:
			return nil, f.refuse("_too_long", "has %d bytes, and the limit is %d", len(text), MaxField)
		case f.Raw && string(text) == "null":
			null = text
		case len(text) > 0:
			return text, nil
		}
	}
	switch {
	case unreadable != nil && (f.Raw || !f.Optional):
		return nil, f.refusal(unreadable)
	case f.Optional || f.Selector == "":
		return null, nil
	default:
		return nil, f.refuse("_missing", "is missing, null or empty")
	}
}

// allowsOtherPlaces is true of content that is not known to have fields. After any other error the field may well
// stand in that place, and the next one could give another id.
func allowsOtherPlaces(err error) bool {
	_, isNotJSON := errors.AsType[notJSON](err)
	reason, _ := fault.Reason(err)
	return isNotJSON || reason == payloads.ReasonNoRegistry
}

// refusal explains an error of [Extractor.read].
func (f *Field) refusal(err error) *Refusal {
	if value, ok := errors.AsType[invalid](err); ok {
		return f.refuse("_invalid", "%s", value)
	}
	content, isNotJSON := errors.AsType[notJSON](err)
	reason, permanent := fault.Reason(err)
	switch {
	case permanent:
		return &Refusal{Reason: reason, Message: err.Error()}
	case !isNotJSON:
		return &Refusal{Reason: ReasonUnavailable, Message: err.Error(), Transient: true}
	case content.part == payloads.Key:
		return f.refuse("_missing", "is not in the key, which is not JSON (%v)", content.error)
	case content.empty:
		return &Refusal{Reason: "empty_value", Message: fmt.Sprintf("the value is empty, but %s looks for %q in it", f.Flag, f.Selector)}
	default:
		return &Refusal{Reason: "invalid_json", Message: fmt.Sprintf(
			"the value is not JSON of at most %d levels (%v); for Avro or Protobuf with no schema id give --schema-file, and for other payloads set %s to @key or @header:NAME",
			maxDepth, content.error, f.Flag)}
	}
}

func (f *Field) refuse(suffix, problem string, args ...any) *Refusal {
	return &Refusal{Reason: f.Name + suffix, Message: fmt.Sprintf("%q %s; %s sets where to look", f.Selector, fmt.Sprintf(problem, args...), f.Flag)}
}

var surrogate = regexp.MustCompile(`(?i)\\ud[89a-f]`)

// scalar returns the text of a raw JSON string or number, and nil for null or no value.
func scalar(raw []byte) ([]byte, bool) {
	if len(raw) == 0 {
		return nil, true
	}
	switch raw[0] {
	case 'n':
		return nil, true
	case '{', '[', 't', 'f':
		return nil, false
	case '"':
		if bytes.IndexByte(raw, '\\') < 0 {
			return raw[1 : len(raw)-1], true
		}
		var text string
		err := json.Unmarshal(raw, &text)
		// Every half of a surrogate pair, and every stray byte, decodes to U+FFFD, which would merge distinct ids.
		return []byte(text), err == nil && utf8.Valid(raw) && (!strings.Contains(text, "\uFFFD") || !surrogate.Match(raw))
	default:
		return raw, true
	}
}
