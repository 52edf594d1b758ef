package audit

import (
	"cmp"
	"slices"

	"github.com/orderly/orderly/internal/versions"
)

// kind says what a fact is about. Facts sort by it, so its order matters.
type kind uint8

const (
	inSource kind = iota
	// replaced is a record as it was replayed, and amended one of which only the payload could change.
	replaced
	amended
	// inOutput is one copy in the output.
	inOutput
	// released is a record's copy in NAME.sequenced, where that is not the output.
	released

	// The fates, by precedence. A new way to pass over records is one more of these, with a case in [account.countRecord].
	delivered
	quarantined
	discarded
	// deferred and resuming say more exactly why a record is in a blocked queue.
	deferred
	resuming
	parked
	held
	inFlight
	beforeStart
	handedBack
	tombstone
	leftOut
	coalesced
	// unread is ahead of the first stage, and missing is behind it and nowhere to be seen.
	unread
	missing

	// expired is a record that was seen on its way, and that the source no longer has.
	expired
	repeated
	altered
	noSource
	skipped
	// erasedEntry is the note that stands in for the quarantine entry of an erased record that names no order.
	erasedEntry
)

func (k kind) isFate() bool { return k >= delivered && k <= missing }

// waits reports whether a record with this fate may yet be delivered.
func (k kind) waits() bool { return k == quarantined || k >= deferred && k <= inFlight }

// fact is one thing known about one source record. It has no pointers, so its bytes can go to disk.
type fact struct {
	origin origin
	// order and identity are hashes. Duplicates have the same order, version and identity.
	order, identity uint64
	// stored is the hash of what the output keeps of the record: its payload, or for a statement its idempotency key.
	// For the user's own table it is a place in [columns].
	stored  uint64
	version version
	// millis is the source record's timestamp, or the time of its replay.
	millis int64
	// era rises each time an operator lowers the order's version. Only a released event has one.
	era int64
	// place is where a copy stands in the output, the sequence number of a replay, or how many versions were skipped.
	place uint64
	kind  kind
	// late is set on a record that a replay has put behind later ones.
	late bool
	// unusable is set on a record that can only be quarantined, and tombstone on one to pass over.
	unusable, tombstone bool
	// erased is set on all that is known of a record whose order or tenant is erased.
	erased bool
	// filtered is set on a record that the applier's --types may have left out.
	filtered bool
	// identified is set on a record that another could duplicate.
	identified bool
	// released is set on a record that was seen in NAME.sequenced, and gone on one that the source no longer has.
	released, gone bool
	// content is a hash of the bytes of a record that has an event id, and otherwise zero.
	content uint32
	// class numbers the record's type among those that were ever coalesced, from 1.
	class uint16
	// replay numbers the `orderly replay` that wrote a copy in the output, from 1.
	replay uint16
}

// origin packs a partition and an offset. Each of the source's topics has a range of the partitions; see [pass.originOf].
type origin uint64

const (
	offsetBits = 46
	// nowhere is the origin of an output that names no record of the source.
	nowhere = ^origin(0)
)

func at(partition int32, offset int64) origin {
	if partition < 0 || partition >= 1<<(64-offsetBits) || offset < 0 || offset >= 1<<offsetBits {
		return nowhere
	}
	return origin(partition)<<offsetBits | origin(offset)
}

func (o origin) partition() int32 { return int32(o >> offsetBits) }
func (o origin) offset() int64    { return int64(o & (1<<offsetBits - 1)) }

// version sorts as a canonical version does, by its length and its first 34 digits. For up to 19 digits, the
// second word is the number itself.
type version [2]uint64

func versionOf(text []byte) (v version) {
	const high, low = 15, 19
	var buffer [high + low]byte
	digits := buffer[:0]
	for _, c := range text {
		if c >= '0' && c <= '9' && len(digits) < len(buffer) {
			digits = append(digits, c-'0')
		}
	}
	for i, digit := range digits {
		word := &v[1]
		if i < len(digits)-low {
			word = &v[0]
		}
		*word = *word*10 + uint64(digit)
	}
	v[0] += uint64(len(text)) * 1e15
	return v
}

// increasingOf is [versionOf] where a number may have decimals. One that is short enough for them has its whole part
// in the first word, and the first 19 decimals in the second.
func increasingOf(text []byte) (v version) {
	width := versions.Width(text)
	if width > versions.MostEpochDigits {
		return versionOf(text)
	}
	decimals := []byte("0000000000000000000")
	copy(decimals, text[min(width+1, len(text)):])
	return version{uint64(width)*1e15 + versions.Number(text[:width]), versions.Number(decimals)}
}

func (v version) compare(other version) int { return slices.Compare(v[:], other[:]) }

func originOf(f *fact) uint64 { return uint64(f.origin) }

func withinOrigin(a, b *fact) int {
	return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.place, b.place))
}

func orderOf(f *fact) uint64 { return f.order }

// withinOrder puts the output first, in its sequence, and then brings duplicates together.
func withinOrder(a, b *fact) int {
	switch {
	case a.kind == inOutput && b.kind == inOutput:
		return cmp.Compare(a.place, b.place)
	case a.kind == inOutput:
		return -1
	case b.kind == inOutput:
		return 1
	case a.version != b.version:
		return a.version.compare(b.version)
	}
	return cmp.Or(cmp.Compare(a.identity, b.identity), cmp.Compare(a.kind, b.kind), cmp.Compare(a.origin, b.origin))
}
