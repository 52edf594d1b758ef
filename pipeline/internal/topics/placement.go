package topics

import (
	"bytes"
	"context"
	"fmt"
	"hash"
	"slices"
	"strconv"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// Placement is a rule for keys, with the name under which a stage records it. The zero value is none.
type Placement struct {
	Name string
	Rule kafka.Placement
}

// The placements that need no hasher of the user's.
var (
	Murmur2 = Placement{"murmur2", kafka.Murmur2}
	FNV     = Placement{"fnv", kafka.FNV}
	usual   = []Placement{Murmur2, FNV}
)

// HashedBy returns the placement of goka.WithHasher. It is named after what it does with some keys, so that a start
// with another hasher is noticed.
func HashedBy(hasher func() hash.Hash32) Placement {
	rule := kafka.HashedBy(hasher)
	for _, known := range usual {
		if signature(known.Rule) == signature(rule) {
			return known
		}
	}
	return Placement{fmt.Sprintf("hasher %08x", signature(rule)), rule}
}

func signature(rule kafka.Placement) (sum uint32) {
	const keys, partitions = 32, 1009
	for i := range keys {
		sum = sum*31 + uint32(rule.Partition([]byte("key-"+strconv.Itoa(i)), partitions))
	}
	return sum
}

// recordedPlacement returns the placement of a stage's first start, unless another is given now.
func recordedPlacement(group, name string, given Placement) (Placement, error) {
	if given.Name == name {
		return given, nil
	}
	i := slices.IndexFunc(usual, func(p Placement) bool { return p.Name == name })
	if given.Name != "" || i < 0 {
		return given, fmt.Errorf("stage %s has placed keys by %s since its first start; give Config.FNV and goka.WithHasher as they were then", group, name)
	}
	return usual[i], nil
}

// sampleRecords is how many of each partition's last offsets are read. A wrong placement fits a key by chance once in
// as many times as there are partitions, so a few dozen keys decide.
const sampleRecords = 100

// sample is the last keys of a topic.
type sample struct {
	topic *kafka.Topic
	// keys has the partition that each was found in.
	keys   map[string]int32
	newest time.Time
}

func (s *Set) sample(ctx context.Context, topic *kafka.Topic) (sample, error) {
	found := sample{topic: topic, keys: map[string]int32{}}
	if topic == nil {
		return found, nil
	}
	spans, err := s.cluster.Spans(ctx, topic.Name)
	if err != nil {
		return found, err
	}
	for p, span := range spans {
		spans[p] = span.Since(span.To - sampleRecords)
	}
	err = s.cluster.Read(ctx, topic.Name, spans, func(r *formats.Record) error {
		if isRow(r.Key) {
			found.keys[string(r.Key)] = r.Partition
			found.newest = latest(found.newest, r.Timestamp)
		}
		return nil
	})
	return found, err
}

func isRow(key []byte) bool {
	return key != nil && !bytes.HasPrefix(key, []byte(formats.RuntimePrefix))
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (s sample) fits(p Placement) bool {
	for key, partition := range s.keys {
		if p.Rule.Partition([]byte(key), s.topic.Partitions) != partition {
			return false
		}
	}
	return true
}

// decides returns the only usual placement that fits, if there is just one.
func (s sample) decides() (Placement, bool) {
	fitting := slices.DeleteFunc(slices.Clone(usual), func(p Placement) bool { return !s.fits(p) })
	if len(fitting) != 1 {
		return Placement{}, false
	}
	return fitting[0], true
}
