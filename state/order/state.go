package order

import (
	"encoding/binary"
	"errors"
)

// Remembered is how many of an order's last events its row can tell a duplicate of.
const Remembered = 64

// Rows of firstFormat have no digests, count of ties or era.
const firstFormat, format = 1, 2

// ErrFormat reports a row that is damaged or was written by a newer release.
var ErrFormat = errors.New("order state has an unknown format: it is damaged, or a newer release of Orderly wrote it")

// Source says which source record an event came from.
type Source struct {
	Partition int32
	Offset    int64
	// Millis is the record's timestamp.
	Millis int64
}

// State is one order's row. The zero value is an order that has had no event.
type State struct {
	// Version is the last released, in canonical form, or empty.
	Version []byte
	Tie     int64
	// Floor is the version that a skip went on to, until that is released. Only dense versions have skips: with
	// increasing ones it is afterSnapshot or zero.
	Floor uint64
	// Held counts the events that wait for a missing version.
	Held int
	// ReleasedAt is the time of the last release in Unix milliseconds, and Source is where it came from.
	ReleasedAt int64
	Source     Source
	// Final is true when the last release finished the order.
	Final bool
	// Moved is true when, without dense versions, the order has come from more than one source partition.
	Moved bool
	// NewRoute is true when the last release came from the order-keyed topic of a migration, and HandedOver
	// once the order has changed routes by agreement.
	NewRoute, HandedOver bool
	// Alone is true once an in-place applier has found the order in no other partition of the source.
	Alone bool
	// Spilled is true once the order has had a [State.Spill].
	Spilled bool
	// Era is zero until an operator or a snapshot lowers the order's version, and rises each time.
	Era int64

	// doubt is set by an [Unproven] verdict, until the next release.
	doubt bool
	// tied counts the releases of the last increasing version.
	tied  int
	seen  prints
	spill Print
}

// Spill returns the event that the last release has pushed out of the row, if a duplicate of it could be taken for a
// new event. The caller stores it, and gives it as [Event.Rival] to any event with that fingerprint.
func (s *State) Spill() (Print, bool) { return s.spill, s.spill != Print{} }

// recall returns the event from back steps ago, where 1 is the last.
func (s *State) recall(back uint64) (Print, bool) {
	if back > uint64(s.seen.len()) {
		return Print{}, false
	}
	return s.seen.at(s.seen.len() - int(back)), true
}

// find returns the earlier event with e's fingerprint.
func (s *State) find(e *Event) (Print, bool) {
	if e.Fingerprint == 0 {
		return Print{}, false
	}
	for i := range s.seen.len() {
		if seen := s.seen.at(i); seen.Fingerprint == e.Fingerprint {
			return seen, true
		}
	}
	return Print{e.Rival, e.RivalDigest}, e.Rival == e.Fingerprint
}

func (s *State) flags() [7]*bool {
	return [...]*bool{&s.Final, &s.Moved, &s.NewRoute, &s.HandedOver, &s.Alone, &s.Spilled, &s.doubt}
}

// withDigests is the flag of a row that has a digest after each fingerprint.
const withDigests = 1 << 7

// Append appends the row that holds s.
func (s *State) Append(dst []byte) []byte {
	var flags byte
	for bit, flag := range s.flags() {
		if *flag {
			flags |= 1 << bit
		}
	}
	if s.seen.needsDigests() {
		flags |= withDigests
	}
	dst = append(dst, format, flags)
	for _, n := range [...]int64{
		s.Tie, int64(s.Floor), int64(s.Held), s.ReleasedAt,
		int64(s.Source.Partition), s.Source.Offset, s.ReleasedAt - s.Source.Millis, int64(len(s.Version)),
		int64(s.tied), s.Era,
	} {
		dst = binary.AppendVarint(dst, n)
	}
	return s.seen.append(append(dst, s.Version...), flags&withDigests != 0)
}

// Decode fills a zero State from a row, whose bytes it then shares. No row is a new order.
func (s *State) Decode(row []byte) error {
	if row == nil {
		return nil
	}
	if len(row) < 2 || row[0] != format && row[0] != firstFormat {
		return ErrFormat
	}
	for bit, flag := range s.flags() {
		*flag = row[1]&(1<<bit) != 0
	}
	var n [10]int64
	numbers := len(n)
	if row[0] == firstFormat {
		numbers, n[8] = 8, Remembered // any of its events may have the last version
	} else if row[1]&withDigests != 0 {
		s.seen.wide = true
	}
	row = row[2:]
	for i := range numbers {
		var size int
		n[i], size = binary.Varint(row)
		if size <= 0 {
			return ErrFormat
		}
		row = row[size:]
	}
	if n[7] < 0 || n[7] > int64(len(row)) {
		return ErrFormat
	}
	s.Tie, s.Floor, s.Held, s.ReleasedAt = n[0], uint64(n[1]), int(n[2]), n[3]
	s.tied, s.Era = int(n[8]), n[9]
	s.Source = Source{int32(n[4]), n[5], n[3] - n[6]}
	s.Version, row = row[:n[7]], row[n[7]:]
	s.seen.stored = row
	if stored := s.seen.nStored(); stored > Remembered || stored*s.seen.width() != len(row) {
		return ErrFormat
	}
	return nil
}
