package outage

import (
	"slices"
	"time"
)

const (
	// With no success to go by, an event is tried after firstRetrial, and then after waits that double.
	firstRetrial  = 5 * time.Second
	timedRetrials = 7
	// The oldest events beyond these limits are left to an operator.
	maxRetrials, maxRetrialBytes = 1000, 64 << 20
)

// Retrials keeps the events that were quarantined without proof, and says when to try each again. Its entry stays
// open meanwhile, so that a bad event keeps one id. The zero value is ready. It has no lock and no clock.
type Retrials[T any] struct {
	waiting []*Retrial[T]
	bytes   int
}

// Retrial is one such event.
type Retrial[T any] struct {
	Event T

	size, failures int
	// since is when it last failed or was handed out. due is zero once only a success brings it back.
	since, due time.Time
	// decisive is true if the destination has worked since the failure before this attempt.
	decisive bool
}

// Add keeps an event of size bytes, and returns the wait until its first attempt.
func (q *Retrials[T]) Add(event T, size int, now time.Time) time.Duration {
	return q.keep(&Retrial[T]{Event: event, size: size, since: now}, now)
}

// Len returns how many events wait.
func (q *Retrials[T]) Len() int { return len(q.waiting) }

// Due removes and returns the events to try now. The caller passes each that fails to [Retrials.Failed].
func (q *Retrials[T]) Due(d *Detector, now time.Time) (due []*Retrial[T]) {
	q.waiting = slices.DeleteFunc(q.waiting, func(r *Retrial[T]) bool {
		r.decisive = d.lastGood.After(r.since)
		if !r.decisive && (r.due.IsZero() || now.Before(r.due)) {
			return false
		}
		r.since, q.bytes, due = now, q.bytes-r.size, append(due, r)
		return true
	})
	return due
}

// Failed notes a failed attempt. asBefore is true if it failed in the way that quarantined it, which is final after
// another's success. It returns the wait until the next attempt, or zero if time alone brings none.
func (q *Retrials[T]) Failed(r *Retrial[T], asBefore bool, now time.Time) time.Duration {
	if asBefore && r.decisive {
		return 0
	}
	r.failures++
	return q.keep(r, now)
}

func (q *Retrials[T]) keep(r *Retrial[T], now time.Time) (wait time.Duration) {
	r.due = time.Time{}
	if r.failures < timedRetrials {
		wait = firstRetrial << r.failures
		r.due = now.Add(wait)
	}
	q.waiting, q.bytes = append(q.waiting, r), q.bytes+r.size
	for len(q.waiting) > maxRetrials || q.bytes > maxRetrialBytes {
		q.bytes -= q.waiting[0].size
		q.waiting = slices.Delete(q.waiting, 0, 1)
	}
	return wait
}
