package codecs

import (
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/envelopes"
)

// HeaderOldKey has, on the order-keyed topic of a migration, the key that the record would have had on the old topic.
const HeaderOldKey = "orderly.old-key"

// NeedsOldKey reports whether the selectors read something from a record's key that the order id does not say.
func (s Schema) NeedsOldKey() bool {
	s = s.WithDefaults()
	if format := envelopes.Named(s.Format); format != nil && format.ReadsKey && s.OrderField == envelopes.Rule {
		return true
	}
	places := strings.Split(s.OrderField, ",")
	places = slices.DeleteFunc(places, func(place string) bool { return strings.TrimSpace(place) == "@key" })
	places = append(places, s.TenantField, s.VersionField, s.EventIDField, s.TypeField)
	return slices.ContainsFunc(places, func(place string) bool { return strings.Contains(place, "@key") })
}

// withOldKey returns a record as the selectors must see it. It reports false if the record lacks the header for that.
func (p *Parser) withOldKey(r *Record) (_ *Record, ok bool) {
	if p.OldKeyTopic == "" || r.Topic != p.OldKeyTopic {
		return r, true
	}
	moved := *r
	moved.Key = r.Header(HeaderOldKey)
	return &moved, moved.Key != nil
}

func oldKeyMissing() *Refusal {
	return &Refusal{Reason: "old_key_missing", Message: "a selector reads @key, so on the order-keyed topic a record needs the header " +
		HeaderOldKey + ", with the key that it would have had on the old topic"}
}
