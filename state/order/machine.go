// Package order decides what happens to each event of one order. It has no Kafka, clock or goroutine.
package order

import (
	"cmp"
	"strconv"
)

// MaxHeld is the most events that one order can hold while it waits for a missing version.
const MaxHeld = 100_000

// Rules are the settings that give stored state its meaning.
//
// For any sequence of calls on one [State]:
//  1. Each event gets exactly one verdict.
//  2. Dense: versions are released one by one from First, with no gap unless [Rules.Skip] made it.
//  3. Otherwise: each release has a version no lower than the last, and a greater tie.
//  4. Duplicate is said only of an event whose fingerprint was released or is held.
//  5. Only Release and Hold change the state.
type Rules struct {
	Mode Mode
	// First is the first dense version.
	First uint64
}

// Event is what the rules need to know of an event.
type Event struct {
	// Version is canonical, and nil in arrival mode.
	Version []byte
	// Fingerprint is equal for duplicates, and zero for an event that has none.
	Fingerprint uint64
	// Rival is the fingerprint of the event that is held at this version, or zero.
	Rival  uint64
	Final  bool
	Source Source
	// NewRoute is true for an event from the order-keyed topic of a migration. Handover is true when its
	// producer knew that the order had changed routes.
	NewRoute, Handover bool
	// Clock, if above zero, takes the place of the present time in the tie.
	Clock int64
}

// Verdict is what to do with an event. Any but the first three is a reason code for quarantine.
type Verdict string

// The verdicts.
const (
	Release   Verdict = "release"
	Hold      Verdict = "hold"
	Duplicate Verdict = "duplicate"

	Conflict         Verdict = "version_conflict"
	ContentConflict  Verdict = "event_id_conflict"
	Ambiguous        Verdict = "duplicate_unproven"
	BelowFirst       Verdict = "version_below_first"
	TooOld           Verdict = "version_too_old"
	Skipped          Verdict = "version_skipped"
	Stale            Verdict = "version_stale"
	MixedKinds       Verdict = "version_kind_changed"
	Overflow         Verdict = "held_limit"
	PartitionChanged Verdict = "partition_changed"
	RouteConflict    Verdict = "route_conflict"
)

// Step decides on an event that arrives at now, in Unix microseconds. After a Release, s has the version
// and tie to send it with, and the caller asks [Rules.Next] which held event may follow.
func (r Rules) Step(s *State, e Event, now int64) Verdict {
	verdict := r.judge(s, e)
	if verdict != Release && verdict != Hold {
		return verdict
	}
	// Dense versions merge two routes by themselves, so after a handover either may go on.
	switch known := len(s.Version) > 0 || s.Held > 0; {
	case !known:
		s.NewRoute = e.NewRoute
	case e.NewRoute != s.NewRoute && !e.Handover && (r.Mode != Dense || !s.HandedOver):
		return RouteConflict
	}
	if s.HandedOver = s.HandedOver || e.Handover; verdict == Release {
		r.release(s, e, now)
	} else {
		s.Held++
	}
	return verdict
}

// Unhold releases the held event whose version is [Rules.Next].
func (r Rules) Unhold(s *State, e Event, now int64) {
	s.Held--
	r.release(s, e, now)
}

// Next returns the dense version that the order waits for.
func (r Rules) Next(s *State) uint64 {
	if len(s.Version) == 0 {
		return max(r.First, s.Floor)
	}
	return max(Number(s.Version)+1, s.Floor)
}

// Skip gives up the missing versions below next, which must not be above the lowest held version.
// It reports whether there were any.
func (r Rules) Skip(s *State, next uint64) bool {
	from := r.Next(s)
	if next <= from {
		return false
	}
	for range min(next-from, Remembered) {
		s.remember(0)
	}
	s.Floor = next
	return true
}

func (r Rules) judge(s *State, e Event) Verdict {
	switch {
	case r.Mode == Dense:
		return r.judgeDense(s, e)
	case len(s.Version) == 0:
		return Release
	case e.Fingerprint != 0 && s.remembers(e.Fingerprint):
		return Duplicate
	case r.Mode == Arrival:
		// Two partitions have no order between them, so only the timestamps can show an overtake.
		if s.movesWith(e) && e.Source.Millis < s.Source.Millis {
			return PartitionChanged
		}
		return Release
	case isTime(e.Version) != isTime(s.Version):
		return MixedKinds
	case Compare(e.Version, s.Version) < 0:
		return Stale
	default:
		return Release
	}
}

func (r Rules) judgeDense(s *State, e Event) Verdict {
	version, next := Number(e.Version), r.Next(s)
	first := e.Rival
	switch {
	case version < r.First:
		return BelowFirst
	case version < next:
		var known bool
		if first, known = s.recall(next - version); !known {
			return TooOld
		} else if first == 0 {
			return Skipped
		}
	case first != 0:
	case version == next:
		return Release
	case s.Held >= MaxHeld:
		return Overflow
	default:
		return Hold
	}
	if first == e.Fingerprint {
		return Duplicate
	}
	return Conflict
}

func (r Rules) release(s *State, e Event, now int64) {
	if r.Mode != Dense {
		// A count would restart when the order expires; the clock does not.
		s.Tie = max(s.Tie+1, cmp.Or(e.Clock, now))
		s.Moved = s.Moved || s.movesWith(e)
	}
	if r.Mode == Arrival {
		e.Version = strconv.AppendUint(nil, Number(s.Version)+1, 10)
	}
	if e.Fingerprint != 0 {
		s.remember(e.Fingerprint)
	}
	s.Version, s.Floor, s.Final, s.Source, s.ReleasedAt = e.Version, 0, e.Final, e.Source, now/1000
	s.NewRoute = e.NewRoute
}

// movesWith reports whether e comes from another partition of the same topic than the last release.
func (s *State) movesWith(e Event) bool {
	return len(s.Version) > 0 && e.NewRoute == s.NewRoute && e.Source.Partition != s.Source.Partition
}
