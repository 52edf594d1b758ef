package work

import (
	"context"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/outage"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/pipeline/fault"
)

// unproven is a job that went to the quarantine although its destination may have been at fault.
type unproven struct {
	job *job
	// replay is its entry's, encoded, so that it keeps no fetch in memory.
	replay []byte
	// rejected is false if the job ran out of attempts.
	rejected bool
}

// awaitRetrial has a job that has just been quarantined tried again later.
func (h *health) awaitRetrial(j *job, entry *formats.Quarantined) {
	replay := (&formats.Repair{Action: formats.Replay, ID: entry.ID, Row: entry.Row, Record: j.Record}).Encode()
	kept := &job{history: j.history, tries: j.tries, subscription: j.subscription, partition: j.partition, offset: j.offset}
	kept.IdempotencyKey, kept.Position = j.IdempotencyKey, j.Position
	h.mu.Lock()
	defer h.mu.Unlock()
	h.retrials.Add(unproven{job: kept, replay: replay, rejected: entry.Reason != reasons.Attempts}, len(replay), time.Now())
}

func (h *health) awaitsRetrials() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.retrials.Len() > 0
}

// dueRetrials returns the jobs for [runner.retrial]. They have no lock.
func (h *health) dueRetrials(now time.Time) (jobs []*job) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range h.retrials.Due(&h.detector, now) {
		r.Event.job.retrial = r
		jobs = append(jobs, r.Event.job)
	}
	return jobs
}

func (h *health) retrialFailed(r *outage.Retrial[unproven], asBefore bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.retrials.Failed(r, asBefore, time.Now())
}

// retrial makes one attempt at a job whose entry is still open. A success closes the entry, as a replay.
func (r *runner) retrial(attempt, writes context.Context, j *job) error {
	replay, err := formats.DecodeRepair(j.retrial.Event.replay)
	if err != nil {
		return err
	}
	res := result{err: r.records.Settings.Refresh(attempt)}
	if r.records.Settings.Has(r.repairedKey(replay.ID)) {
		return nil // an operator came first
	}
	j.Record = replay.Record
	if res.err == nil {
		r.try(attempt, []*job{j}, func(_ *job, tried result) { res = tried })
	}
	if erased, _ := r.erased(j); erased {
		return nil // a note would name it again
	}
	if res.err != nil {
		asBefore := fault.IsRejected(res.err) || !j.retrial.Event.rejected && res.countable()
		r.health.retrialFailed(j.retrial, asBefore)
		return nil
	}
	r.Logger.Info("the destination has taken a quarantined job", "record", j.Position, "id", replay.ID)
	// A restored database looks for a replayed job in the repair topic. Its key keeps that copy from running twice.
	_ = r.closeEntries(writes, []formats.Repair{replay}, r.position != nil) // it fails only in a stop, and leaves the entry open
	return nil
}
