package work

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/work/internal/share"
)

const (
	// patience is how long a job is retried under one lock while nothing succeeds. It then makes room for
	// others, which show whether the sink is really down.
	patience = time.Minute
	// crashLimit is how often a job may end a worker in which nothing else runs.
	crashLimit = 2
)

// call makes one attempt at a batch, and returns its time if it succeeded.
func (w *Worker) call(ctx context.Context, s *slot, batch []*job) (took time.Duration) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if j := batch[0]; j.retrial != nil {
		s.begin(j, cancel)
		defer s.end()
		w.failOn(w.retrial(ctx, w.writes, j))
		return 0
	}
	held := slices.DeleteFunc(slices.Clone(batch), func(j *job) bool { return !j.lock.Guard(cancel) })
	if len(held) == 0 {
		return 0
	}
	first := held[0]
	if first.Suspect {
		if !w.beginSoloRun(first) {
			return 0
		}
		defer w.endSoloRun(first.id(w.Stage()))
	}
	s.begin(first, cancel)
	defer s.end()

	w.try(ctx, held, func(j *job, res result) {
		if res.err == nil {
			took = res.took
		}
		w.conclude(j, res)
	})
	return took
}

func (w *Worker) conclude(j *job, res result) {
	switch reason, _ := fault.Reason(res.err); {
	case res.err == nil:
		j.lock.Settle(share.Accept)
		if j.probe {
			w.dispatcher.reward(w.sideOf(j.subscription))
		}
	case res.final:
		w.background(func() { w.reject(j, reason, res.err.Error()) })
	default:
		if fault.IsFatal(res.err) {
			w.fail(fmt.Errorf("job %v: %w", j.Position, res.err))
		}
		w.dispatcher.slow(fault.Wait(res.err), w.health.down())
		w.background(func() { w.retry(j, res) })
	}
}

// retry deals with a failure that may pass. A first failure also counts if another job succeeds during its backoff.
// The last strike needs that success before the attempt, so that the end of an outage cannot supply it.
func (w *Worker) retry(j *job, res result) {
	j.failedAt = time.Now()
	ctx, cancel := context.WithCancelCause(w.running)
	defer cancel(nil)
	if !j.lock.Guard(cancel) {
		return
	}
	struck := ctx.Err() == nil && j.strike(res)
	if struck && j.Strikes >= w.MaxAttempts {
		w.metrics.exhausted(j)
		w.reject(j, reasons.Attempts, j.exhausted(res.err))
		return
	}
	if ctx.Err() == nil {
		w.warn("a job failed, and will be tried again", "record", j.Position, "attempt", j.Attempts, "error", res.err)
	}
	// The dispatcher has no room for a probe. A release would bring it straight back, so it goes to the end of the repair topic.
	if j.probe && fault.Wait(res.err) == 0 && w.requeue(j) {
		return
	}
	j.probe = false
	stopped := wait.Sleep(ctx, w.backoff(j, res.err)) != nil
	j.proven = w.health.succeededSince(j.failedAt)
	if !stopped && res.countable() && !struck && j.proven && j.tries == 1 && j.Strikes+1 < w.MaxAttempts {
		j.Strikes, struck = j.Strikes+1, true
	}
	leave := struck && j.Strikes+1 < w.MaxAttempts || !j.proven && time.Since(j.acquired) > patience
	if !stopped && leave && w.giveBack(j) {
		return
	}
	if stopped || !w.dispatcher.add([]*job{j}, 0) {
		w.giveBack(j)
	}
}

func (w *Worker) soloRunsKey(id string) string { return catalog.StageKey(w.Stage(), "trial/"+id) }

// soloRuns is a suspect's runs that never returned. Token keeps two workers' updates apart.
type soloRuns struct {
	Runs  int   `json:"runs"`
	Token int64 `json:"token"`
}

// beginSoloRun records in Kafka that a suspect is about to run alone. If the worker dies twice with that
// marker set, the job is quarantined. Its delivery count would not do: that rises for every job that a dead worker held.
func (w *Worker) beginSoloRun(j *job) bool {
	var begun *soloRuns
	token := time.Now().UnixNano()
	err := w.retryWrite(w.writes, func() (err error) {
		begun, err = kafka.Update(w.writes, w.records.Settings, w.soloRunsKey(j.id(w.Stage())), func(old *soloRuns) (*soloRuns, error) {
			switch {
			case old == nil:
				return &soloRuns{1, token}, nil
			case old.Token == token:
				return old, nil
			}
			return &soloRuns{old.Runs + 1, token}, nil
		})
		return err
	})
	if err == nil && begun.Runs > crashLimit {
		w.reject(j, reasons.Crash, fmt.Sprintf("the worker died or hung %d times while it ran only this job", crashLimit))
	}
	j.Suspect = false
	return err == nil && begun.Runs <= crashLimit
}

func (w *Worker) endSoloRun(id string) {
	_ = w.retryWrite(w.writes, func() error { return w.records.Settings.Mark(w.writes, false, w.soloRunsKey(id)) }) // it fails only in a stop
}
