package ingest

import (
	"reflect"
	"testing"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/order"
)

func TestASelectedRecordGivesTheEventThatParsingDoes(t *testing.T) {
	selected := 0
	for _, schema := range []codecs.Schema{
		{FinalTypes: []string{"done"}},
		{TenantField: codecs.None, EventIDField: codecs.None, Versions: order.Arrival},
		{OrderField: "@key", Versions: order.Increasing},
		{Format: "debezium"},
	} {
		source, err := Of(&topology.Source{Topic: "s", Schema: schema})
		if err != nil {
			t.Fatal(err)
		}
		for _, value := range []string{
			`{"tenant_id":"t","order_id":"o","version":1}`,
			`{"tenant_id":7,"order_id":"\u00e9\n","version":"2e1","event_id":"e","type":"done"}`,
			`{"tenant_id":"t","order_id":"o","version":"2026-01-02 03:04:05"}`,
			`{"tenant_id":"t","version":1}`, `{`,
			`{"op":"r","after":{"id":1},"source":{"lsn":5}}`,
		} {
			for _, replay := range []bool{false, true} {
				r := codecs.Record{Position: codecs.Position{Topic: "s", Offset: 9}, Key: []byte("k"), Value: []byte(value), Headers: []codecs.Header{{Key: "h"}}}
				var got, want codecs.Event
				if replay {
					source.Parse(&r, &want)
					want.MarkReplay(&r, "key")
				}
				wantRefusal, wantKey := source.Parse(&r, &want), source.OrderOf(nil, &r)
				if found := source.Select(append(make([]byte, 0, 20), "before"...), &r)[len("before"):]; len(found) > 0 {
					r.Selected = found
					selected++
				}
				refusal := source.Parse(&r, &got)
				if !reflect.DeepEqual(got, want) || !reflect.DeepEqual(refusal, wantRefusal) || string(source.OrderOf(nil, &r)) != string(wantKey) {
					t.Errorf("%s: got %+v and %v, want %+v and %v", value, got, refusal, want, wantRefusal)
				}
			}
		}
	}
	if selected != 10 {
		t.Errorf("%d records were selected", selected)
	}
}

// A field that the parser fills must also go through Select, or a fetched record would lose it.
func TestSelectKnowsEveryFieldOfAnEvent(t *testing.T) {
	known := map[string]bool{
		"Origin": true, "Order": true, "Tenant": true, "Version": true, "ID": true, "Final": true, "Marks": true, "Payload": true, "Headers": true,
		"Replayed": true, "Key": true, "original": true, // only in replays, which are not selected
		"Tie": true, "Era": true, "NewRoute": true, "Handover": true, "Seed": true, // set after parsing
	}
	for field := range reflect.TypeFor[codecs.Event]().Fields() {
		if !known[field.Name] {
			t.Errorf("if codecs.Parser.Parse sets Event.%s, carry it in selected.go; then list it here", field.Name)
		}
	}
}
