package work

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// produce returns once Kafka has every record, or ctx has ended.
func (r *runner) produce(ctx context.Context, records []*kgo.Record) error {
	err := r.cluster.Client.ProduceSync(ctx, records...).FirstErr()
	if err == nil {
		return nil
	}
	// One at a time, since the client's batch can be over a topic's limit.
	for _, record := range records {
		if err := r.retryWrite(ctx, func() error { return r.cluster.Client.ProduceSync(ctx, record).FirstErr() }); err != nil {
			return err
		}
	}
	return nil
}

// quarantineJob writes a job to the quarantine, unless it is erased.
func (r *runner) quarantineJob(ctx context.Context, j *job, reason, message string) error {
	if err := r.markUsed(ctx); err != nil {
		return err
	}
	var erased bool
	err := r.retryWrite(ctx, func() (err error) {
		erased, err = r.erased(j)
		return err
	})
	if erased || err != nil {
		return err
	}
	// A job that runs again after a seek must not vanish into an entry that an operator has closed.
	for r.records.Settings.Has(r.repairedKey(j.id(r.Stage()))) {
		j.Replays = j.id(r.Stage())
	}
	entry := formats.Quarantined{
		ID: j.id(r.Stage()), Stage: r.Stage(), Reason: reason, Message: formats.Shorten(message),
		Row: []byte(j.IdempotencyKey), Record: j.Record,
	}
	entry.Record.Headers = append(slices.Clip(j.Headers),
		codecs.Header{Key: headerDeliveries, Value: strconv.AppendInt(nil, int64(j.Deliveries), 10)},
		codecs.Header{Key: headerAttempts, Value: strconv.AppendInt(nil, int64(j.Attempts), 10)},
		codecs.Header{Key: headerSchemaVersion, Value: r.fields.schemaVersion(&j.Record)},
	)
	err = r.retryWrite(ctx, func() error {
		records := r.encode(&entry)
		if len(records) > 1 {
			// No transaction holds the parts together, so those of a try that was cut short must not mix with these.
			entry.ID = formats.NewID()
			records = r.encode(&entry)
		}
		for _, record := range records {
			if err := r.cluster.Client.ProduceSync(ctx, record).FirstErr(); err != nil {
				return fmt.Errorf("%s: %w", r.quarantine.Name, err)
			}
		}
		return nil
	})
	if err == nil {
		r.health.noteQuarantined(entry.Message)
		r.metrics.tally.add(func(t *Tally) { t.Quarantined++ })
		r.Logger.Warn("quarantined a job", "record", j.Position, "id", entry.ID, "reason", reason)
	}
	if err == nil && j.unproven {
		r.health.awaitRetrial(j, &entry)
	}
	return err
}

func (r *runner) encode(entry *formats.Quarantined) (records []*kgo.Record) {
	partition := kafka.Murmur2.Partition([]byte(entry.ID), r.quarantine.Partitions)
	for _, part := range entry.Encode(r.quarantine.MaxBytes()) {
		records = append(records, &kgo.Record{Topic: r.quarantine.Name, Partition: partition, Key: part.Key, Value: part.Value, Headers: part.Headers})
	}
	return records
}

// requeued returns a job's copy for the repair topic, where the broker counts its deliveries from one again.
// It returns nil for a job that fits its source only compressed.
func (r *runner) requeued(j *job) *kgo.Record {
	state, _ := json.Marshal(j.history) // plain fields
	value := (&formats.Repair{Action: formats.Command, ID: j.id(r.Stage()), Row: state, Record: j.Record}).Encode()
	if formats.Size(nil, value, nil) > r.repairs.MaxBytes() {
		return nil
	}
	return &kgo.Record{Topic: r.repairs.Name, Value: value}
}

// readRequeued fills j from a record of the repair topic, if that is a job's copy.
func readRequeued(value []byte, j *job) (formats.Repair, error) {
	repair, err := formats.DecodeRepair(value)
	switch {
	case err != nil || repair.Action == formats.Replay || repair.Action == formats.Discard:
		return repair, err
	case repair.Action != formats.Command || json.Unmarshal(repair.Row, &j.history) != nil:
		return repair, fmt.Errorf("repair %q: %w", repair.Action, formats.ErrFormat)
	}
	j.Record = repair.Record
	return repair, nil
}
