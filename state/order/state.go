package order

import (
	"encoding/binary"
	"errors"
)

// Remembered is how many of an order's last events it can tell a duplicate of.
const Remembered = 64

const format = 1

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
	// Floor is the version that a skip went on to, until that is released.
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

	seen  [Remembered]uint64 // a ring of fingerprints; zero is a skipped version
	count int                // ever put in the ring
}

func (s *State) remember(fingerprint uint64) {
	s.seen[s.count%Remembered] = fingerprint
	s.count++
}

// recall returns the fingerprint from back steps ago, where 1 is the last.
func (s *State) recall(back uint64) (uint64, bool) {
	if back > uint64(min(s.count, Remembered)) {
		return 0, false
	}
	return s.seen[(s.count-int(back))%Remembered], true
}

func (s *State) remembers(fingerprint uint64) bool {
	for _, seen := range s.seen[:min(s.count, Remembered)] {
		if seen == fingerprint {
			return true
		}
	}
	return false
}

func (s *State) flags() [4]*bool { return [...]*bool{&s.Final, &s.Moved, &s.NewRoute, &s.HandedOver} }

// Append appends the row that holds s.
func (s *State) Append(dst []byte) []byte {
	var flags byte
	for bit, flag := range s.flags() {
		if *flag {
			flags |= 1 << bit
		}
	}
	dst = append(dst, format, flags)
	for _, n := range [...]int64{
		s.Tie, int64(s.Floor), int64(s.Held), s.ReleasedAt,
		int64(s.Source.Partition), s.Source.Offset, s.ReleasedAt - s.Source.Millis, int64(len(s.Version)),
	} {
		dst = binary.AppendVarint(dst, n)
	}
	dst = append(dst, s.Version...)
	for i := max(s.count-Remembered, 0); i < s.count; i++ {
		dst = binary.LittleEndian.AppendUint64(dst, s.seen[i%Remembered])
	}
	return dst
}

// Decode fills a zero State from a row, whose bytes it then shares. No row is a new order.
func (s *State) Decode(row []byte) error {
	if row == nil {
		return nil
	}
	if len(row) < 2 || row[0] != format {
		return ErrFormat
	}
	for bit, flag := range s.flags() {
		*flag = row[1]&(1<<bit) != 0
	}
	row = row[2:]
	var n [8]int64
	for i := range n {
		var size int
		if n[i], size = binary.Varint(row); size <= 0 {
			return ErrFormat
		}
		row = row[size:]
	}
	if n[7] < 0 || n[7] > int64(len(row)) {
		return ErrFormat
	}
	s.Tie, s.Floor, s.Held, s.ReleasedAt = n[0], uint64(n[1]), int(n[2]), n[3]
	s.Source = Source{int32(n[4]), n[5], n[3] - n[6]}
	s.Version, row = row[:n[7]], row[n[7]:]
	if len(row)%8 != 0 || len(row) > 8*Remembered {
		return ErrFormat
	}
	for ; len(row) > 0; row = row[8:] {
		s.remember(binary.LittleEndian.Uint64(row))
	}
	return nil
}
