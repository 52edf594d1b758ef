package serve

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/schematest"
	"github.com/orderly/orderly/test/stagetest"
)

func TestOlderEntriesShowOnceNewerOnesAreRepaired(t *testing.T) {
	t.Parallel()
	const older, newer = 7, 120
	p := stagetest.New(t, 1)
	p.Start(p.Rekey()).Drain().Stop()
	began := time.Now()
	write := func(from, to int, repair formats.Action) {
		var records []*kgo.Record
		for n := from; n < to; n++ {
			entry := formats.Quarantined{ID: fmt.Sprint(n), Stage: "stage", Reason: "bad", Repair: repair}
			entry.Record.Topic = p.Source
			records = append(records, &kgo.Record{
				Topic: catalog.QuarantineTopic(p.Config.Name), Headers: entry.Encode(1 << 20)[0].Headers, Timestamp: began.Add(time.Duration(n) * time.Millisecond),
			})
		}
		p.ProduceTo(0, records...)
	}
	write(0, older+newer, "")
	write(0, 1, "") // a worker's crash can write an entry twice
	s, _ := start(p, Config{})
	await(t, s, "/api/quarantine", func(q Quarantine) bool { return q.Open == older+newer && len(q.Latest) == 100 })
	write(older, older+newer, formats.Discard)
	await(t, s, "/api/quarantine", func(q Quarantine) bool { return q.Open == older && len(q.Latest) == older && q.Latest[0].ID == "6" })
}

func TestThePageShowsAvroAsJSON(t *testing.T) {
	t.Parallel()
	const event = `{"tenant_id":"acme","order_id":"","version":1,"type":"paid","cents":7}`
	p, registry := stagetest.New(t, 1), schematest.Start(t)
	p.Produce(p.Raw("acme", string(registry.Avro(schematest.AvroV1)(event))))
	rekey := p.Rekey()
	rekey.Stage.Registry = registry.Flags()
	p.Start(rekey).Drain().Stop()
	s, _ := start(p, Config{})
	await(t, s, "/api/quarantine", func(q Quarantine) bool { return len(q.Latest) == 1 && q.Latest[0].Preview == event })
}

func TestEntriesAreFilteredCountedAndPaged(t *testing.T) {
	t.Parallel()
	const entries = 2500
	p := stagetest.New(t, 1)
	p.Start(p.Rekey()).Drain().Stop()
	p.FillQuarantine(entries, func(n int) (tenant, order string) { return fmt.Sprint("t", n%1200), fmt.Sprint("o", n) })
	s, _ := start(p, Config{})
	await(t, s, "/api/quarantine?limit=1", func(q Quarantine) bool { return q.Open == entries })
	get := func(parameters string) Quarantine {
		return await(t, s, "/api/quarantine?"+parameters, func(q Quarantine) bool { return q.Problem == "" })
	}
	n := entries
	for after, last := "", false; !last; {
		page := get("limit=700&after=" + after)
		for _, e := range page.Latest {
			n--
			if string(e.Order) != fmt.Sprint("o", n) || page.Total != entries {
				t.Fatalf("entry %d of %d is %+v", n, page.Total, e)
			}
		}
		after, last = page.Next, page.Next == ""
	}
	if n != 0 {
		t.Errorf("the pages lack %d entries", n)
	}
	for filter, want := range map[string]string{
		"tenant=t5": "[o2405 o1205 o5]", "order=o7&tenant=t7": "[o7]", "order=o7&tenant=t8": "[]", "status=discarded": "[]",
		"order=o7&reason=version_missing&status=all&stage=" + p.Config.Name + ".rekey": "[o7]", "reason=other": "[]", "stage=other": "[]",
	} {
		page := get(filter)
		var orders []query.Text
		for _, e := range page.Latest {
			orders = append(orders, e.Order)
		}
		if fmt.Sprint(orders) != want || page.Total != len(orders) || page.Open != entries {
			t.Errorf("%s gives %v, and counts %d", filter, orders, page.Total)
		}
	}
}

func TestAnEntryIsReadWholeUntilItsRecordsAreGone(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Start(p.Rekey()).Drain().Stop()
	value, topic := strings.Repeat("é", 1000), catalog.QuarantineTopic(p.Config.Name)
	for _, id := range []string{"first", "second"} {
		entry := formats.Quarantined{ID: id, Stage: "stage", Reason: "invalid_json", Record: formats.FromKafka(p.Raw("t", value))}
		for _, part := range entry.Encode(1200) {
			p.ProduceTo(0, &kgo.Record{Topic: topic, Value: part.Value, Headers: part.Headers})
		}
	}
	s, _ := start(p, Config{})
	for _, id := range []string{"first", "second"} {
		r := await(t, s, "/api/entry?id="+id, func(Record) bool { return true })
		if r.Value.String() != value || !strings.Contains(r.Advice, "not JSON") {
			t.Errorf("entry %s is %+v", id, r)
		}
	}
	records := p.Read(topic)
	if len(records) < 4 {
		t.Fatalf("the entries were not split: %d records", len(records))
	}
	var cut kadm.Offsets
	cut.AddOffset(topic, 0, records[len(records)/2].Offset, -1)
	deleted, err := p.Admin.DeleteRecords(t.Context(), cut)
	check(t, errors.Join(err, deleted.Error()))
	await(t, s, "/api/quarantine", func(q Quarantine) bool { return q.Open == 1 && q.Latest[0].ID == "second" })
	if status, _, body := fetch(t, s, http.MethodGet, "/api/entry?id=first", nil); status == http.StatusOK {
		t.Errorf("a deleted entry is %s", body)
	}
}
