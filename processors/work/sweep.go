package work

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/stages/receipts"
)

// leaseTime is how long a process that has found something is the only one to act on it.
const leaseTime = 10 * time.Second

var errNoLease = errors.New("another process is sweeping")

// lease only keeps two processes from doing the same work. Without it, or with clocks apart, the keys would.
type lease struct {
	Holder string    `json:"holder"`
	Until  time.Time `json:"until"`
}

// takeLease returns the receipts as the last holder left them, or [errNoLease].
func (r *runner) takeLease(ctx context.Context, f *subscription, partition int32) (receipts.Set, error) {
	err := r.holdLease(ctx)
	if err == nil {
		err = r.receipts.Refresh(ctx)
	}
	return f.settled(r.receipts, partition), err
}

// holdLease takes or extends this process's lease, or returns [errNoLease].
func (r *runner) holdLease(ctx context.Context) error {
	_, err := kafka.Update(ctx, r.records.Settings, catalog.StageKey(r.Stage(), "turn"), func(old *lease) (*lease, error) {
		if old != nil {
			// A lease that ends too far ahead is from a wrong clock.
			if left := time.Until(old.Until); old.Holder != r.id && left > 0 && left < 2*leaseTime {
				return nil, errNoLease
			} else if old.Holder == r.id && left > leaseTime/2 {
				return old, nil
			}
		}
		return &lease{r.id, time.Now().Add(leaseTime)}, nil
	})
	return err
}

// sweep gives take the committed records that have no receipt, up to each partition's limit, and then writes their
// receipts. kept is what the topic held before the call.
func (r *runner) sweep(ctx context.Context, f *subscription, kept map[int32]kafka.Span, limits map[int32]int64, take func([]*kgo.Record) error) error {
	if err := errors.Join(r.receipts.Flush(ctx), r.receipts.Refresh(ctx)); err != nil {
		return err
	}
	unread := map[int32]kafka.Span{}
	for p, span := range kept {
		if err := r.reportDeleted(ctx, f, p, span.From); err != nil {
			return err
		}
		if gaps := f.settled(r.receipts, p).Missing(span.From, limits[p]); len(gaps) > 0 {
			unread[p] = kafka.Span{From: gaps[0].From, To: gaps[len(gaps)-1].To}
		}
	}
	return r.cluster.ReadChunks(ctx, f.topic.Name, unread, func(p int32, records []*kgo.Record, next int64) (err error) {
		settled := f.settled(r.receipts, p)
		isSettled := func(record *kgo.Record) bool { return settled.Has(record.Offset) }
		// Most gaps are aborted records, which leave nothing to take.
		records = slices.DeleteFunc(records, isSettled)
		if len(records) > 0 {
			if settled, err = r.takeLease(ctx, f, p); err != nil {
				return err
			}
			if err := take(slices.DeleteFunc(records, isSettled)); err != nil {
				return err
			}
		}
		r.receipts.Note(f.page(p), receipts.Span{From: unread[p].From, To: next})
		return r.receipts.Flush(ctx)
	})
}

// reportDeleted puts one entry in the quarantine for the offsets before start that have no receipt.
func (r *runner) reportDeleted(ctx context.Context, f *subscription, partition int32, start int64) error {
	if len(f.settled(r.receipts, partition).Missing(0, start)) == 0 {
		return nil
	}
	settled, err := r.takeLease(ctx, f, partition)
	gone := settled.Missing(0, start)
	if err != nil || len(gone) == 0 {
		return err
	}
	first := codecs.Position{Topic: f.topic.Name, Partition: partition, Offset: gone[0].From, Timestamp: time.Now()}
	message := fmt.Sprintf("%d offsets of %s/%d, from %d to %d, were deleted before a worker had finished them; produce their jobs again, "+
		"raise the topic's retention, and discard this entry", gone.Count(), first.Topic, partition, first.Offset, gone[len(gone)-1].To-1)
	r.Logger.Error(message)
	if err := r.quarantineJob(ctx, &job{Job: Job{Record: codecs.Record{Position: first}}}, reasons.Deleted, message); err != nil {
		return err
	}
	r.receipts.Note(f.page(partition), gone...)
	return r.receipts.Flush(ctx)
}

// shortenReceipts keeps their topic small, and drops those of an earlier life.
func (r *runner) shortenReceipts(ctx context.Context) error {
	// After the receipts were read, so that each life among them is known.
	if err := r.records.Settings.Refresh(ctx); err != nil {
		return err
	}
	return r.receipts.Shorten(ctx, func(page receipts.Page) bool {
		now, _ := kafka.Setting[baseline](r.records.Settings, r.baselineKey(page.Topic)) // in doubt a page stays
		return now != nil && now.Life != page.Life
	})
}
