// Package envelopes reads well-known event formats: which row or subject an event is about, where it stands in its
// producer's log, and what stays the same when the producer sends it again.
package envelopes

import (
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/selectors"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/state/order"
)

// Rule stands in place of a selector, and leaves the field to the format. Pipelines store what the rules return, so
// a rule must never change for an event that it has accepted.
const Rule = "@format"

// Format is one envelope.
type Format struct {
	Name string
	// HasTenant is false if the envelope names no tenant.
	HasTenant bool
	// Versions is the version mode, and Type the selector of an event's type.
	Versions order.Mode
	Type     string
	// Changes is true for a database's changes. Their values are JSON, and their tombstones only serve compaction.
	Changes bool
	// ReadsKey is true if the order id depends on fields of the record's key.
	ReadsKey bool
	// Row and Deleted select a column, whose name stands for *, in a row's new image and in a delete.
	Row, Deleted string
	// Creates and Deletes are the types of the events that begin and end a row.
	Creates, Deletes []string

	// places are the selectors of what read is given.
	places []string
	read   func(*message, *Change) *selectors.Refusal
}

// All is the formats, with those that are easiest to tell apart first.
var All = []*Format{cloudEvents, debezium, canal, maxwell, dynamoDB, Outbox}

// Named returns a format, or nil.
func Named(name string) *Format {
	if i := slices.IndexFunc(All, func(f *Format) bool { return f.Name == name }); i >= 0 {
		return All[i]
	}
	return nil
}

// Names lists the formats for a message.
func Names() string {
	var names []string
	for _, f := range All {
		names = append(names, f.Name)
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

// Change is what an envelope says of its event. A field that it does not have is nil.
type Change struct {
	Tenant, Order, Version, ID []byte
	// Scope is what the ID is unique within, if that is not the whole source.
	Scope []byte
	// Table is the changed table, where a topic may have several. Row is the Order without it.
	Table, Row []byte
	Marks      order.Marks
	// Partial is true for a delete that may have zeros in place of the columns outside its Key.
	Partial bool
	// Key is the values of the row's primary key, if the record has them.
	Key [][]byte
	// Dataless is true for an event whose null value is no tombstone.
	Dataless bool
}

// Reader reads records of one format. It is safe for concurrent use.
type Reader struct {
	*Format
	fields  *selectors.Extractor
	decoder *payloads.Decoder
}

// Reader compiles the format.
func (f *Format) Reader(decoder *payloads.Decoder) (*Reader, error) {
	fields := make([]selectors.Field, len(f.places))
	for i, place := range f.places {
		fields[i] = selectors.Field{Name: "format", Flag: "--format " + f.Name, Selector: place, Optional: true, Raw: true}
	}
	extractor, err := selectors.NewExtractor(fields...)
	if err != nil {
		return nil, err
	}
	return &Reader{f, extractor.Using(decoder), decoder}, nil
}

// Reasons for which a format refuses a record.
const (
	// Foreign is for a record that does not have the envelope.
	Foreign     = "format_mismatch"
	severalRows = "several_rows"
	keyChanged  = "key_changed"
	truncated   = "table_truncated"
)

// message is a record with the raw JSON at each of its format's places.
type message struct {
	*formats.Record
	format  *Format
	decoder *payloads.Decoder
	raw     [maxPlaces][]byte
}

const maxPlaces = 21

func (m *message) text(place int) []byte { return text(m.raw[place]) }

// key returns the record's key, as JSON if it has a schema.
func (m *message) key() ([]byte, *selectors.Refusal) {
	key, err := m.decoder.Key(m.Record)
	if err == nil {
		return key, nil
	} else if reason, permanent := fault.Reason(err); permanent {
		return nil, &selectors.Refusal{Reason: reason, Message: err.Error()}
	}
	return nil, &selectors.Refusal{Reason: selectors.ReasonUnavailable, Message: err.Error(), Transient: true}
}

func (m *message) foreign(lack string) *selectors.Refusal {
	return refuse(Foreign, "it has no %s, which --format %s needs; `orderly inspect` suggests flags for other events", lack, m.format.Name)
}

func refuse(reason, message string, args ...any) *selectors.Refusal {
	return &selectors.Refusal{Reason: reason, Message: fmt.Sprintf(message, args...)}
}

// noRow is for a record that is passed over like a tombstone.
func noRow(what string) *selectors.Refusal {
	return refuse(reasons.Tombstone, "it is %s, and changes no row; --tombstones skip counts such records and passes over them", what)
}

func truncation() *selectors.Refusal {
	return refuse(truncated, "the table was truncated, which names no row; empty any copy of the table, and discard this entry")
}

// Read fills c from a record, or says why it cannot.
func (x *Reader) Read(r *formats.Record, c *Change) *selectors.Refusal {
	m := message{Record: r, format: x.Format, decoder: x.decoder}
	*c = Change{}
	if refusal := x.fields.Extract(r, m.raw[:len(x.places)]); refusal != nil && (x.Changes || refusal.Transient) {
		if refusal.Reason == "invalid_json" || refusal.Reason == "empty_value" {
			refusal.Message = fmt.Sprintf("the value is not JSON, which --format %s needs; for Avro or Protobuf give --schema-registry or --schema-file", x.Name)
		}
		return refusal
	}
	for i, raw := range m.raw[:len(x.places)] {
		if string(raw) == "null" {
			m.raw[i] = nil
		}
	}
	return x.read(&m, c)
}
