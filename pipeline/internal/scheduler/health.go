package scheduler

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
)

const (
	// MaxBackoff is the longest wait between attempts, unless the error asks for more.
	MaxBackoff = 10 * time.Second
	// maxDoublings is enough to reach MaxBackoff.
	maxDoublings = 16
	// downStreak is the number of failures in a row, per worker, from which the destination is taken to be down.
	downStreak = 4
	// maxRest bounds how long a worker rests while the destination is down.
	maxRest = time.Second
)

var backoff = wait.Backoff{First: 20 * time.Millisecond, Max: MaxBackoff}

// Health tells one key that fails from a destination that is down, by what a session's attempts have come to.
// It is safe for concurrent use.
type Health struct {
	// Workers is how many attempts can run at once, and at least one.
	Workers int
	// Random returns a number from zero up to, but not including, n.
	Random func(n int64) int64

	// failures counts them since the last success.
	failures atomic.Int64
	// Tickets number attempts in the order of their starts. lastGood is the highest ticket that has succeeded.
	tickets, lastGood atomic.Int64
	paused            atomic.Pointer[Pause]
}

// Pause is a time in which the destination rejects everything. One worker probes it, with one record at a time.
type Pause struct {
	Since time.Time
	Cause error
}

// Retry is one task's attempts.
type Retry struct {
	// Attempts counts the failures of this task.
	Attempts int
	// Resumed is true if the task is for a record that failed earlier, and has waited in the table since.
	Resumed bool

	ticket, firstTicket int64
}

func (r *Retry) failedBefore() bool { return r.Resumed || r.Attempts > 0 }

// Begin numbers an attempt. Attempts that run in an empty window share a number, so that lanes in their fast path do
// not all write to one cache line.
func (h *Health) Begin(r *Retry, inWindow bool) {
	if !inWindow {
		r.ticket = h.tickets.Load()
		return
	}
	r.ticket = h.tickets.Add(1)
	r.firstTicket = cmp.Or(r.firstTicket, r.ticket)
}

// Succeeded notes that an attempt has worked.
func (h *Health) Succeeded(r *Retry) {
	if h.Failing() {
		h.failures.Store(0)
	}
	raise(&h.lastGood, r.ticket)
}

// Failed counts a failure that no single task is blamed for.
func (h *Health) Failed() { h.failures.Add(1) }

// Failing reports whether there has been a failure since the last success.
func (h *Health) Failing() bool { return h.failures.Load() > 0 }

// Paused returns the present pause, or nil.
func (h *Health) Paused() *Pause { return h.paused.Load() }

func (h *Health) streak() int { return int(h.failures.Load()) / h.Workers }

func (h *Health) down() bool { return h.streak() >= downStreak }

// jittered is [wait.Backoff.Jittered] with Random, so that a simulation can replay it.
func (h *Health) jittered(failures int) time.Duration {
	half := backoff.Delay(failures) / 2
	return half + time.Duration(h.Random(int64(half)))
}

// Delay returns how long a task waits after a number of failed attempts, of which the last gave err.
func (h *Health) Delay(attempts int, err error) time.Duration {
	return max(h.jittered(attempts), fault.Wait(err))
}

// Rest returns how long a worker waits before its next job. It is zero unless everything fails.
func (h *Health) Rest() time.Duration {
	streak := h.streak()
	if streak < downStreak {
		return 0
	}
	return min(h.jittered(streak-downStreak), maxRest)
}
