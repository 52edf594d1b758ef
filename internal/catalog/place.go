package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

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
	var offsets kadm.Offsets
	for partition, offset := range first {
		offsets.Add(kadm.Offset{Topic: topic.Name, Partition: partition, At: offset, LeaderEpoch: -1, Metadata: startNote + string(p)})
	}
	err = cluster.Admin.CommitAllOffsets(ctx, group, offsets)
	if !errors.Is(err, kerr.UnknownMemberID) && !errors.Is(err, kerr.IllegalGeneration) && !errors.Is(err, kerr.RebalanceInProgress) {
		return err == nil, err
	}
	if len(placed) == 0 {
		placed, _, _, err = placement(ctx, cluster, group, topic.Name)
		if err != nil || len(placed) > 0 {
			return false, err // another instance came first
		}
	}
	return false, fmt.Errorf("--start would move group %s, which has committed nothing yet, but it has %w: "+
		"stop them first (a killed one leaves after its session timeout)", group, kafka.ErrMembers)
}

// placement returns a group's offsets, the point that they were placed at, and whether any was committed since.
func placement(ctx context.Context, cluster *kafka.Cluster, group, topic string) (offsets map[int32]int64, at Point, advanced bool, err error) {
	fetched, err := cluster.Admin.FetchOffsets(ctx, group)
	err = cmp.Or(err, fetched.Error())
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, "", false, fmt.Errorf("fetch the offsets of group %s: %w", group, err)
	}
	offsets = map[int32]int64{}
	for partition, offset := range fetched[topic] {
		if offset.At >= 0 {
			point, noted := strings.CutPrefix(offset.Metadata, startNote)
			offsets[partition], at, advanced = offset.At, Point(point), advanced || !noted
		}
	}
	return offsets, at, advanced, nil
}

// Consumed reports whether a group that [Point.Place] starts has committed an offset of its own.
func Consumed(ctx context.Context, cluster *kafka.Cluster, group, topic string) (bool, error) {
	_, _, advanced, err := placement(ctx, cluster, group, topic)
	return advanced, err
}
