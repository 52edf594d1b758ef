package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/orderly/orderly/internal/kafka"
)

// startNote starts the metadata of an offset that [Point.Place] gave a group. A commit replaces it.
const startNote = "orderly-start="

// Place is [Catalog.Begin] for a group whose offsets are its only record. It gives every partition its first offset
// at once, so a partition that has none later is new. It reports whether it moved the group.
//
// Kafka takes such a commit only while the group is empty, so instances that start at once agree.
func (p Point) Place(ctx context.Context, cluster *kafka.Cluster, group string, topic *kafka.Topic) (bool, error) {
	placed, earlier, advanced, err := placement(ctx, cluster, group, topic.Name)
	if err != nil || advanced || len(placed) > 0 && p.Keeps(earlier) {
		return false, err
	}
	p = cmp.Or(p, earlier, "oldest")
	first, err := p.Resolve(ctx, cluster, topic)
	if err != nil {
		return false, fmt.Errorf("--start: %w", err)
	} else if p == earlier && maps.Equal(first, placed) {
		return false, nil
	}
	var position Position
	for partition, offset := range first {
		position = append(position, Offset{topic.Name, partition, offset, startNote + string(p)})
	}
	refusal := position.Commit(ctx, cluster, group)
	if !errors.Is(refusal, kafka.ErrMembers) {
		return refusal == nil, refusal
	}
	if len(placed) == 0 {
		placed, _, _, err = placement(ctx, cluster, group, topic.Name)
		if err != nil || len(placed) > 0 {
			return false, err // another instance came first
		}
	}
	return false, fmt.Errorf("--start would move a group that has committed nothing yet, but %w", refusal)
}

// placement returns a group's offsets, the point that they were placed at, and whether any was committed since.
func placement(ctx context.Context, cluster *kafka.Cluster, group, topic string) (offsets map[int32]int64, at Point, advanced bool, err error) {
	position, err := PositionOf(ctx, cluster, group)
	offsets = map[int32]int64{}
	for _, offset := range position {
		if offset.Topic == topic {
			point, noted := strings.CutPrefix(offset.Metadata, startNote)
			offsets[offset.Partition], at, advanced = offset.At, Point(point), advanced || !noted
		}
	}
	return offsets, at, advanced, err
}

// Consumed reports whether a group that [Point.Place] starts has committed an offset of its own.
func Consumed(ctx context.Context, cluster *kafka.Cluster, group, topic string) (bool, error) {
	_, _, advanced, err := placement(ctx, cluster, group, topic)
	return advanced, err
}
