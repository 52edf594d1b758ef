package work

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
)

func (t Team) repairedKey(id string) string { return catalog.StageKey(t.Stage(), "repaired/"+id) }

// repair carries out an operator's replays and discards.
func (r *runner) repair(ctx context.Context, repairs []formats.Repair) error {
	return r.closeEntries(ctx, repairs, true)
}

// closeEntries acts on each ID once. With requeue, a replay becomes a job on the repair
// topic before its note is written, so a crash in between only repeats it.
func (r *runner) closeEntries(ctx context.Context, repairs []formats.Repair, requeue bool) error {
	settings := r.records.Settings
	if err := r.retryWrite(ctx, func() error { return settings.Refresh(ctx) }); err != nil {
		return err
	}
	var keys []string
	var jobs, notes []*kgo.Record
	seen := map[string]bool{}
	for _, repair := range repairs {
		key := r.repairedKey(repair.ID)
		if seen[key] || settings.Has(key) {
			continue
		}
		if repair.Action == formats.Replay && requeue {
			record := r.requeued(&job{Job: Job{Record: original(repair.Record)}, history: history{Replays: repair.ID, KeptKey: string(repair.Row)}})
			if record == nil {
				r.Logger.Error("cannot replay; raise the topic's max.message.bytes and restart", "id", repair.ID, "topic", r.repairs.Name)
				continue
			}
			jobs = append(jobs, record)
		}
		seen[key], keys = true, append(keys, key)
		notes = append(notes, r.encode(&formats.Quarantined{
			ID: repair.ID, Stage: r.Stage(), Repair: repair.Action, Row: repair.Row, Record: codecs.Record{Position: repair.Record.Position},
		})...)
	}
	for _, records := range [][]*kgo.Record{jobs, notes} {
		if err := r.produce(ctx, records); err != nil {
			return err
		}
	}
	return r.retryWrite(ctx, func() error { return settings.Mark(ctx, true, keys...) })
}
