package scheduler

import (
	"time"

	"github.com/orderly/orderly/internal/outage"
	"github.com/orderly/orderly/pipeline/fault"
)

const (
	// quickAttempts is how often a record fails in memory before it may wait in the table instead.
	quickAttempts = 5
	// makeRoomAfter is how long a pause lasts before rejected records leave a full window for the table. The
	// cause may be a run of bad records, with good ones behind the window.
	makeRoomAfter = 15 * time.Second
)

// Failure is a failed attempt, with the facts that decide what follows it.
type Failure struct {
	Err error
	// HasRecord is false for a task with no input record that could wait or be quarantined, such as a timer's.
	HasRecord bool
	// FromQueue is true if the record came from its key's blocked queue.
	FromQueue bool
	// Stateless is true if the record's input has no queues.
	Stateless bool
	// NoQuarantine is true if the stage has none.
	NoQuarantine bool
	// InputWaits is true if fetched records wait for room in the window, and OnlyKey if no other key is in it.
	InputWaits, OnlyKey bool
}

// Action is what follows a failure.
type Action int

const (
	// RetryInMemory runs the task again after a delay. Its key stays busy, and the watermark waits.
	RetryInMemory Action = iota
	// RetryFromTable moves the record to its key's blocked queue, and finishes the task.
	RetryFromTable
	// BlockPartition is RetryInMemory for a record that can never succeed, and has nowhere else to go.
	BlockPartition
	// Park quarantines the record, and blocks its key until a repair.
	Park
	// ParkUnproven is Park for a rejection that may yet turn out to be the start of an outage.
	ParkUnproven
	// StopStage ends the stage with the error.
	StopStage
)

// Decide counts a failure, and returns what follows it.
func (h *Health) Decide(r *Retry, f Failure, now time.Time) Action {
	_, permanent := fault.Reason(f.Err)
	canWait := f.HasRecord && !f.Stateless
	switch {
	case hasVerdict(f.Err, outage.Retry):
		r.Attempts = min(r.Attempts+1, quickAttempts) // the verdict should not wait for a long backoff
		pause := h.Paused()
		if canWait && f.InputWaits && pause != nil && now.Sub(pause.Since) >= makeRoomAfter {
			return RetryFromTable
		}
		return RetryInMemory
	case permanent && f.NoQuarantine:
		r.Attempts = max(r.Attempts+1, maxDoublings)
		return BlockPartition
	case permanent && !f.HasRecord:
		return StopStage
	case permanent && canWait && hasVerdict(f.Err, outage.Presumed):
		return ParkUnproven
	case permanent:
		return Park
	}
	h.Failed()
	r.Attempts++
	if r.firstTicket == 0 {
		r.firstTicket = h.tickets.Add(1)
	}
	// The key fails alone if a later attempt has succeeded, or if it fills the window so that no other can try.
	alone := h.lastGood.Load() >= r.firstTicket || f.OnlyKey && f.InputWaits
	if f.FromQueue || canWait && alone && r.Attempts >= quickAttempts {
		return RetryFromTable
	}
	return RetryInMemory
}
