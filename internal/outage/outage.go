// Package outage tells a bad event from a destination that rejects everything.
//
// A rejection, such as HTTP 400 or a violated constraint, looks the same in both cases. So a rejected event is
// tried again, and what happens to the other events meanwhile decides who is to blame.
package outage

import (
	"cmp"
	"slices"
	"time"
)

const (
	// ProbeEvery is the rest between attempts while the destination is down.
	ProbeEvery = 100 * time.Millisecond

	// quorum is how many keys must be rejected, with no success since, for the destination to be suspected.
	quorum = 3
	// A suspected destination is down after this many rejections, or this long. Until then it gets the usual
	// traffic, so that a few bad events in a row slow nothing.
	downAfterRejections = 100
	downAfter           = time.Second

	// strikeLimit is how often an event must be rejected again after another's success. Once is not enough: one
	// outage can follow another.
	strikeLimit = 2
	// With no traffic to learn from, one rejected key is given loneGrace, and two are given pairGrace.
	loneGrace = 2 * time.Second
	pairGrace = 20 * time.Second
)

// Verdict is what to do with a rejected event.
type Verdict int

const (
	// Retry means that the destination may be at fault. The attempt does not count against the event.
	Retry Verdict = iota
	// Proven means that the destination takes other events and not this one. Quarantine it.
	Proven
	// Presumed means that nothing has come to show who is at fault. Quarantine the event, and keep it in [Retrials].
	Presumed
)

// Detector watches the attempts at one destination. The zero value is ready. It has no lock and no clock.
type Detector struct {
	// Limit, if set, is the longest outage to wait out. Rejections after that are Presumed.
	Limit time.Duration

	// lastGood is the latest start of an attempt that succeeded.
	lastGood time.Time
	// witnesses are the latest keys, at most quorum, that were rejected with no success since.
	witnesses []witness
	// since is when there came to be a quorum, and rejections counts them from then.
	since      time.Time
	rejections int
	down       bool
}

type witness struct {
	key   string
	began time.Time
}

// Attempt is one call of the destination.
type Attempt struct {
	began time.Time
	// lastGood is as it was known at the start, so that the end of an outage cannot count against the last
	// attempts that it rejected.
	lastGood time.Time
}

// Suspect is one event's rejections. The caller keeps it with the event, starting from the zero value.
type Suspect struct {
	// since starts the event's grace, and last is the start of its latest rejected attempt.
	since, last time.Time
	strikes     int
}

// Begin is called before each attempt.
func (d *Detector) Begin(now time.Time) Attempt { return Attempt{began: now, lastGood: d.lastGood} }

// Down reports whether the destination is at fault. The caller then makes one attempt at a time, every
// [ProbeEvery], and prefers events that it has not tried, since a good one may wait behind a run of bad ones.
func (d *Detector) Down() bool { return d.down }

// Suspected reports whether several keys have failed with no success since.
func (d *Detector) Suspected() bool { return len(d.witnesses) == quorum }

// Succeeded notes an attempt that took effect.
func (d *Detector) Succeeded(a Attempt) {
	if a.began.After(d.lastGood) {
		d.lastGood = a.began
	}
	// A slow success says nothing about the attempts that began after it.
	d.dismiss(func(w witness) bool { return !w.began.After(a.began) })
}

// Rejected notes that an attempt at one event alone was rejected. key is its order, or a job's own key.
func (d *Detector) Rejected(key string, s *Suspect, a Attempt, now time.Time) Verdict {
	if s.last.IsZero() {
		s.since = now
	} else if a.lastGood.After(s.last) {
		s.strikes++
		s.since = now
	}
	s.last = a.began

	if s.strikes > 0 {
		d.dismiss(func(w witness) bool { return w.key == key })
	} else if !d.lastGood.After(a.began) {
		d.admit(witness{key, a.began}, now)
	}

	switch {
	case s.strikes >= strikeLimit:
		return Proven
	case d.Suspected():
		return d.waitOut(now)
	case now.Sub(s.since) < d.grace():
		return Retry
	case s.strikes > 0:
		return Proven
	}
	return Presumed
}

func (d *Detector) grace() time.Duration {
	grace := loneGrace
	if len(d.witnesses) > 1 {
		grace = pairGrace
	}
	return min(grace, cmp.Or(d.Limit, grace))
}

// waitOut judges a rejection by a destination that is suspected.
func (d *Detector) waitOut(now time.Time) Verdict {
	lasted := now.Sub(d.since)
	if d.Limit > 0 && lasted >= d.Limit {
		d.down = false
		return Presumed
	}
	d.rejections++
	d.down = d.rejections >= downAfterRejections || lasted >= downAfter
	return Retry
}

func (d *Detector) admit(w witness, now time.Time) {
	hadQuorum := d.Suspected()
	d.witnesses = slices.DeleteFunc(d.witnesses, func(old witness) bool { return old.key == w.key })
	if len(d.witnesses) == quorum {
		d.witnesses = slices.Delete(d.witnesses, 0, 1)
	}
	d.witnesses = append(d.witnesses, w)
	if !hadQuorum {
		d.since, d.rejections = now, 0
	}
}

func (d *Detector) dismiss(match func(witness) bool) {
	d.witnesses = slices.DeleteFunc(d.witnesses, match)
	d.down = d.down && d.Suspected()
}
