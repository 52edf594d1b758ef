package sink

import (
	"context"
	"fmt"
	"strings"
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
	// A bare 503 can also be about its event, so it leaves enough requests to get past a run of such events.
	maxUnavailableGap = 100 * time.Millisecond
	// giveWay is how long an event that got one waits for the others, of which maxUnavailable are remembered.
	giveWay        = maxGap / 2
	maxUnavailable = 10_000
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

	// unavailableAt has, by key, when an event first got a bare 503.
	unavailableAt map[string]time.Time
	// servedAt is the latest start of a request with another answer.
	servedAt time.Time
	// untriedWaited is when another event last had to wait, and retriedAt when one of these last went ahead of it.
	untriedWaited, retriedAt time.Time
}

// wait returns when a request may start, or with the time after which to ask again.
func (t *throttle) wait(ctx context.Context, key string) (began time.Time, err error) {
	deadline := time.Now().Add(maxHold)
	for {
		now := time.Now()
		if err := t.yield(key, now); err != nil {
			return now, err
		}
		wait, refusal := t.admit(key, now)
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

// yield returns an error if an event that has had a bare 503 should leave its place to others. One a second does not.
func (t *throttle) yield(key string, now time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, retried := t.unavailableAt[key]
	if retried && t.gap > 0 && now.Sub(t.retriedAt) < maxGap && now.Sub(t.untriedWaited) < maxGap {
		return notSent(giveWay, t.refusal)
	}
	return nil
}

// admit starts a request, or returns how long to wait and why.
func (t *throttle) admit(key string, now time.Time) (time.Duration, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, retried := t.unavailableAt[key]
	if wait := max(t.next.Sub(now), t.pausedUntil.Sub(now)); wait > 0 {
		if !retried {
			t.untriedWaited = now
		}
		return wait, t.refusal
	}
	if retried {
		t.retriedAt = now
	}
	if t.gap > 0 {
		t.next = now.Add(t.gap)
	}
	return 0, nil
}

// refused notes a 429, or a 503 that has a Retry-After.
func (t *throttle) refused(began, now time.Time, retryAfter time.Duration, refusal error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refusal = refusal
	if until := now.Add(retryAfter); until.After(t.pausedUntil) {
		t.pausedUntil = until
	}
	t.slow(began, now, maxGap)
}

// unavailable notes a bare 503. One that an event gets again after others were served is that event's own.
func (t *throttle) unavailable(key string, began, now time.Time, refusal error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refusal = refusal
	first, again := t.unavailableAt[key]
	if again && t.servedAt.After(first) {
		return
	}
	if t.unavailableAt == nil || len(t.unavailableAt) >= maxUnavailable {
		t.unavailableAt = map[string]time.Time{}
	}
	if !again {
		t.unavailableAt[strings.Clone(key)] = now
	}
	t.slow(began, now, max(t.gap, maxUnavailableGap))
}

func (t *throttle) slow(began, now time.Time, limit time.Duration) {
	if began.After(t.slowed) {
		t.gap, t.slowed = min(max(2*t.gap, minGap), limit), now
	}
}

// served notes any other answer.
func (t *throttle) served(key string, began time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.unavailableAt, key)
	if began.After(t.servedAt) {
		t.servedAt = began
	}
	if t.gap == 0 || began.Before(t.slowed) {
		return
	}
	t.gap -= t.gap / 3
	if t.gap < minGap {
		t.gap = 0
	}
}
