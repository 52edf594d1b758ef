// Package fault lets a handler or a sink say what kind of failure it met.
//
// An unmarked error is transient: the record is tried again with backoff, for as long as it takes.
package fault

import (
	"errors"
	"time"
)

type permanent struct {
	error
	reason string
}

func (p *permanent) Unwrap() error { return p.error }

// Permanent marks err as one that no retry can cure. The record is quarantined under reason, a stable
// snake_case code, and later records of its key wait until an operator repairs it.
func Permanent(reason string, err error) error { return &permanent{err, reason} }

// Reason returns the code given to [Permanent], and false for a transient error.
func Reason(err error) (string, bool) {
	if p, ok := errors.AsType[*permanent](err); ok {
		return p.reason, true
	}
	return "", false
}

type rejection struct{ error }

func (r rejection) Unwrap() error { return r.error }

// Rejected is [Permanent] for a sink's refusal, which may also be the destination's own fault. The record
// is tried again, and quarantined once others succeed around it, or after a short wait if no others come. While
// different keys are rejected and none succeeds, delivery pauses and nothing is quarantined.
func Rejected(reason string, err error) error { return Permanent(reason, rejection{err}) }

// IsRejected reports whether err was marked with [Rejected].
func IsRejected(err error) bool {
	_, ok := errors.AsType[rejection](err)
	return ok
}

type delayed struct {
	error
	wait time.Duration
}

func (d *delayed) Unwrap() error { return d.error }

// RetryAfter marks err as transient, and not worth trying again before wait has passed.
func RetryAfter(wait time.Duration, err error) error { return &delayed{err, wait} }

// Wait returns the time given to [RetryAfter], or zero.
func Wait(err error) time.Duration {
	if d, ok := errors.AsType[*delayed](err); ok {
		return d.wait
	}
	return 0
}

type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

// Fatal marks err as one that stops the whole stage, because going on could corrupt its results.
// The record is not finished, and is read again at the next start.
func Fatal(err error) error { return fatal{err} }

// IsFatal reports whether err was marked with [Fatal].
func IsFatal(err error) bool {
	_, ok := errors.AsType[fatal](err)
	return ok
}
