package work

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/internal/wait"
)

const (
	// receiptRest follows each write of receipts. A kill can repeat the jobs that ended within it.
	receiptRest   = 100 * time.Millisecond
	minSweepEvery = 10 * receiptRest
	// sweepTime bounds one sweep, which keeps what it has done.
	sweepTime = time.Minute
	trimEvery = 10 * time.Minute
)

// writeReceipts runs beside the acknowledgements, which do not wait for it, until ctx ends.
func (w *Worker) writeReceipts(ctx context.Context) {
	for wait.Sleep(ctx, receiptRest) == nil {
		select {
		case <-ctx.Done():
		case <-w.receipts.Due:
			_ = w.retryWrite(ctx, func() error { return w.receipts.Flush(ctx) }) // it fails only in a stop
		}
	}
}

// rescue finds the jobs that the broker has given up on, and has them delivered again through the repair topic.
func (w *Worker) rescue(ctx context.Context) {
	for trimmed := time.Now(); ctx.Err() == nil; {
		passed, err := w.rescueOnce(ctx)
		if err == nil && (time.Since(trimmed) > trimEvery || w.justErased()) {
			trimmed, err = time.Now(), w.trimRepairs(ctx, passed)
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, errNoLease) {
			w.Logger.Warn("cannot sweep for jobs that the broker gave up on, and keeps trying", "error", err)
		}
	}
}

func (w *Worker) trimRepairs(ctx context.Context, settled int64) error {
	before, err := w.trimmable(ctx, settled)
	if err != nil {
		return err
	}
	return receipts.Trim(ctx, w.cluster, w.repairs.Name, before)
}

// rescueOnce returns the offset of the repair topic before which every record is settled.
func (w *Worker) rescueOnce(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, w.SweepEvery+sweepTime)
	defer cancel()
	var at [len(w.subscriptions)]groupOffsets
	var errs [len(w.subscriptions)]error
	for i, f := range w.subscriptions {
		at[i], errs[i] = locate(ctx, w.cluster, f.group, f.topic.Name)
	}
	// The receipts for what the broker has just passed are still on their way.
	if err := wait.Sleep(ctx, w.SweepEvery); err != nil {
		return 0, err
	}
	for i, f := range w.subscriptions {
		if errs[i] == nil {
			errs[i] = w.sweep(ctx, f, at[i].kept, at[i].passed, func(records []*kgo.Record) error { return w.resend(ctx, records) })
		}
	}
	return at[1].passed[0], errors.Join(errors.Join(errs[:]...), w.shortenReceipts(ctx))
}

func (w *Worker) resend(ctx context.Context, records []*kgo.Record) error {
	var copies []*kgo.Record
	for _, record := range records {
		j := jobFrom(nil, record)
		if record.Topic == w.repairs.Name {
			copies = append(copies, &kgo.Record{Topic: record.Topic, Value: record.Value})
		} else if copied := w.requeued(j); copied != nil {
			copies = append(copies, copied)
		} else if err := w.quarantineJob(ctx, j, reasons.Crash, "the broker gave up on it, and it is too large for "+w.repairs.Name); err != nil {
			return err
		}
	}
	if err := w.produce(ctx, copies); err != nil || len(records) == 0 {
		return err
	}
	w.metrics.count(w.metrics.rescued, len(records))
	w.Logger.Warn("the broker had passed jobs that have no receipt, so they run again", "jobs", len(records), "first", formats.FromKafka(records[0]).Position)
	return nil
}
