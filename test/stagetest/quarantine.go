package stagetest

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/topology"
)

// WriteQuarantine writes entries, or notes of their repair, with the time that each has.
func (p *Pipeline) WriteQuarantine(entries ...*formats.Quarantined) {
	var records []*kgo.Record
	for _, entry := range entries {
		for _, part := range entry.Encode(1 << 20) {
			record := &kgo.Record{Topic: catalog.QuarantineTopic(p.Config.Name), Key: part.Key, Value: part.Value, Timestamp: entry.At}
			record.Headers = append(record.Headers, part.Headers...)
			records = append(records, record)
		}
	}
	p.ProduceTo(0, records...)
}

// FillQuarantine writes open entries that park nothing, as if the rekey had refused an event of each order.
// They are a millisecond apart, and the last is from now.
func (p *Pipeline) FillQuarantine(count int, orderOf func(n int) (tenant, order string)) {
	var entries []*formats.Quarantined
	now := time.Now()
	for n := range count {
		tenant, order := orderOf(n)
		entries = append(entries, &formats.Quarantined{
			ID: fmt.Sprintf("%016x", uint64(n)*0xD1B54A32D192ED03), Stage: topology.RekeyGroup(p.Config.Name),
			Reason: "version_missing", Message: "the event has no version", Record: formats.FromKafka(p.Event(tenant, order, 1)),
			At: now.Add(time.Duration(n+1-count) * time.Millisecond),
		})
		if len(entries) == 20_000 || n == count-1 {
			p.WriteQuarantine(entries...)
			entries = nil
		}
	}
}
