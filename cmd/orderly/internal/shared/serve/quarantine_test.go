package serve

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/test/schematest"
	"github.com/orderly/orderly/test/stagetest"
)

func TestOlderEntriesShowOnceNewerOnesAreRepaired(t *testing.T) {
	t.Parallel()
	const older, newer = 7, keptEntries + 20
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
	await(t, s, "/api/quarantine", func(q Quarantine) bool { return q.Open == older+newer && len(q.Latest) == latestEntries })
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
