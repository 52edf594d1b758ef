package pipeline

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/outage"
)

const (
	// makeRoomAfter is how long an outage lasts before rejected records leave a full window for the table. It may
	// be a run of bad records, with good ones behind the window.
	makeRoomAfter = 15 * time.Second
	// maxPresumed is how many records that were quarantined without proof are remembered.
	maxPresumed = 16
)

// rejections decides, for a session, whether a rejected record or its destination is at fault.
type rejections struct {
	// paused is set while the destination is. One worker then probes it, with one record at a time.
	paused atomic.Pointer[pause]

	mu       sync.Mutex
	detector outage.Detector
	suspects map[string]*suspect // by scope, which has one record under way at a time
	presumed []presumption
	// successes numbers the stretches of time in which nothing succeeded.
	successes int64
}

type pause struct {
	since time.Time
	cause error
}

type suspect struct {
	outage.Suspect
	stretch int64
}

// presumption is a record that was quarantined without proof. It may have been the first of an outage.
type presumption struct {
	stretch int64
	lane    *lane
	replay  []byte
}

// judged is a rejection with its verdict.
type judged struct {
	error
	verdict outage.Verdict
}

func (j judged) Unwrap() error { return j.error }

// hasVerdict reports whether err is a rejection with that verdict.
func hasVerdict(err error, verdict outage.Verdict) bool {
	j, ok := errors.AsType[judged](err)
	return ok && j.verdict == verdict
}

func (r *rejections) isPaused() bool { return r.paused.Load() != nil }

func (r *rejections) begin(now time.Time) outage.Attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.detector.Begin(now)
}

// judge returns the rejection of a turn that was delivered alone, with its verdict.
func (s *session) judge(c *Context, attempt outage.Attempt, err error) error {
	r := &s.rejections
	if c.replayed && !r.isPaused() {
		// It has been found bad before, so many of these in a row are no sign of an outage.
		return judged{err, outage.Proven}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.suspects == nil {
		r.suspects, r.detector.Limit = map[string]*suspect{}, s.config.OutageLimit
	}
	key := string(c.scope)
	if r.suspects[key] == nil {
		r.suspects[key] = &suspect{stretch: r.successes}
	}
	verdict := r.detector.Rejected(key, &r.suspects[key].Suspect, attempt, time.Now())
	if verdict != outage.Retry && !s.config.Bare {
		delete(r.suspects, key)
	}
	s.followDetector(err)
	return judged{err, verdict}
}

// accepted notes a delivery. If it has a record that was rejected before, the destination was at fault then, and
// so what was quarantined on presumption in the same stretch is replayed.
func (s *session) accepted(turns []*Context, attempt outage.Attempt) {
	r := &s.rejections
	r.mu.Lock()
	defer r.mu.Unlock()
	r.successes++
	r.detector.Succeeded(attempt)
	s.followDetector(nil)
	if len(r.suspects) == 0 {
		return
	}
	for _, c := range turns {
		cleared := r.suspects[string(c.scope)]
		if cleared == nil {
			continue
		}
		delete(r.suspects, string(c.scope))
		sameStretch := func(p presumption) bool { return p.stretch == cleared.stretch }
		for _, p := range r.presumed {
			if sameStretch(p) {
				p.lane.enqueueRepair(p.replay)
			}
		}
		r.presumed = slices.DeleteFunc(r.presumed, sameStretch)
	}
}

// followDetector pauses or resumes delivery. The caller holds the lock.
func (s *session) followDetector(cause error) {
	r := &s.rejections
	switch was := r.paused.Load(); {
	case r.detector.Down() == (was != nil):
		return
	case was == nil:
		r.paused.Store(&pause{time.Now(), cause})
		s.tally("sink_pauses", 1)
		s.log.Warn("the destination rejects one order after another, so delivery is paused until a probe succeeds", "error", cause)
	default:
		r.paused.Store(nil)
		s.log.Warn("delivery resumes", "paused", time.Since(was.since).Round(time.Millisecond))
	}
	for _, l := range s.lanes {
		l.pool.reorder(l)
		l.pool.start()
	}
}

// pauseCause returns the rejection that paused delivery, or nil.
func (s *session) pauseCause() error {
	if p := s.rejections.paused.Load(); p != nil {
		return p.cause
	}
	return nil
}

// crowded reports whether a long pause keeps records out of the lane's window.
func (l *lane) crowded() bool {
	p := l.rejections.paused.Load()
	if p == nil || time.Since(p.since) < makeRoomAfter {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.inbox) > 0
}

// presume remembers how to replay the turn's record, which is in the quarantine as entry id.
func (c *Context) presume(id string) {
	replay := (&formats.Repair{Action: formats.Replay, ID: id, Row: c.key, Record: c.record}).Encode()
	r := &c.lane.rejections
	r.mu.Lock()
	defer r.mu.Unlock()
	r.presumed = append(r.presumed[max(len(r.presumed)+1-maxPresumed, 0):], presumption{r.successes, c.lane, replay})
}

// enqueueRepair has the lane carry out a repair as if an operator had sent it. Only the first for an entry counts.
func (l *lane) enqueueRepair(repair []byte) {
	c := l.newTurn(inputTurn)
	c.input, c.record.Partition, c.record.Value = l.repairs(), l.number, repair
	c.findKey(l.inputs[c.input])
	l.mu.Lock()
	defer l.mu.Unlock()
	l.visits = append(l.visits, c)
	l.nudge()
}
