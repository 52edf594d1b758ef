package scheduler

import (
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/orderly/orderly/internal/outage"
)

// maxUnproven is how many records that were quarantined without proof are remembered.
const maxUnproven = 16

// Rejections decides whether a rejected record or its destination is at fault. While the destination is, it keeps
// Health paused. It is safe for concurrent use.
type Rejections struct {
	health  *Health
	changed func(ended *Pause)
	// keepSuspects is true if a record is tried again after its verdict, as it is with no quarantine.
	keepSuspects bool

	mu       sync.Mutex
	detector outage.Detector
	suspects map[string]*suspect // by scope, which has one record under way at a time
	unproven []unproven
	// successes counts deliveries, and so numbers the stretches of time in which nothing succeeded.
	successes int64
}

type suspect struct {
	history outage.Suspect
	stretch int64
}

type unproven struct {
	replay  Replay
	stretch int64
}

// Replay is an encoded repair that takes a record of a partition out of the quarantine.
type Replay struct {
	Partition int32
	Repair    []byte
}

// NewRejections waits out an outage for at most limit, or for ever if that is zero. It calls changed with nil when
// a pause begins, and with the pause when it ends.
func NewRejections(health *Health, limit time.Duration, noQuarantine bool, changed func(ended *Pause)) *Rejections {
	return &Rejections{
		health: health, changed: changed, keepSuspects: noQuarantine,
		detector: outage.Detector{Limit: limit}, suspects: map[string]*suspect{},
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
		r.suspects[scope] = &suspect{stretch: r.successes}
	}
	verdict := r.detector.Rejected(scope, &r.suspects[scope].history, attempt, now)
	if verdict != outage.Retry && !r.keepSuspects {
		delete(r.suspects, scope)
	}
	r.followDetector(err, now)
	return judged{err, verdict}
}

// Accepted notes that the records of some scopes were delivered. If one was rejected before, the destination was
// at fault then. So Accepted returns the replays of what was quarantined without proof in the same stretch.
func (r *Rejections) Accepted(scopes iter.Seq[[]byte], attempt outage.Attempt, now time.Time) (replays []Replay) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.successes++
	r.detector.Succeeded(attempt)
	r.followDetector(nil, now)
	if len(r.suspects) == 0 {
		return nil
	}
	return r.acquit(scopes)
}

func (r *Rejections) acquit(scopes iter.Seq[[]byte]) (replays []Replay) {
	for scope := range scopes {
		cleared := r.suspects[string(scope)]
		if cleared == nil {
			continue
		}
		delete(r.suspects, string(scope))
		sameStretch := func(u unproven) bool { return u.stretch == cleared.stretch }
		for _, u := range r.unproven {
			if sameStretch(u) {
				replays = append(replays, u.replay)
			}
		}
		r.unproven = slices.DeleteFunc(r.unproven, sameStretch)
	}
	return replays
}

// Remember keeps the replay of a record after [ParkUnproven]. With a limit on outages it does not, since what is
// quarantined after the limit must stay so.
func (r *Rejections) Remember(replay Replay) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.detector.Limit == 0 {
		kept := r.unproven[max(len(r.unproven)+1-maxUnproven, 0):]
		r.unproven = append(kept, unproven{replay, r.successes})
	}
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
