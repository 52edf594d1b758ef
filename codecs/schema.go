package codecs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/selectors"
	"github.com/orderly/orderly/internal/versions"
	"github.com/orderly/orderly/state/order"
)

// None as the tenant or event id selector says that events have no such field.
const None = "none"

// Schema says how to read a source's events. A zero field has the default that its flag has.
type Schema struct {
	TenantField  string     `json:"tenant_field" group:"Events" default:"tenant_id" placeholder:"PLACE" help:"Where the tenant is: a dotted path, @key, @key.PATH, @header:NAME or @all:A+B, or several with commas; none for one tenant (default: tenant_id)."`
	OrderField   string     `json:"order_field" group:"Events" default:"order_id" placeholder:"PLACE" help:"Where the order id is (default: order_id)."`
	VersionField string     `json:"version_field" group:"Events" default:"version" placeholder:"PLACE" help:"Where the version is (default: version)."`
	EventIDField string     `json:"event_id_field" group:"Events" name:"event-id-field" default:"event_id" placeholder:"PLACE" help:"Where the optional event id is, or none (default: event_id)."`
	Versions     order.Mode `json:"versions" group:"Events" enum:"dense,increasing,arrival" default:"dense" help:"dense: 1, 2, 3; increasing: numbers or times that never fall; arrival: no version field."`
	FirstVersion string     `json:"first_version" group:"Events" enum:"0,1" default:"1" help:"The first dense version: 0 or 1."`

	// The rest does not change what stored state means.

	TypeField  string   `json:"type_field" group:"Events" default:"type" placeholder:"PLACE" help:"Where the event's type is, for settings that name types (default: type)."`
	FinalTypes []string `json:"final_types,omitempty" group:"Events" placeholder:"TYPE" help:"Types of event that finish an order, for --expire-finished."`
	Tombstones string   `json:"tombstones" group:"Events" enum:"quarantine,skip" default:"quarantine" help:"What to do with a record whose value is null: quarantine, or count and skip."`
	Duplicates string   `json:"duplicates" group:"Events" enum:"content,id" default:"content" help:"What to do with a repeated event id whose bytes differ: content quarantines it, and id drops and counts it."`
	// OldKeyTopic is the topic on which @key reads [HeaderOldKey]. The pipeline sets it when a migration begins.
	OldKeyTopic string `json:"old_key_topic,omitempty" kong:"-"`

	decoder *Decoder
}

// The values of --duplicates.
const (
	ByContent = "content"
	ByID      = "id"
)

// WithDefaults fills the zero fields.
func (s Schema) WithDefaults() Schema {
	s.TenantField, s.OrderField = cmp.Or(s.TenantField, "tenant_id"), cmp.Or(s.OrderField, "order_id")
	s.VersionField, s.EventIDField = cmp.Or(s.VersionField, "version"), cmp.Or(s.EventIDField, "event_id")
	s.Versions, s.FirstVersion = cmp.Or(s.Versions, order.Dense), cmp.Or(s.FirstVersion, "1")
	s.TypeField, s.Tombstones = cmp.Or(s.TypeField, "type"), cmp.Or(s.Tombstones, "quarantine")
	s.Duplicates = cmp.Or(s.Duplicates, ByContent)
	return s
}

// Rules returns how the schema's versions are sequenced.
func (s Schema) Rules() order.Rules {
	s = s.WithDefaults()
	return order.Rules{Mode: s.Versions, First: versions.Number([]byte(s.FirstVersion)), ByID: s.Duplicates == ByID}
}

// Follows reports why state made under an earlier schema would be misread under s. Adding places at the end of
// a selector is allowed.
func (s Schema) Follows(earlier Schema) error {
	var errs []error
	for _, f := range []struct{ flag, was, is string }{
		{"--tenant-field", earlier.TenantField, s.TenantField},
		{"--order-field", earlier.OrderField, s.OrderField},
		{"--version-field", earlier.VersionField, s.VersionField},
		{"--event-id-field", earlier.EventIDField, s.EventIDField},
		{"--versions", string(earlier.Versions), string(s.Versions)},
		{"--first-version", earlier.FirstVersion, s.FirstVersion},
	} {
		if f.is != f.was && (f.was == None || !strings.HasPrefix(f.is, f.was+",")) {
			errs = append(errs, fmt.Errorf("%s is %q, but was %q", f.flag, f.is, f.was))
		}
	}
	return errors.Join(errs...)
}

// Parser reads source records by a schema. It is safe for concurrent use.
type Parser struct {
	Schema
	fields, typeField *selectors.Extractor
}

// Parser checks the schema and compiles it.
func (s Schema) Parser() (*Parser, error) {
	s = s.WithDefaults()
	switch {
	case !slices.Contains([]order.Mode{order.Dense, order.Increasing, order.Arrival}, s.Versions):
		return nil, fmt.Errorf("--versions is %q, and must be dense, increasing or arrival", s.Versions)
	case s.FirstVersion != "0" && s.FirstVersion != "1":
		return nil, fmt.Errorf("--first-version is %q, and must be 0 or 1", s.FirstVersion)
	case s.Tombstones != "quarantine" && s.Tombstones != "skip":
		return nil, fmt.Errorf("--tombstones is %q, and must be quarantine or skip", s.Tombstones)
	case s.Duplicates != ByContent && s.Duplicates != ByID:
		return nil, fmt.Errorf("--duplicates is %q, and must be content or id", s.Duplicates)
	case s.VersionField == None && s.Versions != order.Arrival:
		return nil, errors.New("events without a version need --versions arrival")
	}
	unless := func(absent bool, selector string) string {
		if absent {
			return ""
		}
		return selector
	}
	kind := selectors.Field{Name: "type", Flag: "--type-field", Selector: s.TypeField, Optional: true}
	typeField, err := selectors.NewExtractor(kind)
	if err != nil {
		return nil, err
	}
	kind.Selector = unless(len(s.FinalTypes) == 0, kind.Selector)
	fields, err := selectors.NewExtractor(
		selectors.Field{Name: "order_id", Flag: "--order-field", Selector: s.OrderField},
		selectors.Field{Name: "tenant", Flag: "--tenant-field", Selector: unless(s.TenantField == None, s.TenantField)},
		selectors.Field{Name: "version", Flag: "--version-field", Selector: unless(s.Versions == order.Arrival, s.VersionField), Integer: true},
		selectors.Field{Name: "event_id", Flag: "--event-id-field", Selector: unless(s.EventIDField == None, s.EventIDField), Optional: true},
		kind,
	)
	if err != nil {
		return nil, err
	}
	return &Parser{s, fields.Using(s.decoder), typeField.Using(s.decoder)}, nil
}

// JSON reports whether the payloads are read as JSON, as Avro and Protobuf are.
func (p *Parser) JSON() bool { return p.fields.NeedsJSON() }

// Parse fills e from a source record, or says why it cannot. Even then e has the fields that could be read.
// If e.Origin is empty and has room, the origin is written there.
func (p *Parser) Parse(r *Record, e *Event) *Refusal {
	origin := e.Origin
	if len(origin) > 0 || cap(origin) == 0 {
		origin = make([]byte, 0, len(r.Topic)+32)
	}
	var found [5][]byte
	r, keyed := p.withOldKey(r)
	refusal := p.fields.Extract(r, found[:])
	if !keyed {
		refusal = oldKeyMissing()
	}
	*e = Event{}
	e.Order, e.Tenant, e.ID, e.Payload, e.Headers = found[0], found[1], found[3], r.Value, r.Headers
	e.Origin = r.AppendOrigin(origin)
	e.readReplay()
	e.Final = found[4] != nil && slices.Contains(p.FinalTypes, string(found[4]))
	if r.Value == nil && (refusal == nil || !refusal.Transient) {
		return &Refusal{Reason: reasons.Tombstone, Message: "the value is null; --tombstones skip counts such records and passes over them"}
	}
	if refusal != nil || p.Versions == order.Arrival {
		return refusal
	}
	var err error
	if e.Version, err = p.Versions.Canonical(found[2]); err != nil {
		return &Refusal{Reason: "version_invalid", Message: fmt.Sprintf("version %.60q %v", found[2], err)}
	}
	return nil
}

// Identify returns a source record's order id and tenant, as far as they can be read.
func (p *Parser) Identify(r *Record) (order, tenant []byte) {
	var found [5][]byte
	r, _ = p.withOldKey(r)
	p.fields.Extract(r, found[:])
	return found[0], found[1]
}

// Type returns the type of an event, or nil.
func (p *Parser) Type(r *Record) []byte {
	var found [1][]byte
	r, _ = p.withOldKey(r)
	p.typeField.Extract(r, found[:])
	return found[0]
}
