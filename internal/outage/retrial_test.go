package outage_test

import (
	"testing"
	"time"

	"github.com/orderly/orderly/internal/outage"
)

func TestAnUnprovenEventIsTriedUntilItFailsAfterASuccess(t *testing.T) {
	s := newScene(t)
	var q outage.Retrials[string]
	due := func(want int) []*outage.Retrial[string] {
		t.Helper()
		got := q.Due(&s.detector, s.now)
		if len(got) != want {
			t.Fatalf("%d events are due, want %d", len(got), want)
		}
		return got
	}
	began := s.now
	for wait := q.Add("a", 1, s.now); wait > 0; wait = q.Failed(due(1)[0], true, s.now) {
		due(0)
		s.wait(wait)
	}
	if idle := s.now.Sub(began); idle < 5*time.Minute || idle > time.Hour {
		t.Errorf("it was tried for %v", idle)
	}
	s.wait(24 * time.Hour)
	due(0)
	for _, rejected := range []bool{false, true} {
		s.succeed()
		q.Failed(due(1)[0], rejected, s.now)
		due(0)
	}
	s.succeed()
	due(0)
}

func TestUnprovenEventsTakeBoundedMemory(t *testing.T) {
	var q outage.Retrials[int]
	for i := range 100 {
		q.Add(i, 1<<20, time.Unix(1, 0))
	}
	if q.Len() != 64 {
		t.Errorf("%d are kept", q.Len())
	}
}
