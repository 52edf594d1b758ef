package topics

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/fault"
)

// Resume returns the offsets that the lanes go on from, and commits first offsets for partitions that have none.
// It waits for the last owners' open transactions, so that the tables are final when they are read afterwards.
func (s *Set) Resume(ctx context.Context, lanes []int32, commit func(context.Context, kafka.Offsets) error) (kafka.Offsets, error) {
	partitions := map[string][]int32{}
	for _, topic := range s.Subscribed() {
		for _, p := range lanes {
			if p < s.found[topic].Partitions {
				partitions[topic] = append(partitions[topic], p)
			}
		}
	}
	// The marks of started partitions are written after their offsets, so they must be read before them.
	if err := s.Own.Refresh(ctx); err != nil {
		return nil, err
	}
	if err := s.config.BeforeRead(ctx); err != nil {
		return nil, err
	}
	began, err := s.Own.beginnings()
	if err != nil {
		return nil, err
	}
	offsets, err := s.cluster.Committed(ctx, s.layout.Group, partitions, true)
	if err != nil {
		return nil, err
	}
	first := kafka.Offsets{}
	for topic, numbers := range partitions {
		var missing []int32
		for _, p := range numbers {
			if _, ok := offsets[topic][p]; began[topic].IsPending(p) {
				first.Set(topic, p, began[topic].Offsets[p])
			} else if !ok {
				missing = append(missing, p)
			}
		}
		starts, err := s.firstOffsets(ctx, topic, missing, began[topic])
		if err != nil {
			return nil, err
		}
		for _, p := range missing {
			first.Set(topic, p, starts[p])
		}
		for p, offset := range first[topic] {
			offsets.Set(topic, p, offset)
		}
	}
	if len(first) > 0 {
		if err := commit(ctx, first); err != nil {
			return nil, err
		}
	}
	if err := s.Own.started(ctx, lanes, partitions, began); err != nil {
		return nil, err
	}
	return offsets, s.CheckRange(ctx, offsets)
}

// firstOffsets returns where to begin in partitions that have no offset, unless they once had one.
func (s *Set) firstOffsets(ctx context.Context, topic string, partitions []int32, began *catalog.Began) (map[int32]int64, error) {
	if len(partitions) == 0 {
		return nil, nil
	}
	for _, p := range partitions {
		if s.Own.hadOffset(topic, p, began) {
			return nil, fault.Fatal(fmt.Errorf("the offset of group %s for %s/%d is gone, most likely because the stage was killed and stayed down "+
				"for longer than offsets.retention.minutes. Say where to go on with %s: records before that time are skipped, "+
				"and those from it on are processed even if they were before", s.layout.Group, topic, p, s.layout.seekCommand("--to time:TIME")))
		}
	}
	if start := s.layout.Inputs[s.layout.Input(topic)].Start; start != nil {
		return start(ctx)
	}
	starts, err := s.cluster.Starts(ctx, topic)
	return starts[topic], err
}

// CheckRange stops the stage if Kafka no longer has the records from these offsets on.
func (s *Set) CheckRange(ctx context.Context, offsets kafka.Offsets) error {
	var gone []error
	advice := "to accept the loss and go on, run " + s.layout.seekCommand("--to oldest")
	for topic, partitions := range offsets {
		spans, err := s.cluster.Spans(ctx, topic)
		if err != nil {
			return err
		}
		for _, p := range slices.Sorted(maps.Keys(partitions)) {
			if next, span := partitions[p], spans[p]; next < span.From {
				gone = append(gone, fmt.Errorf("%s/%d: offsets %d to %d were deleted before they were read", topic, p, next, span.From-1))
			} else if next > span.To {
				gone = append(gone, fmt.Errorf("%s/%d: the partition ends at %d, but was read up to %d", topic, p, span.To, next))
				// Going on from the oldest record would repeat the whole partition.
				advice = "Kafka has lost records that were processed; go on with " + s.layout.seekCommand("--to time:TIME") + ", giving the time of that loss"
			}
		}
	}
	if len(gone) == 0 {
		return nil
	}
	return fault.Fatal(fmt.Errorf("%w:\n%w\n%s", kafka.ErrGone, errors.Join(gone...), advice))
}
