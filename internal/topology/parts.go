package topology

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/state/order"
)

// A source may have several topics, which its Topic then lists with commas. Where a partition of the source is
// stored as one number, those of the second topic follow at slotsPerTopic, and so on.
const (
	maxSourceTopics = 32
	slotsPerTopic   = 1 << 20
)

// SplitTopics returns the topics that a --source names, sorted, so that the order in which they are given means nothing.
func SplitTopics(source string) []string {
	topics := strings.Split(source, ",")
	for i := range topics {
		topics[i] = strings.TrimSpace(topics[i])
	}
	slices.Sort(topics)
	return topics
}

// Several reports whether the source has several topics, apart from a migration.
func (s *Source) Several() bool { return strings.Contains(s.Topic, ",") }

// CheckTopics refuses a list of topics that the pipeline could not put in sequence.
func (s *Source) CheckTopics() error {
	if !s.Several() {
		return nil
	}
	topics := SplitTopics(s.Topic)
	for _, topic := range topics {
		if err := catalog.CheckTopicName("--source", topic); err != nil {
			return err
		}
	}
	switch {
	case len(topics) > maxSourceTopics:
		return fmt.Errorf("--source names %d topics, and the most is %d", len(topics), maxSourceTopics)
	case len(slices.Compact(topics)) < len(topics):
		return errors.New("--source names a topic twice")
	case s.InPlace != "":
		return errors.New("an applier reads only one topic in place; give the topics to `rekey`, which brings each order's events together")
	case s.RouteTo != "":
		return errors.New("--route-to moves the producers of one topic, and --source names several")
	case s.Schema.Rules().Mode != order.Dense:
		return errors.New("several source topics need --versions dense: topics have no order between them, " +
			"so only a missing version shows that an earlier event is still on its way")
	}
	return nil
}

// originals yields the topics that the pipeline started on, each with its first slot. It does not allocate.
func (s *Source) originals() iter.Seq2[int32, string] {
	return func(yield func(int32, string) bool) {
		for first, rest := int32(0), s.Original(); rest != ""; first += slotsPerTopic {
			var topic string
			topic, rest, _ = strings.Cut(rest, ",")
			if !yield(first, topic) {
				return
			}
		}
	}
}

// Slot returns the number that stands for a partition. It reports false for a topic that the pipeline did not start on.
func (s *Source) Slot(topic string, partition int32) (slot int32, original bool) {
	for first, name := range s.originals() {
		if name == topic {
			return first + partition, true
		}
	}
	return partition, false
}

// Place reverses [Source.Slot].
func (s *Source) Place(slot int32) (topic string, partition int32) {
	for first, name := range s.originals() {
		if slot >= first {
			topic = name
		}
	}
	return topic, SlotPartition(slot)
}

// SlotPartition returns a slot's partition within its topic.
func SlotPartition(slot int32) int32 { return slot % slotsPerTopic }

// CutoffsIn returns the cutoffs of one topic by partition, or nil if it has none.
func (s *Source) CutoffsIn(topic string) (cutoffs map[int32]int64) {
	for slot, offset := range s.Cutoffs {
		name, partition := s.Place(slot)
		if name != topic {
			continue
		}
		if cutoffs == nil {
			cutoffs = map[int32]int64{}
		}
		cutoffs[partition] = offset
	}
	return cutoffs
}
