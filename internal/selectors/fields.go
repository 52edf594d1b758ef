// Package selectors reads fields from the key, headers and JSON payload of a record.
package selectors

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/orderly/orderly/internal/formats"
)

// MaxField is the most bytes in a selected field.
const MaxField = 1024

// Field says where one field of an event stands.
type Field struct {
	// Name starts the reason codes about this field, and Flag is what an error tells the user to change.
	Name, Flag string
	// Selector lists places separated by commas; the first that holds a value is used.
	// An empty selector selects nothing.
	Selector string
	Optional bool
}

// Refusal says why a record cannot be used.
type Refusal struct {
	// Reason is a stable code.
	Reason  string
	Message string
}

// Extractor selects fields from records, with at most one pass over the payload.
// It is safe for concurrent use.
type Extractor struct {
	fields []Field
	places [][]place
	root   node
	slots  int
	pool   sync.Pool
}

// NewExtractor compiles the fields' selectors.
func NewExtractor(fields ...Field) (*Extractor, error) {
	x := &Extractor{fields: fields, places: make([][]place, len(fields)), root: node{slot: -1}}
	for i, f := range fields {
		if f.Selector == "" {
			continue
		}
		places, err := parsePlaces(f.Selector)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Flag, err)
		}
		for j, p := range places {
			if p.path != nil {
				places[j].slot = x.root.add(p.path, x.slots)
				x.slots = max(x.slots, places[j].slot+1)
			}
		}
		x.places[i] = places
	}
	x.pool.New = func() any { return &scanner{scan: scan{values: make([][]byte, x.slots)}} }
	return x, nil
}

// OutsideValue returns the first field that may stand in the key or a header.
func (x *Extractor) OutsideValue() (Field, bool) {
	for i, places := range x.places {
		if slices.ContainsFunc(places, func(p place) bool { return p.path == nil }) {
			return x.fields[i], true
		}
	}
	return Field{}, false
}

// NeedsJSON reports whether a required field is looked for in the payload first.
func (x *Extractor) NeedsJSON() bool {
	for i, places := range x.places {
		if !x.fields[i].Optional && len(places) > 0 && places[0].path != nil {
			return true
		}
	}
	return false
}

// scanner holds what the pass over a payload found, once it is made.
type scanner struct {
	scan
	done bool
	err  error
}

// Extract sets out[i] to the text of field i, or to nil where there is none. The texts may share r's
// bytes. It selects all it can, and returns the first reason to refuse the record.
func (x *Extractor) Extract(r *formats.Record, out [][]byte) (refusal *Refusal) {
	s := x.pool.Get().(*scanner)
	s.done = false
	for i := range x.fields {
		text, bad := x.field(s, r, i)
		out[i] = text
		if refusal == nil {
			refusal = bad
		}
	}
	x.pool.Put(s)
	return refusal
}

func (x *Extractor) field(s *scanner, r *formats.Record, i int) ([]byte, *Refusal) {
	f := &x.fields[i]
	var unreadable error
	for j := range x.places[i] {
		var text []byte
		switch p := &x.places[i][j]; {
		case p.key:
			text = r.Key
		case p.path == nil:
			text = r.Header(p.header)
		default:
			if !s.done {
				s.text = formats.Unframe(r.Value)
				s.done, s.err = true, s.document(&x.root)
			}
			unreadable = s.err
			if unreadable != nil {
				continue
			}
			var ok bool
			if text, ok = scalar(s.values[p.slot]); !ok {
				return nil, f.refuse("_invalid", "is %.60q, which is not a number or well-formed text", s.values[p.slot])
			}
		}
		if len(text) > MaxField {
			return nil, f.refuse("_too_long", "has %d bytes, and the limit is %d", len(text), MaxField)
		}
		if len(text) > 0 {
			return text, nil
		}
	}
	switch {
	case f.Optional || f.Selector == "":
		return nil, nil
	case unreadable == nil:
		return nil, f.refuse("_missing", "is missing, null or empty")
	case len(r.Value) == 0:
		return nil, &Refusal{"empty_value", fmt.Sprintf("the value is empty, but %s looks for %q in it", f.Flag, f.Selector)}
	default:
		return nil, &Refusal{"invalid_json", fmt.Sprintf(
			"the value is not JSON of at most %d levels (%v); for other payloads set %s to @key or @header:NAME", maxDepth, unreadable, f.Flag)}
	}
}

func (f *Field) refuse(suffix, problem string, args ...any) *Refusal {
	return &Refusal{f.Name + suffix, fmt.Sprintf("%q %s; %s sets where to look", f.Selector, fmt.Sprintf(problem, args...), f.Flag)}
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
