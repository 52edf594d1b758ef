package sink

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/orderly/orderly/pipeline/fault"
)

const (
	// The gap between the requests to a busy endpoint starts at minGap, and grows to maxGap.
	minGap = 4 * time.Millisecond
	maxGap = time.Second
	// maxHold is the longest that a request waits for a busy endpoint. Then its caller waits instead, which can be
	// stopped, and shows why.
	maxHold = 2 * maxGap
)

// throttle slows all requests to an endpoint that says it is busy. Each refusal doubles the gap between requests,
// and each other answer takes a third off, so one event that is always refused hardly slows the others.
type throttle struct {
	mu   sync.Mutex
	gap  time.Duration
	next time.Time // no request starts earlier
	// slowed is when the gap last grew. Requests that were already under way then do not grow it again.
	slowed time.Time
	// pausedUntil is what Retry-After asked for.
	pausedUntil time.Time
	refusal     error
}

// wait returns when a request may start, or with the time after which to ask again.
func (t *throttle) wait(ctx context.Context) (began time.Time, err error) {
	deadline := time.Now().Add(maxHold)
	for {
		now := time.Now()
		wait, refusal := t.admit(now)
		if wait == 0 {
			return now, nil
		}
		if now.Add(wait).After(deadline) {
			return now, notSent(wait, refusal)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return now, context.Cause(ctx)
		}
	}
}

// paused returns an error for as long as Retry-After has asked.
func (t *throttle) paused(now time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if wait := t.pausedUntil.Sub(now); wait > 0 {
		return notSent(wait, t.refusal)
	}
	return nil
}

func notSent(wait time.Duration, refusal error) error {
	return fault.RetryAfter(wait, fmt.Errorf("not sent yet, since the endpoint is busy: %w", refusal))
}

// admit starts a request, or returns how long to wait and why.
func (t *throttle) admit(now time.Time) (time.Duration, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if wait := max(t.next.Sub(now), t.pausedUntil.Sub(now)); wait > 0 {
		return wait, t.refusal
	}
	if t.gap > 0 {
		t.next = now.Add(t.gap)
	}
	return 0, nil
}

// refused notes a 429 or a 503, with its Retry-After or zero.
func (t *throttle) refused(began, now time.Time, retryAfter time.Duration, refusal error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refusal = refusal
	if until := now.Add(retryAfter); until.After(t.pausedUntil) {
		t.pausedUntil = until
	}
	if began.After(t.slowed) {
		t.gap, t.slowed = min(max(2*t.gap, minGap), maxGap), now
	}
}

// served notes any other answer.
func (t *throttle) served(began time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.gap == 0 || began.Before(t.slowed) {
		return
	}
	t.gap -= t.gap / 3
	if t.gap < minGap {
		t.gap = 0
	}
}
