package work

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/orderly/orderly/internal/outage"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
)

const (
	// A process is failing after this many failed attempts in a row while a job waits for another, or after this
	// many jobs in a row have gone to the quarantine.
	failingAfter, quarantiningAfter = 3, 10
	// maxAbsent bounds the memory of rejected jobs that are on their way through the repair topic.
	maxAbsent = 10_000
)

// health is what a process's attempts say about its destination.
type health struct {
	log *slog.Logger

	mu       sync.Mutex
	detector outage.Detector
	// transient judges the failures that are no rejections by the same rule. It never pauses the work.
	transient outage.Detector
	retrials  outage.Retrials[unproven]
	// lastSuccess is the latest start of an attempt that took effect.
	lastSuccess time.Time
	// failures and quarantines count from the last job that was done, and cause is the last of them.
	failures, quarantines int
	cause                 string
	failedAt              time.Time
	// absent keeps the evidence against the jobs that this process has given back, by id.
	absent map[string]outage.Suspect

	records, retries, quarantined int64
}

func (h *health) begin(now time.Time) outage.Attempt {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.detector.Begin(now)
}

// succeeded notes a call that returned no error. Duplicates alone show nothing, since they skip the job's effect.
func (h *health) succeeded(a outage.Attempt, started time.Time, jobs int, tookEffect bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.records += int64(jobs)
	if !tookEffect {
		return
	}
	h.failures, h.quarantines = 0, 0
	if started.After(h.lastSuccess) {
		h.lastSuccess = started
	}
	wasDown := h.detector.Down()
	h.detector.Succeeded(a)
	h.transient.Succeeded(a)
	if wasDown && !h.detector.Down() {
		h.log.Info("the destination takes jobs again")
	}
}

// failed notes a job's failure, and reports whether it is final.
func (h *health) failed(j *job, a outage.Attempt, res result) (final bool) {
	err := res.err
	h.mu.Lock()
	defer h.mu.Unlock()
	j.failsAlone, j.unproven = false, false
	if j.retrial != nil || errors.Is(err, ErrLockLost) || errors.Is(err, context.Canceled) {
		return false
	}
	_, final = fault.Reason(err)
	wasDown := h.detector.Down()
	// A replayed job has been found bad before, so several of them on an idle worker are no sign of an outage.
	if fault.IsRejected(err) && (j.Replays == "" || wasDown) {
		verdict := h.detector.Rejected(j.IdempotencyKey, &j.rejections, a, time.Now())
		final, j.unproven = verdict != outage.Retry, verdict == outage.Presumed
	} else if !final && res.countable() {
		verdict := h.transient.Rejected(j.IdempotencyKey, &j.rejections, a, time.Now())
		_, unanswered := errors.AsType[net.Error](err)
		j.failsAlone = verdict == outage.Proven && !h.transient.Suspected() && !unanswered
	}
	if !wasDown && h.detector.Down() {
		h.log.Warn("the destination rejects every job, so work is paused and it is probed; nothing is quarantined", "error", err)
	}
	h.failures, h.cause, h.failedAt = h.failures+1, err.Error(), time.Now()
	if !final {
		h.retries++
	}
	return final
}

func (h *health) noteQuarantined(message string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.quarantined, h.quarantines, h.cause = h.quarantined+1, h.quarantines+1, message
}

// forgetCause drops the last failure's text, which can quote a job that has just been erased.
func (h *health) forgetCause() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cause = "the last error was from before an erasure"
}

func (h *health) down() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.detector.Down()
}

func (h *health) succeededSince(t time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lastSuccess.After(t)
}

// remember keeps a job's rejections until recall. Forgetting them only delays its verdict.
func (h *health) remember(id string, rejections outage.Suspect) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.absent == nil || len(h.absent) >= maxAbsent {
		h.absent = map[string]outage.Suspect{}
	}
	h.absent[id] = rejections
}

func (h *health) recall(id string) outage.Suspect {
	h.mu.Lock()
	defer h.mu.Unlock()
	rejections := h.absent[id]
	delete(h.absent, id)
	return rejections
}

// status describes a running process. retrying says whether it holds a job that has failed.
func (h *health) status(group string, retrying bool) pipeline.Status {
	h.mu.Lock()
	defer h.mu.Unlock()
	status := pipeline.Status{
		Group: group, State: running,
		Counts: map[string]int64{"records": h.records, "retries": h.retries, "quarantined": h.quarantined},
	}
	if h.failsAll(retrying) {
		status.State = fmt.Sprintf("failing every job: %s", h.cause)
	}
	if retrying && h.detector.Down() {
		status.Paused = h.cause
	}
	return status
}

func (h *health) failsAll(retrying bool) bool {
	return retrying && h.failures >= failingAfter || h.quarantines >= quarantiningAfter
}

// trouble returns the last failure, unless a job has succeeded since, and whether every job fails. A failure of the last
// seconds counts as retrying, since a job that was given back is held by no worker for a moment.
func (h *health) trouble(retrying bool) (cause string, all bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failures+h.quarantines == 0 {
		return "", false
	}
	return h.cause, h.failsAll(retrying || time.Since(h.failedAt) < 5*time.Second)
}

const running, joining = "running", "joining"
