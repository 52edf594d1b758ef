package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/orderly/orderly/internal/kafka"
)

// Kafka drops a group's offsets once it has been empty for offsets.retention.minutes. So a copy of a stopped
// stage's offsets is kept in the settings. It is removed before the stage reads again, and is exact while it is there.

// Offset is a committed offset with its metadata.
type Offset struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	At        int64  `json:"at"`
	Metadata  string `json:"metadata,omitempty"`
}

// Position is a group's offsets, sorted by topic and partition.
type Position []Offset

// PositionOf returns all of a group's offsets.
func PositionOf(ctx context.Context, cluster *kafka.Cluster, group string) (position Position, err error) {
	fetched, err := cluster.GroupOffsets(ctx, group)
	err = cmp.Or(err, fetched.Error())
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("fetch the offsets of group %s: %w", group, err)
	}
	for _, o := range fetched.Sorted() {
		if o.At >= 0 {
			position = append(position, Offset{o.Topic, o.Partition, o.At, o.Metadata})
		}
	}
	return position, nil
}

// In returns the offset in a partition.
func (p Position) In(topic string, partition int32) (Offset, bool) {
	i, found := slices.BinarySearchFunc(p, Offset{Topic: topic, Partition: partition}, func(a, b Offset) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	if !found {
		return Offset{Topic: topic, Partition: partition}, false
	}
	return p[i], true
}

// Commit gives a group these offsets. It returns [kafka.ErrMembers] unless the group is empty.
func (p Position) Commit(ctx context.Context, cluster *kafka.Cluster, group string) error {
	if len(p) == 0 {
		return nil
	}
	var offsets kadm.Offsets
	for _, o := range p {
		offsets.Add(kadm.Offset{Topic: o.Topic, Partition: o.Partition, At: o.At, LeaderEpoch: -1, Metadata: o.Metadata})
	}
	committed, err := cluster.Admin.CommitOffsets(ctx, group, offsets)
	err = cmp.Or(err, committed.Error())
	switch {
	case errors.Is(err, kerr.UnknownMemberID), errors.Is(err, kerr.IllegalGeneration), errors.Is(err, kerr.RebalanceInProgress):
		return fmt.Errorf("group %s has %w: stop them first (a killed one leaves after its session timeout)", group, kafka.ErrMembers)
	case err != nil:
		return fmt.Errorf("commit the offsets of group %s: %w", group, err)
	}
	return nil
}

func positionKey(group string) string { return StageKey(group, "stopped-at") }

// KeepPosition copies the offsets of a stage that has no members, unless there is a copy.
func (c *Catalog) KeepPosition(ctx context.Context, stage *Stage) error {
	if err := c.Settings.Refresh(ctx); err != nil || c.Settings.Has(positionKey(stage.Group)) {
		return err
	}
	kept, err := c.finalPosition(ctx, stage)
	if errors.Is(err, kafka.ErrMembers) {
		return nil
	} else if err != nil || len(kept) == 0 {
		return err
	}
	_, err = kafka.Update(ctx, c.Settings, positionKey(stage.Group), func(*Position) (*Position, error) { return &kept, nil })
	if err != nil {
		return err
	}
	// An instance that joined meanwhile found no copy to remove.
	now, err := c.finalPosition(ctx, stage)
	if errors.Is(err, kafka.ErrMembers) || len(now) > 0 && !slices.Equal(now, kept) {
		return c.DropPosition(ctx, stage.Group)
	}
	return err
}

// finalPosition returns a stage's offsets in its inputs, or [kafka.ErrMembers].
func (c *Catalog) finalPosition(ctx context.Context, stage *Stage) (Position, error) {
	if err := c.Cluster.RequireStopped(ctx, stage.Group); err != nil {
		return nil, err
	}
	inputs := map[string][]int32{}
	for name, topic := range stage.Topics {
		if topic.Read {
			inputs[name] = (&kafka.Topic{Partitions: topic.Partitions}).All()
		}
	}
	// This waits for a transaction that a killed instance has left open.
	if _, err := c.Cluster.Committed(ctx, stage.Group, inputs, true); err != nil {
		return nil, err
	}
	position, err := PositionOf(ctx, c.Cluster, stage.Group)
	for i := range position {
		position[i].Metadata = withoutOrders(position[i].Metadata)
	}
	return slices.DeleteFunc(position, func(o Offset) bool { return inputs[o.Topic] == nil }), err
}

// withoutOrders takes a [Report]'s keys and a [Failure] out of an offset's metadata. They can name orders, and nothing
// can be erased from the settings.
func withoutOrders(metadata string) string {
	var members map[string]json.RawMessage
	if json.Unmarshal([]byte(metadata), &members) != nil || members["keys"] == nil && members["failure"] == nil {
		return metadata
	}
	delete(members, "keys")
	delete(members, "failure")
	encoded, _ := json.Marshal(members) // they were just decoded
	return string(encoded)
}

// keptPosition returns the copy of a stage's offsets, as last read, or none.
func (c *Catalog) keptPosition(group string) (Position, error) {
	kept, err := kafka.Setting[Position](c.Settings, positionKey(group))
	if kept == nil {
		return nil, err
	}
	return *kept, nil
}

// DropPosition removes the copy of a stage's offsets, as last read, because they are about to move.
func (c *Catalog) DropPosition(ctx context.Context, group string) error {
	return c.Settings.Mark(ctx, false, positionKey(group))
}

// RestorePosition gives a stage back those of its offsets that Kafka has expired, and returns how many. It leaves
// out topics that are not among inputs.
func (c *Catalog) RestorePosition(ctx context.Context, group string, inputs []string) (int, error) {
	kept, err := c.keptPosition(group)
	if err != nil || kept == nil {
		return 0, err
	}
	present, err := PositionOf(ctx, c.Cluster, group)
	if err != nil {
		return 0, err
	}
	expired := slices.DeleteFunc(kept, func(o Offset) bool {
		_, has := present.In(o.Topic, o.Partition)
		return has || !slices.Contains(inputs, o.Topic)
	})
	if err := expired.Commit(ctx, c.Cluster, group); errors.Is(err, kafka.ErrMembers) {
		return 0, nil // another instance came first
	} else if err != nil {
		return 0, err
	}
	return len(expired), nil
}
