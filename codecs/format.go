package codecs

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/orderly/orderly/internal/envelopes"
	"github.com/orderly/orderly/internal/selectors"
	"github.com/orderly/orderly/state/order"
)

// Row says where a format's events have the row that they change. It is zero for other events.
type Row struct {
	// Fields selects a column of the row's new image, and Deleted a column of a delete. * stands for the column's name.
	Fields, Deleted string
	// DeleteTypes are the values of [Parser.Type] that mean a delete.
	DeleteTypes []string
}

// Row returns where the schema's format has its rows.
func (s Schema) Row() Row {
	format := envelopes.Named(s.Format)
	if format == nil {
		return Row{}
	}
	return Row{format.Row, format.Deleted, format.Deletes}
}

// withFormat fills the zero fields that the format has a value for.
func (s Schema) withFormat() Schema {
	format := envelopes.Named(s.Format)
	if format == nil {
		return s
	}
	if !format.HasTenant {
		s.TenantField = cmp.Or(s.TenantField, None)
	}
	if format.Changes {
		s.Tombstones = cmp.Or(s.Tombstones, "skip")
	}
	if format.Versions != order.Arrival {
		s.VersionField = cmp.Or(s.VersionField, envelopes.Rule)
	}
	s.TenantField, s.OrderField = cmp.Or(s.TenantField, envelopes.Rule), cmp.Or(s.OrderField, envelopes.Rule)
	s.EventIDField, s.TypeField = cmp.Or(s.EventIDField, envelopes.Rule), cmp.Or(s.TypeField, format.Type)
	s.Duplicates = cmp.Or(s.Duplicates, ByID)
	if s.Versions == "" && format.Versions == order.Arrival && s.VersionField != "" && s.VersionField != None {
		s.Versions = order.Increasing // a version that was named is meant to be read
	}
	s.Versions = cmp.Or(s.Versions, format.Versions)
	return s
}

// selector returns what the extractor should look for: nothing, if the field is absent or left to the format.
func (s Schema) selector(absent bool, selector string) string {
	if absent || s.Format != "" && selector == envelopes.Rule {
		return ""
	}
	return selector
}

// envelope compiles the schema's format, and returns nil if it has none.
func (s Schema) envelope() (*envelopes.Reader, error) {
	if s.Format == "" {
		return nil, nil
	}
	format := envelopes.Named(s.Format)
	if format == nil {
		return nil, fmt.Errorf("--format is %q, and must be one of %s", s.Format, envelopes.Names())
	}
	return format.Reader(s.decoder)
}

// The fields that a parser selects.
const (
	atOrder = iota
	atTenant
	atVersion
	atID
)

// readEnvelope finds the fields that are left to the format, and sets e's marks. selected is why the selectors have refused the record.
func (p *Parser) readEnvelope(r *Record, e *Event, found *[5][]byte, selected *Refusal) *Refusal {
	var c envelopes.Change
	refusal := p.envelope.Read(r, &c)
	if selected != nil && (refusal == nil || selected.Transient) {
		refusal = selected
	}
	if p.TenantField != envelopes.Rule && c.Scope != nil {
		c.ID = envelopes.Join(c.Scope, c.ID)
	}
	for i, f := range [...]struct {
		reason, flag, selector string
		value                  []byte
	}{
		atOrder:   {"order_id", "--order-field", p.OrderField, c.Order},
		atTenant:  {"tenant", "--tenant-field", p.TenantField, c.Tenant},
		atVersion: {"version", "--version-field", p.VersionField, c.Version},
		atID:      {"event_id", "--event-id-field", p.EventIDField, c.ID},
	} {
		ruled := f.selector == envelopes.Rule && (i != atVersion || p.Versions != order.Arrival)
		if ruled {
			found[i] = f.value
		}
		switch {
		case refusal != nil:
		case ruled && len(f.value) == 0 && i == atOrder && c.Partial && c.Key != nil:
			refusal = &Refusal{Reason: "order_id_missing", Message: "this delete has only the row's key, and the row's other changes go by its column id; " +
				"replay this entry with the id in its --payload, and set the table's REPLICA IDENTITY to FULL"}
		case ruled && len(f.value) == 0 && i != atID:
			refusal = &Refusal{Reason: f.reason + "_missing", Message: fmt.Sprintf("--format %s finds none in this event; %s sets where to look", p.Format, f.flag)}
		case ruled && len(f.value) > selectors.MaxField:
			refusal = &Refusal{Reason: f.reason + "_too_long", Message: fmt.Sprintf("it has %d bytes, and the limit is %d", len(f.value), selectors.MaxField)}
		case c.Partial && i <= atTenant && blanked(found[i], c.Key) && (i == atTenant || c.Key != nil):
			refusal = &Refusal{Reason: f.reason + "_missing", Message: fmt.Sprintf("%s finds %q in a delete, which Postgres sends with only the row's key; "+
				"set the table's REPLICA IDENTITY to FULL, and replay this entry with the true value in its --payload", f.flag, found[i])}
		}
	}
	if c.Marks&order.Overlapping != 0 && !bytes.Equal(found[atOrder], c.Order) && !bytes.Equal(found[atOrder], c.Row) {
		// No lock keeps the rows of one order in the log's sequence, so such a change may follow any other.
		c.Marks |= order.Snapshot
	}
	if p.VersionField != envelopes.Rule || p.Versions != order.Increasing {
		c.Marks &^= order.Snapshot | order.Overlapping
	}
	if p.EventIDField != envelopes.Rule {
		c.Marks &^= order.Inferred
	}
	e.Marks = c.Marks
	if c.Dataless && e.Payload == nil {
		e.Payload = []byte{}
	}
	return refusal
}

// blanked reports whether a delete's value may be the zero that Debezium puts in a column outside the key.
func blanked(value []byte, key [][]byte) bool {
	return len(value) > 0 && len(bytes.Trim(value, "0-")) == 0 && !slices.ContainsFunc(key, func(k []byte) bool { return bytes.Equal(k, value) })
}
