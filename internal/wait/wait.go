// Package wait has the one way to sleep, back off and poll. Every wait ends with its context.
package wait

import (
	"context"
	"iter"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// Sleep waits for d. If ctx ends first, it returns the cause.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Backoff is a delay that starts at First and doubles with each attempt, up to Max.
type Backoff struct{ First, Max time.Duration }

// Every returns a delay that does not grow.
func Every(d time.Duration) Backoff { return Backoff{d, d} }

// Delay returns the delay after an attempt. The first attempt is number 0.
func (b Backoff) Delay(attempt int) time.Duration {
	attempt = max(attempt, 0)
	if b.First > b.Max>>attempt { // shifting Max down cannot overflow
		return b.Max
	}
	return b.First << attempt
}

// Jittered returns a random delay between half of [Backoff.Delay] and all of it, so that attempts that failed
// together are not repeated together.
func (b Backoff) Jittered(attempt int) time.Duration {
	delay := b.Delay(attempt)
	return delay/2 + rand.N(delay-delay/2+1)
}

// Attempts yields 0 at once, even if ctx has ended, and each next number after its delay. It stops when ctx ends.
func (b Backoff) Attempts(ctx context.Context) iter.Seq[int] {
	return func(yield func(int) bool) {
		for attempt := 0; yield(attempt); attempt++ {
			if Sleep(ctx, b.Delay(attempt)) != nil {
				return
			}
		}
	}
}

// Until calls check, with a delay between calls, until it reports true or fails. If ctx ends first, it returns the cause.
func (b Backoff) Until(ctx context.Context, check func() (done bool, err error)) error {
	for range b.Attempts(ctx) {
		if done, err := check(); done || err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// Throttle keeps a repeated warning from flooding the log. The zero value is ready, and safe for concurrent use.
type Throttle struct{ last atomic.Pointer[time.Time] }

// Allow reports true at the first call, and then at most once per interval.
func (t *Throttle) Allow(interval time.Duration) bool {
	last := t.last.Load()
	if last != nil && time.Since(*last) < interval {
		return false
	}
	return t.last.CompareAndSwap(last, new(time.Now()))
}
