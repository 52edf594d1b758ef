package repair

import (
	"testing"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
)

func TestATimersEntryHasItsOrderAndName(t *testing.T) {
	due := formats.Due{Timer: formats.Timer{Name: "unpaid", At: 60_000}, Unlisted: true}
	entry, err := new(connection).describe(&formats.Quarantined{Message: "broken", Record: formats.Record{
		Position: formats.Position{Topic: "orders.sequenced", Offset: formats.TimerOffset},
		Key:      []byte("o-17"), Value: due.Append(nil), Headers: []formats.Header{{Key: codecs.HeaderTenant, Value: []byte("acme")}},
	}}, catalog.Repaired{})
	if err != nil || entry.Tenant != "acme" || entry.Order != "o-17" || entry.Message != `timer "unpaid", due 1970-01-01T00:01:00Z: broken` {
		t.Errorf("the entry is %+v (%v)", entry, err)
	}
}
