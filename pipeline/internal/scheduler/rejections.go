package scheduler

import (
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/orderly/orderly/internal/outage"
)

// Rejections decides whether a rejected record or its destination is at fault. While the destination is, it keeps
// Health paused. It is safe for concurrent use.
type Rejections struct {
	health  *Health
	changed func(ended *Pause)
	// keepSuspects is true if a record is tried again after its verdict, as it is with no quarantine.
	keepSuspects bool

	mu       sync.Mutex
	detector outage.Detector
	suspects map[string]*outage.Suspect // by scope, which has one record under way at a time
	retrials outage.Retrials[Parked]
}

// Parked is a record that parked its key, and the encoded repair that replays it.
type Parked struct {
	Partition   int32
	Key, Replay []byte
}

// Retrial is another attempt at a record that was quarantined without proof.
type Retrial = outage.Retrial[Parked]

// NewRejections waits out an outage for at most limit, or for ever if that is zero. It calls changed with nil when
// a pause begins, and with the pause when it ends.
func NewRejections(health *Health, limit time.Duration, noQuarantine bool, changed func(ended *Pause)) *Rejections {
	return &Rejections{
		health: health, changed: changed, keepSuspects: noQuarantine,
		detector: outage.Detector{Limit: limit}, suspects: map[string]*outage.Suspect{},
	}
}

// judged is a rejection with its verdict.
type judged struct {
	err     error
	verdict outage.Verdict
}

func (j judged) Error() string { return j.err.Error() }
func (j judged) Unwrap() error { return j.err }

func hasVerdict(err error, verdict outage.Verdict) bool {
	j, ok := errors.AsType[judged](err)
	return ok && j.verdict == verdict
}

// Begin is called before each delivery.
func (r *Rejections) Begin(now time.Time) outage.Attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.detector.Begin(now)
}

// Judge takes the rejection of a record that was delivered alone, and returns it with a verdict for
// [Health.Decide]. replayed is true if an operator has sent the record again.
func (r *Rejections) Judge(scope string, replayed bool, attempt outage.Attempt, err error, now time.Time) error {
	if replayed && r.health.Paused() == nil {
		// It has been found bad before, so many of these in a row are no sign of an outage.
		return judged{err, outage.Proven}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.suspects[scope] == nil {
		r.suspects[scope] = new(outage.Suspect)
	}
	verdict := r.detector.Rejected(scope, r.suspects[scope], attempt, now)
	if verdict != outage.Retry && !r.keepSuspects {
		delete(r.suspects, scope)
	}
	r.followDetector(err, now)
	return judged{err, verdict}
}

// Accepted notes that the records of some scopes were delivered, and returns the retrials that this makes due.
func (r *Rejections) Accepted(scopes iter.Seq[[]byte], attempt outage.Attempt, now time.Time) []*Retrial {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.detector.Succeeded(attempt)
	r.followDetector(nil, now)
	if len(r.suspects) > 0 {
		r.acquit(scopes)
	}
	return r.retrials.Due(&r.detector, now)
}

func (r *Rejections) acquit(scopes iter.Seq[[]byte]) {
	for scope := range scopes {
		delete(r.suspects, string(scope))
	}
}

// Remember keeps a record after [ParkUnproven], and returns when to call Due. With a limit on outages it returns
// zero, since what is quarantined after the limit must stay so.
func (r *Rejections) Remember(p Parked, now time.Time) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.detector.Limit > 0 {
		return 0
	}
	return r.retrials.Add(p, len(p.Replay), now)
}

// Due returns the retrials to start.
func (r *Rejections) Due(now time.Time) []*Retrial {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.retrials.Due(&r.detector, now)
}

// RetrialFailed returns when to call Due, or zero.
func (r *Rejections) RetrialFailed(retrial *Retrial, rejected bool, now time.Time) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.retrials.Failed(retrial, rejected, now)
}

func (r *Rejections) followDetector(cause error, now time.Time) {
	was := r.health.Paused()
	switch {
	case r.detector.Down() == (was != nil):
		return
	case was == nil:
		r.health.paused.Store(&Pause{Since: now, Cause: cause})
	default:
		r.health.paused.Store(nil)
	}
	r.changed(was)
}
