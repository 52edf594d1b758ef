package lag

import "time"

// SilentAfter is how long a process may go without a report and still count as alive.
const SilentAfter = 10 * time.Second

// Silences tell how long ago processes last reported. A report's time is by another machine's clock, so once a new
// report has been seen to come, only this one's counts. The zero value is ready.
type Silences struct {
	heard map[string]heard
}

type heard struct {
	stamp, seen time.Time
	changed     bool
}

// Of takes the time in each process's latest report, and returns for how long each has been silent.
func (s *Silences) Of(stamps map[string]time.Time, now time.Time) map[string]time.Duration {
	silences, next := map[string]time.Duration{}, map[string]heard{}
	for id, stamp := range stamps {
		h, known := s.heard[id]
		if !h.stamp.Equal(stamp) {
			h = heard{stamp, now, known}
		}
		next[id], silences[id] = h, now.Sub(h.seen)
		if !h.changed {
			silences[id] = max(silences[id], now.Sub(stamp))
		}
	}
	s.heard = next
	return silences
}

// Share returns the part of a report's window that something took. The short window of a process that has just started
// counts as a whole one, so that one brief delay is not a large share.
func Share(took, window time.Duration) float64 {
	const whole = 10 * time.Second
	return float64(took) / float64(max(window, whole))
}
