package wait

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestDelayDoublesUpToMaxAndNeverOverflows(t *testing.T) {
	b := Backoff{First: 3, Max: 20}
	for attempt, want := range map[int]time.Duration{-1: 3, 0: 3, 1: 6, 2: 12, 3: 20, 62: 20, 64: 20, math.MaxInt: 20} {
		if got := b.Delay(attempt); got != want {
			t.Errorf("attempt %d waits %v, want %v", attempt, got, want)
		}
		for range 100 {
			if got := b.Jittered(attempt); got < want/2 || got > want {
				t.Fatalf("attempt %d waits %v with jitter, want half to all of %v", attempt, got, want)
			}
		}
	}
	if got := (Backoff{First: 30, Max: 20}).Delay(0); got != 20 {
		t.Errorf("a first delay above Max is %v", got)
	}
}

func TestUntilEndsOnSuccessFailureOrCancellation(t *testing.T) {
	failure, stopped := errors.New("failure"), errors.New("stopped")
	for _, c := range []struct {
		done      bool
		err, want error
		seconds   []float64
	}{
		{true, nil, nil, []float64{0, 1, 3}},
		{false, failure, failure, []float64{0, 1, 3}},
		{false, nil, stopped, []float64{0, 1, 3, 6, 9}},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeoutCause(t.Context(), 10*time.Second, stopped)
			defer cancel()
			began := time.Now()
			var seconds []float64
			err := Backoff{First: time.Second, Max: 3 * time.Second}.Until(ctx, func() (bool, error) {
				seconds = append(seconds, time.Since(began).Seconds())
				if len(seconds) < 3 {
					return false, nil
				}
				return c.done, c.err
			})
			if !errors.Is(err, c.want) || !slices.Equal(seconds, c.seconds) {
				t.Errorf("checked at %v and returned %v, want %v and %v", seconds, err, c.seconds, c.want)
			}
		})
	}
}

func TestThrottleAllowsOncePerInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var throttle Throttle
		for second := range 12 {
			if got := throttle.Allow(5 * time.Second); got != (second%5 == 0) {
				t.Errorf("Allow is %v at second %d", got, second)
			}
			time.Sleep(time.Second)
		}
	})
}
