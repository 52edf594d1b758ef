package lane

import (
	"errors"
	"fmt"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/panics"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/scheduler"
)

// Reason codes for quarantined records and for keys that wait. They are stored, and must not change.
const (
	ReasonPanic       = panics.Reason
	ReasonTooLarge    = "too_large"
	ReasonUndecodable = "undecodable"
	ReasonUnencodable = "unencodable"
	ReasonBadKey      = "ordering_key_invalid"
	ReasonRetrying    = "retrying"
	ReasonResuming    = "resuming"
	ReasonDeferred    = "deferred"
	reasonReplaying   = "replaying"
)

// conclude finishes a task whose attempt has ended, or handles its failure.
func (l *Lane) conclude(t *Task, err error) {
	t.endTrace(err)
	switch {
	case err == nil:
		if t.attempt.handled {
			l.set.health.Succeeded(&t.job.Retry)
		}
		t.seal()
		l.finish(t)
	case l.cancelled(): // the failure may be the cancellation's own
	case fault.IsFatal(err) || errors.Is(err, formats.ErrFormat):
		l.stopStage(t, err)
	case t.source.kind == retrialTask:
		t.undo()
		l.retrialFailed(t, err)
	case t.source.kind == fedTask && isPermanent(err):
		t.undo()
		l.finishWith(t, func() { t.source.fed.Rejected(t, err) })
	default:
		t.undo()
		l.handleFailure(t, err)
	}
}

func isPermanent(err error) bool {
	_, permanent := fault.Reason(err)
	return permanent
}

// handleFailure carries out what the scheduler decides for a failed attempt.
func (l *Lane) handleFailure(t *Task, err error) {
	s := l.set
	action := s.health.Decide(&t.job.Retry, l.describe(t, err), s.config.Env.Now())
	reason, _ := fault.Reason(err)
	switch action {
	case scheduler.RetryInMemory:
		s.config.Counters.Add("retries")
		l.retryInMemory(t, err)
	case scheduler.BlockPartition:
		s.config.Log.Error("a bad record blocks its partition, since there is no quarantine", "record", t.Record.Position, "reason", reason, "error", err)
		l.retryInMemory(t, err)
	case scheduler.RetryFromTable:
		s.config.Counters.Add("retries")
		l.finishWith(t, func() { t.retryFromTable(err) })
	case scheduler.Park:
		l.finishWith(t, func() { t.park(reason, err.Error()) })
	case scheduler.ParkUnproven:
		l.finishWith(t, func() { t.awaitRetrial(t.park(reason, err.Error())) })
	case scheduler.StopStage:
		l.stopStage(t, err)
	}
}

func (l *Lane) describe(t *Task, err error) scheduler.Failure {
	l.mu.Lock()
	defer l.mu.Unlock()
	return scheduler.Failure{
		Err:          err,
		HasRecord:    t.source.kind == resumeTask || t.source.kind == inputTask && !t.isRepair(),
		FromQueue:    t.source.kind == resumeTask,
		Stateless:    t.stateless(),
		NoQuarantine: l.set.config.NoQuarantine,
		InputWaits:   l.inbox.waiting(),
		OnlyKey:      l.window.BusyKeys() == 1,
	}
}

// finishWith finishes a failed task with the effects of moving its record out of the window.
func (l *Lane) finishWith(t *Task, move func()) {
	err := t.guard(func(*Task) error {
		move()
		return nil
	})
	if err != nil {
		l.stopStage(t, err)
		return
	}
	t.seal()
	l.finish(t)
}

func (l *Lane) stopStage(t *Task, err error) {
	l.set.config.Shutdown.Fail(fault.Fatal(fmt.Errorf("record %v, key %q: %w", t.Record.Position, t.key, err)))
}

// retryInMemory runs a task again later, behind those that are admitted by then.
func (l *Lane) retryInMemory(t *Task, err error) {
	l.enterLate(t)
	l.mu.Lock()
	t.progress.lastErr = err
	l.mu.Unlock()
	l.set.warn("a record failed and will be tried again", t, err)
	l.set.config.Env.AfterFunc(l.set.health.Delay(t.job.Retry.Attempts, err), func() {
		l.pool.Add(&l.runnable, &t.job, l.runnable.NextSequence())
		l.pool.Start()
	})
}

// retryFromTable has the record wait for its next attempt in its blocked queue. A resumed record is still first
// there, since taking it was undone.
func (t *Task) retryFromTable(err error) {
	q := t.Queue(formats.Blocked)
	if t.source.kind == inputTask {
		q.PushBack(t.blockedEntry(), t.Now())
	}
	q.Head.Attempts += t.job.Retry.Attempts
	q.Head.Reason, q.Head.Message = ReasonRetrying, formats.Shorten(err.Error())
	q.WakeAt(t.Now().Add(t.lane.set.health.Delay(q.Head.Attempts, err)))
}

// park quarantines the record, and blocks its key until that entry is repaired. It returns the entry's id.
func (t *Task) park(reason, message string) string {
	if t.source.kind == resumeTask {
		t.Queue(formats.Blocked).Pop()
	}
	id := t.Quarantine(reason, message)
	if t.stateless() || string(t.key) == looseKey {
		return id
	}
	q := t.Queue(formats.Blocked)
	q.Wait(reason, t.Now())
	q.Head.ParkedBy, q.Head.Message, q.Head.Attempts = id, formats.Shorten(message), 0
	t.Count("parked")
	t.lane.set.warn("a key is parked", t, fmt.Errorf("%s: %s", reason, q.Head.Message))
	return id
}
