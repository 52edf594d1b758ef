package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/orderly/orderly/internal/kafka"
)

// Began is where a stage began to read one of its inputs.
type Began struct {
	Start Point `json:"start"`
	// Offsets has each partition's first offset. A partition that was added later is read from its oldest record.
	Offsets map[int32]int64 `json:"offsets"`
	// Trial is nil once the stage is known to have committed a record.
	Trial *Trial `json:"trial,omitempty"`
}

// Trial marks a record that the next start may replace, if the stage has still committed nothing by then.
type Trial struct {
	// Sessions counts the times that an instance was about to read. Each count is a write, so a start that saw
	// the group empty just before cannot replace the record under that instance.
	Sessions int `json:"sessions"`
	// Followers counts the same for later stages, which depend on the source's settings and not on its start.
	Followers int `json:"followers,omitempty"`
	// Pending lists the partitions whose first offset the group has not been given yet.
	Pending []int32 `json:"pending,omitempty"`
}

// IsPending reports whether the stage has yet to begin in a partition, whatever offset an earlier trial left there.
func (b *Began) IsPending(partition int32) bool {
	return b != nil && b.Trial != nil && slices.Contains(b.Trial.Pending, partition)
}

func beganKey(group, topic string) string { return StageKey(group, "began/"+topic) }

// Began returns where a stage began in a topic. It is nil for a stage that has not started, and for one whose
// group had offsets before this was recorded.
func (c *Catalog) Began(group, topic string) (*Began, error) {
	return kafka.Setting[Began](c.Settings, beganKey(group, topic))
}

// Begin decides where a stage begins in a topic, and records it. Once the stage has committed a record, start is
// ignored. It returns the record that is then in force.
func (c *Catalog) Begin(ctx context.Context, group string, topic *kafka.Topic, start Point) (*Began, error) {
	return kafka.Update(ctx, c.Settings, beganKey(group, topic.Name), func(recorded *Began) (*Began, error) {
		return c.chooseStart(ctx, group, topic, start, recorded)
	})
}

// CheckBegin returns the error that [Catalog.Begin] would, and records nothing.
func (c *Catalog) CheckBegin(ctx context.Context, group string, topic *kafka.Topic, start Point) error {
	if err := c.CheckReplacement(ctx, topic.Name); err != nil {
		return err
	}
	recorded, err := c.Began(group, topic.Name)
	if err == nil {
		_, err = c.chooseStart(ctx, group, topic, start, recorded)
	}
	return err
}

func (c *Catalog) chooseStart(ctx context.Context, group string, topic *kafka.Topic, start Point, recorded *Began) (*Began, error) {
	if recorded != nil && recorded.Trial == nil {
		return recorded, nil
	}
	// Members are asked for first: with none, the offsets that are read next are final.
	running := c.Cluster.RequireStopped(ctx, group)
	if running != nil && !errors.Is(running, kafka.ErrMembers) {
		return nil, running
	}
	advanced, err := c.AdvancedPast(ctx, group, topic, recorded, nil, running == nil)
	switch {
	case err != nil:
		return nil, err
	case advanced && recorded == nil:
		return nil, nil
	case advanced:
		return recorded, nil
	case recorded != nil && (recorded.Trial.Sessions > 0 || running != nil):
		if start.Keeps(recorded.Start) {
			return recorded, nil
		}
		start = cmp.Or(start, recorded.Start)
	}
	if start == "" {
		if err := c.requireWhole(ctx, group, topic); err != nil {
			return nil, err
		}
	}
	began := &Began{Start: cmp.Or(start, "oldest"), Trial: &Trial{Pending: topic.All()}}
	if began.Offsets, err = began.Start.Resolve(ctx, c.Cluster, topic); err != nil {
		return nil, fmt.Errorf("--start: %w", err)
	}
	switch {
	case recorded == nil:
		return began, nil
	case began.Start == recorded.Start && maps.Equal(began.Offsets, recorded.Offsets):
		return recorded, nil
	case running != nil:
		return nil, fmt.Errorf("--start would move stage %s, which has committed nothing yet, but %w", group, running)
	}
	return began, nil
}

// requireWhole refuses a stream of the pipeline that has been trimmed, since its oldest record is not its first.
func (c *Catalog) requireWhole(ctx context.Context, group string, topic *kafka.Topic) error {
	stages, errStages := c.Stages()
	outlet, err := c.replacement(topic.Name)
	err = errors.Join(err, errStages)
	if err != nil || outlet == nil && !slices.ContainsFunc(stages, func(s *Stage) bool { return s.Topics[topic.Name].Own }) {
		return err
	}
	starts, err := c.Cluster.Starts(ctx, topic.Name)
	if err != nil {
		return err
	}
	var trimmed int64
	for _, oldest := range starts[topic.Name] {
		trimmed += oldest
	}
	if trimmed == 0 {
		return nil
	}
	return fmt.Errorf("about %d records have been trimmed from %s, and the new stage %s would never get them, so its first start needs "+
		"--start: oldest for all that is left, newest, or time:TIME. For the whole past, read the source with a pipeline of another --name",
		trimmed, topic.Name, group)
}

// AdvancedPast reports whether a group has committed a record of a topic, other than those below the seeds' offsets.
// Without a record of where it began, any offset counts. So does one that has expired with no copy.
func (c *Catalog) AdvancedPast(ctx context.Context, group string, topic *kafka.Topic, began *Began, seeds map[int32]int64, stable bool) (bool, error) {
	if began != nil && began.Trial == nil && seeds == nil {
		return true, nil
	}
	committed, err := c.Cluster.Committed(ctx, group, map[string][]int32{topic.Name: topic.All()}, stable)
	if err != nil {
		return false, err
	}
	kept, err := c.keptPosition(group)
	if err != nil {
		return false, err
	}
	for _, p := range topic.All() {
		next, has := committed[topic.Name][p]
		if copied, ok := kept.In(topic.Name, p); ok && !has {
			next, has = copied.At, true
		}
		switch {
		case began.IsPending(p):
		case !has && c.HadOffset(group, topic.Name, p, began):
			return true, nil
		case has && (began == nil || next < began.Offsets[p] || next > max(began.Offsets[p], seeds[p])):
			return true, nil
		}
	}
	return false, nil
}

// Advanced reports whether a stage has ever committed a record of a topic.
func (c *Catalog) Advanced(ctx context.Context, group string, topic *kafka.Topic) (bool, error) {
	began, err := c.Began(group, topic.Name)
	if err != nil {
		return false, err
	}
	return c.AdvancedPast(ctx, group, topic, began, nil, false)
}

// ErrStartMoved reports a start that another instance has replaced meanwhile.
var ErrStartMoved = errors.New("another instance has moved the start")

// Enter notes that a member of the group is about to read partitions, having committed the first offset of those
// that are pending in used.
func (c *Catalog) Enter(ctx context.Context, group string, topic *kafka.Topic, used *Began, partitions []int32) error {
	if used == nil || used.Trial == nil {
		return nil
	}
	_, err := kafka.Update(ctx, c.Settings, beganKey(group, topic.Name), func(began *Began) (*Began, error) {
		if began == nil || !maps.Equal(began.Offsets, used.Offsets) {
			return nil, ErrStartMoved
		} else if began.Trial == nil {
			return began, nil
		}
		began.Trial.Sessions++
		began.Trial.Pending = slices.DeleteFunc(began.Trial.Pending, func(p int32) bool { return slices.Contains(partitions, p) })
		if len(began.Trial.Pending) > 0 {
			return began, nil
		}
		advanced, err := c.AdvancedPast(ctx, group, topic, began, nil, false)
		if advanced {
			began.Trial = nil
		}
		return began, err
	})
	return err
}

// HadOffset reports whether a stage was ever given an offset in a partition, so that a missing one has expired.
func (c *Catalog) HadOffset(group, topic string, partition int32, began *Began) bool {
	if began.IsPending(partition) {
		return false
	}
	if began != nil {
		if _, placed := began.Offsets[partition]; placed {
			return true
		}
	}
	return c.Settings.Has(StartedKey(group, topic, partition))
}

// AcceptInput records that a stage goes on, from these offsets, in a topic that was deleted and created again.
func (c *Catalog) AcceptInput(ctx context.Context, group string, topic *kafka.Topic, start Point, from Position) error {
	began := &Began{Start: start, Offsets: map[int32]int64{}}
	for _, offset := range from {
		if offset.Topic == topic.Name {
			began.Offsets[offset.Partition] = offset.At
		}
	}
	_, err := kafka.Update(ctx, c.Settings, beganKey(group, topic.Name), func(*Began) (*Began, error) { return began, nil })
	if err != nil {
		return err
	}
	return c.UpdateStage(ctx, group, func(stage *Stage) (*Stage, error) {
		if stage != nil {
			recorded := stage.Topics[topic.Name]
			recorded.ID = topic.HexID()
			stage.Topics[topic.Name] = recorded
		}
		return stage, nil
	})
}
