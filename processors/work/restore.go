package work

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
)

const (
	// checkEvery is how soon a process notices that its database has lost rows.
	checkEvery = 2 * time.Second
	// vanishedAfter gives a table that is being swapped or restored the time to come back.
	vanishedAfter = 10 * time.Second
)

// refills reports whether the jobs' effects are in a database, which running them again puts right.
func (r *runner) refills() bool { return r.position != nil && !sink.HasLedger(r.sink) }

// watchDatabase keeps the database level with the receipts. It returns nil when ctx ends.
func (r *runner) watchDatabase(ctx context.Context) error {
	for seen := time.Now(); r.position != nil && wait.Sleep(ctx, checkEvery) == nil; {
		err := r.checkDatabase(ctx)
		if !errors.Is(err, sink.ErrVanished) {
			seen = time.Now()
		} else if time.Since(seen) > vanishedAfter {
			return fault.Fatal(err)
		}
		if fault.IsFatal(err) {
			return err
		} else if err != nil && ctx.Err() == nil && !errors.Is(err, errNoLease) {
			r.warn("cannot check that the database has lost no rows, and keeps trying", "error", err)
		}
	}
	return nil
}

// checkDatabaseOnce is for a start and a stop. It returns only what a later check would not cure.
func (r *runner) checkDatabaseOnce(ctx context.Context) error {
	if r.position == nil {
		return nil
	}
	if err := r.checkDatabase(ctx); fault.IsFatal(err) {
		return err
	}
	return nil
}

// checkDatabase has the jobs that the database has lost run again, or else records how far it is whole.
func (r *runner) checkDatabase(ctx context.Context) error {
	var committed map[int32]int64
	if r.direct != nil {
		// First, since the counts of these jobs' transactions are in the receipts by then.
		var err error
		if committed, err = r.cluster.CommittedIn(ctx, r.direct.group, r.direct.topic); err != nil {
			return err
		}
	}
	pages, stored, err := r.compare(ctx)
	if err != nil {
		return err
	}
	if len(r.position.lacking(pages, stored)) > 0 {
		return r.catchUp(ctx)
	}
	safe, err := r.safeOffsets(pages, stored, committed)
	if err != nil || len(safe) == 0 {
		return err
	}
	// The second transaction fails if the database has lost the first, so the comparison between them still holds.
	if err := r.position.count(ctx, nil, map[string]sink.Position{}); err != nil {
		return err
	}
	stored, err = r.position.database.Positions(ctx)
	if err != nil || len(r.position.lacking(pages, stored)) > 0 {
		return err
	}
	return r.position.count(ctx, nil, safe)
}

// compare returns the receipts, and the database's positions as they were after that.
func (r *runner) compare(ctx context.Context) (map[receipts.Page]receipts.Set, map[string]sink.Position, error) {
	if err := errors.Join(r.receipts.Flush(ctx), r.receipts.Refresh(ctx)); err != nil {
		return nil, nil, err
	}
	pages := r.receipts.Pages()
	// After the receipts, so that each life among them is known.
	if err := r.records.Settings.Refresh(ctx); err != nil {
		return nil, nil, err
	}
	stored, err := r.position.database.Positions(ctx)
	return pages, stored, err
}

// safeOffsets returns the positions that can rise: each to the first offset that was sent and is not finished.
func (r *runner) safeOffsets(pages map[receipts.Page]receipts.Set, stored map[string]sink.Position, committed map[int32]int64) (map[string]sink.Position, error) {
	positions := map[string]sink.Position{}
	for page, sent := range pages {
		topic, ok := r.position.topicOf(page)
		if !ok {
			continue
		}
		now, err := kafka.Setting[baseline](r.records.Settings, r.baselineKey(topic))
		if err != nil {
			return nil, err
		}
		from, safe := sent[0].From, sent[len(sent)-1].To
		if strings.HasSuffix(page.Life, "/"+directLife) {
			if r.direct == nil {
				continue
			} else if page.Life == r.direct.sentLife() {
				safe = min(safe, committed[page.Partition])
			}
		} else if now != nil && page.Life == now.sentLife() {
			settled := pages[receipts.Page{Topic: topic, Life: now.Life, Partition: page.Partition}].With(now.Excused[page.Partition]...)
			if gaps := settled.Missing(from, safe); len(gaps) > 0 {
				safe = gaps[0].From
			}
		}
		if part := r.position.partOf(page); safe > stored[part].Safe {
			positions[part] = sink.Position{Safe: safe}
		}
	}
	return positions, nil
}

// catchUp copies to the repair topic every job that was sent from the database's safe positions on. The keys of
// those that it still has make them duplicates. Until the counts are raised, the processes that lost writes write nothing.
func (r *runner) catchUp(ctx context.Context) error {
	if err := r.holdLease(ctx); err != nil {
		return err
	}
	pages, stored, err := r.compare(ctx)
	lacking := r.position.lacking(pages, stored)
	if err != nil || len(lacking) == 0 {
		return err
	}
	if !r.refills() {
		// Running the jobs again would make the very calls that the ledger is there to prevent.
		r.Logger.Error("the ledger has lost keys, as after a restore; no job is lost, but a duplicate of one of those jobs would be called again, with its key")
	} else if err := r.resendLost(ctx, pages, stored); err != nil {
		return err
	}
	// The database may have been replaced once more meanwhile, by a still older one.
	now, err := r.position.database.Positions(ctx)
	if err != nil {
		return err
	}
	for part, was := range stored {
		if now[part].Safe < was.Safe {
			return sink.ErrBehind
		}
	}
	for process, writes := range lacking {
		if err := r.position.database.Refill(ctx, nil, process, 0, sink.Position{Writes: writes}); err != nil {
			return err
		}
	}
	return nil
}

// stretch is offsets of one partition that may have lost their effects.
type stretch struct {
	topic     string
	partition int32
	offsets   receipts.Set
}

func (r *runner) resendLost(ctx context.Context, pages map[receipts.Page]receipts.Set, stored map[string]sink.Position) error {
	var lost []stretch
	for page, sent := range pages {
		topic, ok := r.position.topicOf(page)
		if !ok {
			continue
		}
		owed, err := r.keptOf(ctx, topic, page, sent.From(stored[r.position.partOf(page)].Safe))
		if err != nil {
			return err
		}
		lost = append(lost, stretch{topic, page.Partition, owed})
	}
	var jobs int
	for _, s := range lost {
		for _, span := range s.offsets {
			err := r.cluster.ReadChunks(ctx, s.topic, map[int32]kafka.Span{s.partition: {From: span.From, To: span.To}}, func(_ int32, records []*kgo.Record, _ int64) error {
				if err := r.holdLease(ctx); err != nil {
					return err
				}
				jobs += len(records)
				return r.resendOpen(ctx, records)
			})
			if err != nil {
				return fmt.Errorf("catch the database up: %w", err)
			}
		}
	}
	r.Logger.Warn("the database has lost rows, as after a restore or a failover, so its latest jobs run again with their keys", "jobs", jobs)
	return nil
}

// keptOf returns the owed offsets that the topic still has. It fails if that is not all, unless the loss is accepted.
func (r *runner) keptOf(ctx context.Context, name string, page receipts.Page, owed receipts.Set) (kept receipts.Set, err error) {
	if len(owed) == 0 {
		return nil, nil
	}
	topic, err := r.cluster.Describe(ctx, name)
	if err != nil && !errors.Is(err, kafka.ErrNoTopic) {
		return nil, err
	}
	if err == nil && strings.HasPrefix(page.Life, fmt.Sprintf("%x/", topic.ID)) {
		spans, err := r.cluster.Spans(ctx, name)
		if err != nil {
			return nil, err
		}
		kept = owed.From(spans[page.Partition].From)
	}
	gone := owed.Count() - kept.Count()
	if gone == 0 {
		return kept, nil
	}
	what := fmt.Sprintf("%d offsets of %s/%d, from %d on, are gone", gone, name, page.Partition, owed[0].From)
	if !r.AcceptLoss {
		return nil, fault.Fatal(fmt.Errorf("%w, and cannot be caught up: %s. Restore a newer backup, or start once with --accept-loss to run only the jobs that are left", sink.ErrBehind, what))
	}
	r.Logger.Error("the database stays without the effects of some jobs (--accept-loss): " + what)
	return kept, nil
}

// resendOpen copies the jobs among the records, except those that an operator has discarded or replayed.
func (r *runner) resendOpen(ctx context.Context, records []*kgo.Record) error {
	var copies []*kgo.Record
	for _, record := range records {
		j := jobFrom(nil, record)
		if record.Topic == r.repairs.Name {
			if repair, err := readRequeued(record.Value, j); err != nil || repair.Action != formats.Command {
				continue // it never ran as a job
			}
			j.history = history{Replays: j.Replays, KeptKey: j.KeptKey}
		}
		if r.records.Settings.Has(r.repairedKey(j.id(r.Stage()))) {
			continue
		}
		if copied := r.requeued(j); copied != nil {
			copies = append(copies, copied)
		} else if err := r.quarantineJob(ctx, j, reasons.Lost, "the database may have lost its effect, and it is too large for "+r.repairs.Name); err != nil {
			return err
		}
	}
	return r.produce(ctx, copies)
}

// trimmable returns the offset of the repair topic, at most settled, before which no restored database needs a job.
// That topic alone has a corrected replay, so it keeps its jobs for as long as the source does.
func (r *runner) trimmable(ctx context.Context, settled int64) (int64, error) {
	if !r.refills() {
		return settled, nil
	}
	keep, err := time.ParseDuration(r.source.Config["retention.ms"] + "ms")
	if err != nil || keep < 0 {
		return 0, nil // for ever
	}
	recent, err := r.cluster.After(ctx, time.Now().Add(-keep), r.repairs.Name)
	return min(settled, recent[r.repairs.Name][0]), err
}
