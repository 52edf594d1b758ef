package envelopes

import (
	"github.com/orderly/orderly/internal/selectors"
	"github.com/orderly/orderly/state/order"
)

const (
	ceSpec = iota
	ceID
	ceSource
	ceSubject
	ceSequence
	ceTime
)

var attributes = []string{ceSpec: "specversion", ceID: "id", ceSource: "source", ceSubject: "subject", ceSequence: "sequence", ceTime: "time"}

var cloudEvents = &Format{
	Name: "cloudevents", HasTenant: true, Versions: order.Increasing, Type: "@header:ce_type,type",
	places: attributes, read: readCloudEvent,
}

func readCloudEvent(m *message, c *Change) *selectors.Refusal {
	attribute := m.text
	// In binary mode the value is the event's data, whose fields are no attributes.
	binary := m.Header("ce_specversion") != nil
	if binary {
		attribute = func(i int) []byte { return first(m.Header("ce_" + attributes[i])) }
	}
	if attribute(ceSpec) == nil || attribute(ceID) == nil {
		return m.foreign(`"specversion" and "id", in its value or as ce_ headers`)
	}
	c.Tenant, c.Order, c.Version = attribute(ceSource), attribute(ceSubject), attribute(ceTime)
	if sequence := attribute(ceSequence); isNumber(sequence) {
		c.Version = sequence
	}
	c.ID, c.Scope, c.Dataless = attribute(ceID), attribute(ceSource), binary
	return nil
}
