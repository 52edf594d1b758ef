package work

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/panics"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
)

// runner is what a worker and a migration's direct path share: one destination, one quarantine, one set of keys.
type runner struct {
	Config
	cluster             *kafka.Cluster
	records             *catalog.Catalog
	source              *kafka.Topic
	quarantine, repairs *kafka.Topic
	receipts            *receipts.Log
	// id tells this process from the others.
	id string
	// migration is nil unless one was recorded at the start.
	migration *Migration

	// direct is the source of a migration's direct path, and nil in a worker. It has no receipts: the consumer
	// group's offsets say what is finished.
	direct *subscription
	// expected is the boundary with which the sink was opened.
	expected *boundary

	fields *fields
	sink   sink.Sink
	// position is nil unless the sink or its ledger is a database.
	position *position
	limits   sink.Limits
	metrics  *metrics
	health   health
	warnings wait.Throttle
	// erasures is nil until something is erased.
	erasures atomic.Pointer[erasures]

	// used is true once the boundary is known to say that a job has ended. marking is held while that is written.
	used    atomic.Bool
	marking sync.Mutex
}

// result is how a call ended.
type result struct {
	err     error
	started time.Time
	took    time.Duration
	// alone is false if the error may be another job's.
	alone     bool
	duplicate bool
	// final is true for an error that sends the job to the quarantine.
	final bool
}

// try makes one attempt at each job. A batch with a permanent error is halved until the job to blame stands alone.
func (r *runner) try(ctx context.Context, jobs []*job, conclude func(*job, result)) {
	jobs = r.dropErased(jobs, conclude)
	if len(jobs) == 0 {
		return
	}
	events := make([]sink.Event, len(jobs))
	for i, j := range jobs {
		j.Attempt = j.Attempts + 1
		events[i] = sink.Event{Key: j.IdempotencyKey, Origin: j.String(), Time: j.Timestamp, Payload: j.Value}
		for _, h := range j.Headers {
			events[i].Headers = append(events[i].Headers, sink.Header(h))
		}
	}
	res := result{started: time.Now(), alone: len(jobs) == 1}
	call := r.health.begin(res.started)
	res.err = r.decode(jobs, events)
	if res.err == nil {
		res.err = r.write(ctx, jobs, events)
	}
	res.took = time.Since(res.started)
	if res.err == nil {
		res.err = r.markUsed(ctx)
	}
	_, permanent := fault.Reason(res.err)
	if res.err != nil && ctx.Err() != nil {
		// An interrupted call says nothing about the job.
		res.err, permanent = context.Cause(ctx), false
	}
	if permanent && !res.alone {
		r.try(ctx, jobs[:len(jobs)/2], conclude)
		r.try(ctx, jobs[len(jobs)/2:], conclude)
		return
	}
	if res.err == nil {
		tookEffect := slices.ContainsFunc(events, func(e sink.Event) bool { return !e.Duplicate })
		r.health.succeeded(call, res.started, len(jobs), tookEffect)
	}
	for i, j := range jobs {
		res.final = res.err != nil && r.health.failed(j, call, res)
		j.Attempts++
		j.tries++
		res.duplicate = res.err == nil && events[i].Duplicate
		outcome := outcomeOf(res, permanent)
		r.metrics.attempted(j, outcome, res)
		if r.OnAttempt != nil {
			attempt := Attempt{Key: j.IdempotencyKey, Origin: events[i].Origin, Number: j.Attempt, Outcome: outcome, Seconds: res.took.Seconds()}
			if res.err != nil {
				attempt.Error = res.err.Error()
			}
			r.OnAttempt(attempt)
		}
		conclude(j, res)
	}
}

// The values of [Attempt.Outcome].
const done, duplicate, failed, rejected, lockLost = "done", "duplicate", "failed", "rejected", "lock_lost"

func outcomeOf(res result, permanent bool) string {
	switch {
	case res.duplicate:
		return duplicate
	case res.err == nil:
		return done
	case permanent:
		return rejected
	case errors.Is(res.err, ErrLockLost):
		return lockLost
	}
	return failed
}

func (r *runner) write(ctx context.Context, jobs []*job, events []sink.Event) (err error) {
	if trace := r.Observer.Trace; trace != nil {
		for _, j := range jobs {
			if traced, end := trace(ctx, r.Group, &j.Record); end != nil {
				defer func() { end(err) }()
				if len(jobs) == 1 {
					ctx = traced
				}
			}
		}
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %w", panics.Fault(r.Logger, jobs[0].Position, cause))
		}
	}()
	ctx = context.WithValue(ctx, jobKey{}, &jobs[0].Job)
	if r.position != nil {
		return r.position.write(ctx, jobs, events)
	}
	return r.sink.Write(ctx, events)
}

func (r *runner) backoff(j *job, err error) time.Duration {
	delay := wait.Backoff{First: r.Backoff, Max: r.MaxBackoff}.Delay(j.Attempts - 1)
	if fault.IsRejected(err) {
		delay = min(delay, time.Second) // its verdict waits for the next attempt
	}
	return max(delay, fault.Wait(err))
}

// warn logs at most one failure in five seconds, since an outage has thousands.
func (r *runner) warn(message string, args ...any) {
	if r.warnings.Allow(5 * time.Second) {
		r.Logger.Warn(message, args...)
	}
}

// retryWrite repeats a write to Kafka until it succeeds or ctx ends. Stopping instead would spend one of each held
// job's deliveries at every restart.
func (r *runner) retryWrite(ctx context.Context, write func() error) error {
	for {
		err := write()
		if err == nil {
			return nil
		} else if ctx.Err() == nil {
			r.warn("cannot write to Kafka, and keeps trying", "error", err)
		}
		if err := wait.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}

// Close ends the connections. Run does so itself.
func (r *runner) Close() {
	if r.sink != nil {
		_ = r.sink.Close() // every write is already durable
	}
	r.cluster.Close()
}
