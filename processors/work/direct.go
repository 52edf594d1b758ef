package work

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/internal/outage"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
)

// maxRetrying bounds the failed jobs that the direct path reads past.
const maxRetrying = 10_000

// retries is the jobs of a migration's direct path that have failed and will be tried again.
type retries struct {
	jobs []*job
	// stalled is true while many jobs have failed and none has succeeded. Each round then tries only one.
	stalled bool
}

func (q *retries) full() bool {
	var bytes int
	for _, j := range q.jobs {
		bytes += len(j.Value)
	}
	return len(q.jobs) >= maxRetrying || bytes >= maxAheadBytes
}

// due removes and returns up to n jobs whose backoff is over.
func (q *retries) due(n int) (due []*job) {
	now := time.Now()
	q.jobs = slices.DeleteFunc(q.jobs, func(j *job) bool {
		if len(due) == n || j.due.After(now) {
			return false
		}
		due = append(due, j)
		return true
	})
	return due
}

// finished returns the offsets before which every job that was polled has ended.
func (q *retries) finished(polled map[int32]int64) map[int32]int64 {
	offsets := maps.Clone(polled)
	for _, j := range q.jobs {
		offsets[j.partition] = min(offsets[j.partition], j.offset)
	}
	return offsets
}

// finish returns once each job is done or quarantined.
func (r *Router) finish(ctx context.Context, jobs []*job) error {
	var q retries
	if err := r.round(ctx, &q, jobs); err != nil {
		return err
	}
	return r.exhaust(ctx, &q)
}

func (r *Router) exhaust(ctx context.Context, q *retries) error {
	for len(q.jobs) > 0 {
		if err := wait.Sleep(ctx, outage.ProbeEvery); err != nil {
			return err
		}
		if err := r.round(ctx, q, nil); err != nil {
			return err
		}
	}
	return nil
}

// round makes one attempt at each new job and at those of q that are due. The ones that fail are left in q.
func (r *Router) round(ctx context.Context, q *retries, fresh []*job) error {
	var usable []*job
	for _, j := range fresh {
		refusal := r.identify(ctx, j)
		if refusal == nil {
			usable = append(usable, j)
		} else if refusal.Transient {
			return ctx.Err()
		} else if err := r.quarantineJob(ctx, j, refusal.Reason, refusal.Message); err != nil {
			return err
		}
	}
	again := len(q.jobs)
	if q.stalled {
		again = max(1-len(usable), 0)
	}
	// A job that has failed runs alone, so that its next failure is known to be its own.
	batches := slices.Collect(slices.Chunk(append(q.due(again), r.health.dueRetrials(time.Now())...), 1))
	batches = slices.AppendSeq(batches, slices.Chunk(usable, r.limits.Batch))
	if len(batches) == 0 {
		return nil
	}

	began := time.Now()
	var mu sync.Mutex
	calls, calling := errgroup.WithContext(ctx)
	calls.SetLimit(r.limits.Workers)
	for _, batch := range batches {
		calls.Go(func() error {
			failed, err := r.call(calling, batch)
			mu.Lock()
			defer mu.Unlock()
			q.jobs = append(q.jobs, failed...)
			return err
		})
	}
	err := calls.Wait()
	q.stalled = len(q.jobs) >= spareWaiting && !r.health.succeededSince(began)
	return errors.Join(err, ctx.Err())
}

// call makes one attempt at a batch, and returns the jobs to try again.
func (r *Router) call(ctx context.Context, batch []*job) (again []*job, err error) {
	for _, j := range batch {
		j.proven = j.tries > 0 && r.health.succeededSince(j.failedAt)
	}
	attempt, cancel := context.WithTimeoutCause(ctx, r.MaxJobTime, ErrTooLong)
	defer cancel()
	if batch[0].retrial != nil {
		return nil, r.retrial(attempt, ctx, batch[0])
	}
	r.try(attempt, batch, func(j *job, res result) {
		switch reason, _ := fault.Reason(res.err); {
		case res.err == nil:
		case res.final:
			err = errors.Join(err, r.quarantineJob(ctx, j, reason, res.err.Error()))
		case fault.IsFatal(res.err):
			err = res.err
		case ctx.Err() == nil && j.strike(res) && j.Strikes >= r.MaxAttempts:
			err = errors.Join(err, r.quarantineJob(ctx, j, reasons.Attempts, j.exhausted(res.err)))
		default:
			r.warn("a job failed, and will be tried again", "record", j.Position, "attempt", j.Attempts, "error", res.err)
			j.failedAt = time.Now()
			j.due = j.failedAt.Add(r.backoff(j, res.err))
			again = append(again, j)
		}
	})
	return again, err
}
