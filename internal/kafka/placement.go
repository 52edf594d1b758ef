package kafka

import (
	"hash"

	"github.com/twmb/franz-go/pkg/kgo"
)

// HashedBy returns the placement of a sarama producer with this hasher.
func HashedBy(hasher func() hash.Hash32) Placement {
	return Placement{kgo.StickyKeyPartitioner(kgo.SaramaCompatHasher(func(key []byte) uint32 {
		h := hasher()
		_, _ = h.Write(key) // a hash never fails
		return h.Sum32()
	})).ForTopic("")}
}
