package codecs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/envelopes"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/selectors"
	"github.com/orderly/orderly/internal/versions"
	"github.com/orderly/orderly/state/order"
)

// None as the tenant or event id selector says that events have no such field.
const None = "none"

// Schema says how to read a source's events. A zero field has its format's value, or else the default that its
// flag's help names.
type Schema struct {
	Format       string     `json:"format,omitempty" group:"Events" placeholder:"NAME" help:"The events' envelope, which sets the flags below that are not given: canal, cloudevents, debezium, debezium-outbox, dynamodb or maxwell."`
	TenantField  string     `json:"tenant_field" group:"Events" placeholder:"PLACE" help:"Where the tenant is: a dotted path, @key, @key.PATH, @header:NAME or @all:A+B, or several with commas; none for one tenant (default: tenant_id)."`
	OrderField   string     `json:"order_field" group:"Events" placeholder:"PLACE" help:"Where the order id is (default: order_id)."`
	VersionField string     `json:"version_field" group:"Events" placeholder:"PLACE" help:"Where the version is (default: version)."`
	EventIDField string     `json:"event_id_field" group:"Events" name:"event-id-field" placeholder:"PLACE" help:"Where the optional event id is, or none (default: event_id)."`
	Versions     order.Mode `json:"versions" group:"Events" placeholder:"MODE" help:"dense: 1, 2, 3; increasing: numbers or times that never fall; arrival: no version field (default: dense)."`
	FirstVersion string     `json:"first_version" group:"Events" placeholder:"N" help:"The first dense version: 0 or 1 (default: 1)."`

	// The rest does not change what stored state means.

	TypeField  string   `json:"type_field" group:"Events" placeholder:"PLACE" help:"Where the event's type is, for settings that name types (default: type)."`
	FinalTypes []string `json:"final_types,omitempty" group:"Events" placeholder:"TYPE" help:"Types of event that finish an order, for --expire-finished and --route-to."`
	Tombstones string   `json:"tombstones" group:"Events" placeholder:"WHAT" help:"What to do with a record whose value is null: quarantine it, or skip and count it (default: quarantine)."`
	Duplicates string   `json:"duplicates" group:"Events" placeholder:"RULE" help:"What to do with a repeated event id whose bytes differ: content quarantines it, and id drops and counts it (default: content)."`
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
	s = s.withFormat()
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
	return order.Rules{Mode: s.Versions, First: versions.Number([]byte(s.FirstVersion)), ByID: s.Duplicates == ByID, LongReplays: s.Format != ""}
}

// Follows reports why state made under an earlier schema would be misread under s. Adding places at the end of
// a selector is allowed.
func (s Schema) Follows(earlier Schema) error {
	var errs []error
	for _, f := range []struct{ flag, was, is string }{
		{"--format", earlier.Format, s.Format},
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
	envelope          *envelopes.Reader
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
	envelope, err := s.envelope()
	if err != nil {
		return nil, err
	}
	kind := selectors.Field{Name: "type", Flag: "--type-field", Selector: s.TypeField, Optional: true}
	typeField, err := selectors.NewExtractor(kind)
	if err != nil {
		return nil, err
	}
	kind.Selector = s.selector(len(s.FinalTypes) == 0, kind.Selector)
	fields, err := selectors.NewExtractor(
		selectors.Field{Name: "order_id", Flag: "--order-field", Selector: s.selector(false, s.OrderField)},
		selectors.Field{Name: "tenant", Flag: "--tenant-field", Selector: s.selector(s.TenantField == None, s.TenantField)},
		selectors.Field{Name: "version", Flag: "--version-field", Selector: s.selector(s.Versions == order.Arrival, s.VersionField), Integer: true},
		selectors.Field{Name: "event_id", Flag: "--event-id-field", Selector: s.selector(s.EventIDField == None, s.EventIDField), Optional: true},
		kind,
	)
	if err != nil {
		return nil, err
	}
	return &Parser{s, fields.Using(s.decoder), typeField.Using(s.decoder), envelope}, nil
}

// JSON reports whether the payloads are read as JSON, as Avro and Protobuf are.
func (p *Parser) JSON() bool { return p.fields.NeedsJSON() || p.envelope != nil && p.envelope.Changes }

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
	e.Payload = r.Value
	if p.envelope != nil {
		refusal = p.readEnvelope(r, e, &found, refusal)
	}
	e.Order, e.Tenant, e.ID, e.Headers = found[atOrder], found[atTenant], found[atID], r.Headers
	e.Origin = r.AppendOrigin(origin)
	e.readReplay()
	e.Final = found[4] != nil && slices.Contains(p.FinalTypes, string(found[4]))
	if e.Payload == nil && (refusal == nil || !refusal.Transient) {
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
	if p.envelope != nil {
		p.readEnvelope(r, new(Event), &found, nil)
	}
	return found[atOrder], found[atTenant]
}

// Type returns the type of an event, or nil.
func (p *Parser) Type(r *Record) []byte {
	kind, _ := p.ReadType(r)
	return kind
}
