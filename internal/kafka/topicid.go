package kafka

import "encoding/hex"

// SameID reports whether two ids of topics with one name may be the same topic's. Zero matches any id: a broker
// reports it until an upgrade gives the topic its first one.
func SameID(a, b [16]byte) bool { return a == b || a == [16]byte{} || b == [16]byte{} }

// HexID returns the topic's id as it is recorded.
func (t *Topic) HexID() string { return hex.EncodeToString(t.ID[:]) }

// HasID is [SameID] for a recorded id. An empty one is as zero.
func (t *Topic) HasID(recorded string) bool {
	var id [16]byte
	decoded, err := hex.DecodeString(recorded)
	copy(id[:], decoded)
	return err == nil && SameID(id, t.ID)
}
