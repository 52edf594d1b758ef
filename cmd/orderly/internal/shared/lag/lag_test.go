package lag

import (
	"testing"
	"time"
)

func TestAWaitIsBoundedByWhatWasSeen(t *testing.T) {
	now := time.Now()
	m := Meter{looks: []look{{now.Add(-20 * time.Second), map[int32]int64{0: 10}}, {now.Add(-2 * time.Second), map[int32]int64{0: 20}}, {now, map[int32]int64{0: 30}}}}
	for _, c := range []struct {
		name      string
		offset    int64
		age, want time.Duration
	}{
		{"an old timestamp on a record that has just come", 25, time.Hour, 2 * time.Second},
		{"a timestamp in the future", 5, 0, 20 * time.Second},
		{"a record from before the first look", 5, time.Hour, time.Hour},
		{"a timestamp that agrees", 15, 7 * time.Second, 7 * time.Second},
	} {
		if got := m.bound(c.age, 0, c.offset, now); got != c.want {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func TestSilenceDoesNotRestOnAnotherClock(t *testing.T) {
	var s Silences
	now := time.Now()
	slow, fast := now.Add(-time.Hour), now.Add(time.Hour)
	if got := s.Of(map[string]time.Time{"slow": slow, "fast": fast, "dead": slow}, now); got["slow"] != time.Hour || got["fast"] != 0 {
		t.Errorf("at first: %v", got)
	}
	got := s.Of(map[string]time.Time{"slow": slow.Add(time.Minute), "fast": fast, "dead": slow}, now.Add(time.Minute))
	if got["slow"] != 0 || got["fast"] != time.Minute || got["dead"] != time.Hour+time.Minute {
		t.Errorf("after a minute in which only slow reported: %v", got)
	}
}
