package outage_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/outage"
)

// scene plays attempts one after another, a millisecond each.
type scene struct {
	t        *testing.T
	detector outage.Detector
	now      time.Time
	suspects map[string]*outage.Suspect
}

func newScene(t *testing.T) *scene {
	return &scene{t: t, now: time.Unix(1e9, 0), suspects: map[string]*outage.Suspect{}}
}

func (s *scene) wait(d time.Duration) { s.now = s.now.Add(d) }

func (s *scene) begin() outage.Attempt {
	s.wait(time.Millisecond)
	return s.detector.Begin(s.now)
}

func (s *scene) succeed() { s.detector.Succeeded(s.begin()) }

func (s *scene) reject(want outage.Verdict, keys ...string) {
	s.t.Helper()
	for _, key := range keys {
		s.answer(want, key, s.begin())
	}
}

func (s *scene) answer(want outage.Verdict, key string, a outage.Attempt) {
	s.t.Helper()
	if s.suspects[key] == nil {
		s.suspects[key] = new(outage.Suspect)
	}
	if got := s.detector.Rejected(key, s.suspects[key], a, s.now); got != want {
		s.t.Fatalf("the verdict on %s is %d, want %d", key, got, want)
	}
}

func (s *scene) wantDown(want bool) {
	s.t.Helper()
	if s.detector.Down() != want {
		s.t.Fatalf("down is %t", !want)
	}
}

func TestABadEventAmongGoodOnesIsProvenAtOnce(t *testing.T) {
	s := newScene(t)
	for range 2 {
		s.reject(outage.Retry, "bad")
		s.succeed()
	}
	s.reject(outage.Proven, "bad")
	s.wantDown(false)
}

func TestFewRejectionsWithNoTrafficAreGivenAGrace(t *testing.T) {
	s := newScene(t)
	s.reject(outage.Retry, "a")
	s.wait(2 * time.Second)
	s.reject(outage.Presumed, "a")

	s.reject(outage.Retry, "b")
	s.wait(15 * time.Second)
	s.reject(outage.Retry, "b")
	s.wait(5 * time.Second)
	s.reject(outage.Presumed, "b")
	s.wantDown(false)
}

func TestAnOutageBlamesNoEventHoweverLongItLasts(t *testing.T) {
	s := newScene(t)
	slow := s.begin()
	s.reject(outage.Retry, "a", "b", "c")
	s.wantDown(false)
	s.wait(24 * time.Hour)
	s.reject(outage.Retry, "a", "b", "c")
	s.detector.Succeeded(slow)
	s.wantDown(true)

	last := s.begin()
	s.succeed()
	s.wantDown(false)
	s.answer(outage.Retry, "d", last)
}

func TestASecondOutageDoesNotConvictWhatTheFirstRejected(t *testing.T) {
	s := newScene(t)
	s.reject(outage.Retry, "a", "b", "c")
	s.wait(time.Minute)
	s.succeed()
	s.reject(outage.Retry, "a", "d", "e", "f")
	s.wait(time.Minute)
	s.reject(outage.Retry, "a", "d")
}

func TestOneSuccessSettlesARunOfBadEvents(t *testing.T) {
	s := newScene(t)
	var run []string
	for i := range 300 {
		run = append(run, fmt.Sprint(i))
	}
	s.reject(outage.Retry, run...)
	s.wantDown(true)
	s.succeed()
	s.reject(outage.Retry, run...)
	s.wantDown(false)
	s.wait(2 * time.Second)
	s.reject(outage.Proven, run...)
}

func TestALimitEndsTheWait(t *testing.T) {
	s := newScene(t)
	s.detector.Limit = 5 * time.Second
	s.reject(outage.Retry, "a", "b", "c")
	s.wait(5 * time.Second)
	s.reject(outage.Presumed, "a", "d")
	s.wantDown(false)
}
