package lane

import (
	"slices"

	"github.com/orderly/orderly/internal/formats"
)

// maxSettings is the length from which a key's list forgets what it can.
const maxSettings = 64

// settings lists a key's timers.
//
// In a backlog, events run before the timers that were due before them. So while a timer is overdue, the list also
// keeps when each name was set or cancelled since. What that timer sets or cancels then ends as it would have live.
type settings []formats.Setting

// earliest returns the first timer that is to fire. Its time is formats.Cancelled if there is none.
func (list settings) earliest() formats.Timer {
	first := formats.Timer{At: formats.Cancelled}
	for _, s := range list {
		if s.At < first.At {
			first = s.Timer
		}
	}
	return first
}

func (list settings) index(timer formats.Timer) int {
	return slices.IndexFunc(list, func(s formats.Setting) bool { return s.Timer == timer })
}

// latest returns the later of an event time and that of the last change. A key's events need not come in the order
// of their times, and it is their sequence that counts.
func (list settings) latest(at int64) int64 {
	for _, s := range list {
		at = max(at, s.Since)
	}
	return at
}

// nextChange returns when a name was first set or cancelled after a time, or formats.Cancelled.
func (list settings) nextChange(name string, after int64) int64 {
	next := int64(formats.Cancelled)
	for _, s := range list {
		if s.Name == name && s.Since > after {
			next = min(next, s.Since)
		}
	}
	return next
}

// pruned drops the cancelled settings that no overdue timer comes before.
func (list settings) pruned() settings {
	first := list.earliest().At
	return slices.DeleteFunc(list, func(s formats.Setting) bool { return s.At == formats.Cancelled && s.Since <= first })
}

// spare returns the index of a setting that a full list can do without, or -1: one before the last that is cancelled,
// or that the last has replaced.
func (list settings) spare() int {
	if len(list) <= maxSettings {
		return -1
	}
	last := len(list) - 1
	for i, s := range slices.Backward(list[:last]) {
		if s.At == formats.Cancelled || s.Name == list[last].Name {
			return i
		}
	}
	return -1
}
