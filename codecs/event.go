package codecs

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/state/order"
)

// Event is a record with the fields that were selected from it. Its slices share the record's bytes.
type Event struct {
	Tenant, Order, Version []byte
	// ID is the event id, or nil.
	ID []byte
	// Origin is the source record's position, as TOPIC/PARTITION/OFFSET@MILLIS.
	Origin []byte
	// Tie orders the releases of an order that share a version. It is zero with dense versions.
	Tie int64
	// Era is zero until an operator or a snapshot lowers the order's version, and rises each time.
	Era int64
	// Marks is what the format knows of the event, until its release.
	Marks order.Marks
	// Replayed is true, until its release, for an event that an operator has sent again.
	Replayed bool
	// Final marks an event that finishes its order.
	Final bool
	// NewRoute is true for an event from the order-keyed topic of a migration, and Handover when it had
	// HeaderHandover.
	NewRoute, Handover bool
	// Seed is set on an event from before the pipeline's start, which moves its order on but is not sent.
	Seed Seed
	// Key, when set, is the idempotency key that the event had before its payload was corrected.
	Key     []byte
	Payload []byte
	// Headers are the source's own.
	Headers []Header

	// original is what the event was before its payload was corrected, if it could have reached a sink by then.
	original order.Print
}

// Seed says how much of an order's past the source still had at the pipeline's start.
type Seed string

const (
	// WholePast means that the event's partition had lost no records.
	WholePast Seed = "whole"
	// PartialPast means that the order's first events may have expired.
	PartialPast Seed = "partial"
)

// Fingerprint identifies an unreleased event within its order: its version with its id, or without an
// id its bytes. It is zero for an event with neither version nor id, which nothing can duplicate.
func (e *Event) Fingerprint() uint64 {
	if e.original.Fingerprint != 0 {
		return e.original.Fingerprint
	}
	content := e.ID
	if content == nil {
		if e.Version == nil {
			return 0
		}
		content = e.Payload
	}
	return max(xxh3.HashSeed(content, xxh3.Hash(e.Version)), 1)
}

// Digest tells apart the contents of events that have one id. It is zero without an id.
func (e *Event) Digest() uint32 {
	switch {
	case e.original.Fingerprint != 0:
		return e.original.Digest
	case e.ID == nil:
		return 0
	case e.Seed == "":
		return max(uint32(xxh3.Hash(e.Payload)), 1)
	case len(e.Payload) == 4:
		return binary.BigEndian.Uint32(e.Payload)
	default:
		return 0 // an earlier release wrote this seed
	}
}

// MakeSeed sets Seed. A seed is never sent, so one that has an id keeps only the digest of its payload.
func (e *Event) MakeSeed(seed Seed) {
	if seed != "" && e.ID != nil {
		e.Payload = binary.BigEndian.AppendUint32(nil, e.Digest())
	}
	e.Seed = seed
}

// Rank returns ASCII text that, compared bytewise and then by Tie, puts an order's releases in sequence.
func (e *Event) Rank(mode order.Mode) string { return mode.RankIn(e.Era, e.Version) }

// IdempotencyKey names a released event among all events of all pipelines. With numbered set, the version
// was counted by Orderly and could differ on a replay, so it takes no part.
func (e *Event) IdempotencyKey(pipeline string, numbered bool) string {
	if e.Key != nil {
		return string(e.Key)
	}
	version, content := e.Version, e.Payload
	if numbered {
		version, content = nil, e.Origin
	}
	if e.ID != nil {
		content = nil
	}
	var buffer [512]byte
	text := kbin.AppendVarintString(buffer[:0], pipeline)
	for _, part := range [...][]byte{e.Tenant, e.Order, version, e.ID, content} {
		text = append(kbin.AppendVarint(text, int32(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}
