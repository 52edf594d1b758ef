// Package order decides what happens to each event of one order. It has no Kafka, clock or goroutine.
package order

import (
	"bytes"
	"cmp"
	"strconv"

	"github.com/orderly/orderly/internal/versions"
)

// MaxHeld is the most events that one order can hold while it waits for a missing version.
const MaxHeld = 100_000

// Rules are the settings that give stored state its meaning.
//
// For any sequence of calls on one [State]:
//  1. Each event gets exactly one verdict.
//  2. Dense: versions are released one by one from First, with no gap unless [Rules.Skip] made it.
//  3. Otherwise: each release has a greater tie and, within an era, a version no lower than the last. Where
//     versions do not decide, it comes after the last release in the source.
//  4. Duplicate is said only of an event that was released or is held, and no event is released twice.
//  5. Only Release, Hold and Unproven change the state.
type Rules struct {
	Mode Mode
	// First is the first dense version.
	First uint64
	// ByID makes a repeated id a duplicate, whatever its digest.
	ByID bool
	// LongReplays keeps every increasing event's print, for a producer that may send more again than a row remembers.
	LongReplays bool
}

// Event is what the rules need to know of an event.
type Event struct {
	// Version is canonical, and nil in arrival mode.
	Version []byte
	// Fingerprint is equal for duplicates, and zero for an event that has none.
	Fingerprint uint64
	// Digest tells apart events with one id. It is zero for an event with no id, whose fingerprint has its bytes.
	Digest uint32
	// Rival and RivalDigest are of an earlier event that the row does not have: the one that is held at this
	// version, or the [State.Spill] with this fingerprint.
	Rival       uint64
	RivalDigest uint32
	Final       bool
	Marks       Marks
	Source      Source
	// Replayed is true for an event that an operator has sent again from the quarantine.
	Replayed bool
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
	Unproven         Verdict = "duplicate_unproven"
	BelowFirst       Verdict = "version_below_first"
	TooOld           Verdict = "version_too_old"
	Skipped          Verdict = "version_skipped"
	Stale            Verdict = "version_stale"
	MixedKinds       Verdict = "version_kind_changed"
	Overflow         Verdict = "held_limit"
	PartitionChanged Verdict = "partition_changed"
	Overtaken        Verdict = "event_overtaken"
	RouteConflict    Verdict = "route_conflict"
)

// Step decides on an event that arrives at now, in Unix microseconds. After a Release, s has the version
// and tie to send it with, and the caller asks [Rules.Next] which held event may follow.
func (r Rules) Step(s *State, e Event, now int64) Verdict {
	verdict := r.judge(s, &e)
	s.doubt = s.doubt || verdict == Unproven && bytes.Equal(e.Version, s.Version)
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
	s.HandedOver = s.HandedOver || e.Handover
	if verdict == Release {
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
	return max(versions.Number(s.Version)+1, s.Floor)
}

// Skip gives up the missing versions below next, which must not be above the lowest held version.
// It reports whether there were any.
func (r Rules) Skip(s *State, next uint64) bool {
	from := r.Next(s)
	if next <= from {
		return false
	}
	for range min(next-from, Remembered) {
		s.seen.add(Print{})
	}
	s.Floor = next
	return true
}

// Lower takes an increasing order from one version back to another, and begins an era no earlier than the given one.
// It reports false if the order is not at from.
func (r Rules) Lower(s *State, from, to []byte, era int64) bool {
	if r.Mode != Increasing || !bytes.Equal(s.Version, from) {
		return false
	}
	s.Version, s.Era, s.tied, s.doubt = to, max(s.Era+1, era), 0, false
	return true
}

// Expire forgets every event that the order's version alone keeps from being released again.
func (r Rules) Expire(s *State) {
	switch {
	case r.Mode == Dense:
		s.seen.keepLast(1)
	case r.Mode == Increasing && s.Era == 0:
		s.seen.keepLast(s.tied)
	}
}

func (r Rules) judge(s *State, e *Event) Verdict {
	if r.Mode == Dense {
		return r.judgeDense(s, e)
	} else if len(s.Version) == 0 {
		return Release
	}
	first, repeated := s.find(e)
	switch {
	case repeated && r.Mode == Increasing && (e.Digest == 0 || e.Marks&Inferred != 0):
		return s.judgeSameBytes(e)
	case repeated:
		return r.judgeRepeat(first, e)
	case r.Mode == Arrival:
		return s.judgePlace(e)
	case !versions.SameKind(e.Version, s.Version):
		return MixedKinds
	}
	switch ahead := versions.Compare(e.Version, s.Version); {
	case ahead > 0:
		return Release
	case ahead < 0 && s.outruns(e):
		return s.judgePlace(e)
	case ahead < 0 || s.tied == 0: // the version that an order was lowered to is over
		return Stale
	default:
		return s.judgePlace(e)
	}
}

// judgeRepeat is for an event with the fingerprint of an earlier one. A row of the first format has no digests.
func (r Rules) judgeRepeat(first Print, e *Event) Verdict {
	if r.ByID || first.Digest == e.Digest || first.Digest == 0 || e.Digest == 0 {
		return Duplicate
	}
	return ContentConflict
}

// judgeSameBytes is for an increasing event with no id, whose bytes were released before. After A and B of one
// version, another A may be a retry or a change back. If it was a change, so may a B after it be.
func (s *State) judgeSameBytes(e *Event) Verdict {
	last, _ := s.recall(1)
	if e.Replayed || bytes.Equal(e.Version, s.Version) && (s.doubt || last.Fingerprint != e.Fingerprint) {
		return Unproven
	}
	return Duplicate
}

// judgePlace is for an event whose version does not say whether it comes after the last release.
func (s *State) judgePlace(e *Event) Verdict {
	last, at := s.Source, e.Source
	// A source that was created anew has low offsets again, on records that are newer than the last release.
	older := e.Replayed || at.Millis <= max(last.Millis, s.ReleasedAt)
	switch {
	case e.NewRoute != s.NewRoute:
		if e.Replayed && at.Millis < last.Millis {
			return Overtaken
		}
	case at.Partition != last.Partition:
		// Two partitions have no order between them, so only the timestamps can tell.
		if at.Millis <= last.Millis {
			return PartitionChanged
		}
	case at.Offset < last.Offset && older:
		return Overtaken
	case at == last && at != Source{}:
		return Duplicate // the same record, read again after a seek
	}
	return Release
}

func (r Rules) judgeDense(s *State, e *Event) Verdict {
	version, next := versions.Number(e.Version), r.Next(s)
	first := Print{e.Rival, e.RivalDigest}
	switch {
	case version < r.First:
		return BelowFirst
	case version < next:
		var known bool
		first, known = s.recall(next - version)
		if !known {
			return TooOld
		} else if first.Fingerprint == 0 {
			return Skipped
		}
	case first.Fingerprint != 0:
	case version == next:
		return Release
	case s.Held >= MaxHeld:
		return Overflow
	default:
		return Hold
	}
	if first.Fingerprint != e.Fingerprint {
		return Conflict
	}
	return r.judgeRepeat(first, e)
}

func (r Rules) release(s *State, e Event, now int64) {
	if r.Mode != Dense {
		// A count would restart when the order expires; the clock does not.
		s.Tie = max(s.Tie+1, cmp.Or(e.Clock, now))
		s.Moved = s.Moved || s.movesWith(e)
	}
	if r.Mode == Arrival {
		e.Version = strconv.AppendUint(nil, versions.Number(s.Version)+1, 10)
	}
	if r.Mode == Increasing {
		if !bytes.Equal(e.Version, s.Version) {
			s.tied = 0
		}
		if versions.Compare(e.Version, s.Version) < 0 {
			s.Era++ // so that sinks rank it above the higher version
		}
		s.tied++
	}
	s.spill, s.doubt = Print{}, false
	if e.Fingerprint != 0 {
		// Any other event that leaves the row is below the order's version, which refuses it.
		if s.seen.len() == Remembered && (r.Mode == Arrival || s.tied > Remembered || s.Era > 0 || r.LongReplays && r.Mode == Increasing) {
			s.spill, s.Spilled = s.seen.at(0), true
		}
		s.seen.add(Print{e.Fingerprint, e.Digest})
	}
	s.Version, s.Floor, s.Final, s.Source, s.ReleasedAt = e.Version, 0, e.Final, e.Source, now/1000
	s.NewRoute = e.NewRoute
	if e.Marks&Snapshot != 0 {
		s.Floor = afterSnapshot
	}
}

// movesWith reports whether e comes from another partition of the same topic than the last release.
func (s *State) movesWith(e Event) bool {
	return len(s.Version) > 0 && e.NewRoute == s.NewRoute && e.Source.Partition != s.Source.Partition
}
