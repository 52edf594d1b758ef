package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/fault"
)

// resumeOffsets returns where the lanes go on. It waits for the last owners' open transactions, so that the
// tables are final when they are read afterwards.
func (s *session) resumeOffsets(ctx context.Context, lanes []int32, writer *kafka.Writer) (kafka.Offsets, error) {
	partitions := map[string][]int32{}
	for _, in := range s.inputs {
		for _, lane := range lanes {
			if lane < s.topics[in.Topic].Partitions {
				partitions[in.Topic] = append(partitions[in.Topic], lane)
			}
		}
	}
	// Marks are written after offsets, so they must be read before them.
	if err := s.catalog.Settings.Refresh(ctx); err != nil {
		return nil, err
	}
	offsets, err := s.cluster.Committed(ctx, s.group, partitions, true)
	if err != nil {
		return nil, err
	}
	starts, err := s.cluster.Starts(ctx, slices.Collect(maps.Keys(partitions))...)
	if err != nil {
		return nil, err
	}
	first := kafka.Offsets{}
	var marks []string
	for topic, numbers := range partitions {
		for _, p := range numbers {
			mark := catalog.StartedKey(s.group, topic, p)
			marks = append(marks, mark)
			if _, ok := offsets[topic][p]; ok {
				continue
			}
			if s.catalog.Settings.Has(mark) {
				return nil, fault.Fatal(fmt.Errorf("Kafka no longer has the offset of group %s for %s/%d, most likely because the stage "+ //nolint:staticcheck // a name
					"was stopped for longer than offsets.retention.minutes; say where to go on with `orderly seek --group %[1]s --to time:TIME`", s.group, topic, p))
			}
			first.Set(topic, p, starts[topic][p])
			offsets.Set(topic, p, starts[topic][p])
		}
	}
	if len(first) > 0 {
		if err := writer.Commit(ctx, nil, first); err != nil {
			return nil, err
		}
	}
	if err := s.catalog.Settings.Mark(ctx, true, marks...); err != nil {
		return nil, err
	}
	return offsets, s.checkRange(ctx, offsets)
}

// checkRange stops the stage if Kafka no longer has the records from these offsets on.
func (s *session) checkRange(ctx context.Context, offsets kafka.Offsets) error {
	var gone []error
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
			}
		}
	}
	if len(gone) == 0 {
		return nil
	}
	return fault.Fatal(fmt.Errorf("%w:\n%w\nto accept the loss and go on, run `orderly seek --group %s --to oldest`", kafka.ErrGone, errors.Join(gone...), s.group))
}

// explainGone names the range that the reader has missed.
func (s *session) explainGone(cause error) error {
	return cmp.Or(s.checkRange(s.admitting, s.reader.Next()), fault.Fatal(cause))
}
