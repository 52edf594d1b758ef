package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/orderly/orderly/internal/kafka"
)

// Trim deletes the records of a topic that are older than before, and behind every stage that reads it and every
// other group that has offsets in it. It returns the groups that keep older records from being deleted.
// A stream that no stage reads yet is left whole, unless its records also go to an outlet.
func (c *Catalog) Trim(ctx context.Context, topic *kafka.Topic, before time.Time) (behind []string, err error) {
	if err := c.Settings.Refresh(ctx); err != nil {
		return nil, err
	}
	stages, err := c.Readers(topic.Name)
	if err != nil || !c.trims(topic.Name, stages) {
		return nil, err
	}
	starts, err := c.Cluster.Starts(ctx, topic.Name)
	if err != nil {
		return nil, err
	}
	cuts, err := c.Cluster.After(ctx, before, topic.Name)
	if err != nil || maps.Equal(cuts[topic.Name], starts[topic.Name]) {
		return nil, err
	}
	readers, err := c.Cluster.Readers(ctx, topic)
	if err != nil {
		return nil, fmt.Errorf("nothing is trimmed from %s: %w", topic.Name, err)
	}
	// A stage holds the topic even with no offsets: it is about to begin, or they have expired.
	for _, stage := range stages {
		if readers[stage.Group] == nil {
			readers[stage.Group] = map[int32]int64{}
		}
	}
	old := maps.Clone(cuts[topic.Name])
	for group, offsets := range readers {
		for p, oldEnd := range old {
			next := max(offsets[p], starts[topic.Name][p])
			if next < oldEnd {
				behind = append(behind, group)
				cuts.Set(topic.Name, p, min(cuts[topic.Name][p], next))
			}
		}
	}
	if err := c.deleteBefore(ctx, topic.Name, cuts); err != nil {
		return nil, err
	}
	slices.Sort(behind)
	return slices.Compact(behind), nil
}

// Trims reports whether [Catalog.Trim] deletes anything from a topic.
func (c *Catalog) Trims(topic string) (bool, error) {
	stages, err := c.Readers(topic)
	return err == nil && c.trims(topic, stages), err
}

func (c *Catalog) trims(topic string, readers []*Stage) bool {
	return len(readers) > 0 || c.isJournal(topic) || c.Settings.Has(outletPrefix+topic)
}

// isJournal reports whether a topic is a stage's record of what it has delivered, which no stage has as an input.
func (c *Catalog) isJournal(topic string) bool {
	group, ok := strings.CutSuffix(topic, "-delivered")
	return ok && c.Settings.Has(stagePrefix+group)
}

func (c *Catalog) deleteBefore(ctx context.Context, topic string, cuts kafka.Offsets) error {
	deleted, err := c.Cluster.Admin.DeleteRecords(ctx, cuts.Admin())
	if err == nil {
		err = deleted.Error()
	}
	if err != nil {
		return fmt.Errorf("trim %s: %w", topic, err)
	}
	return nil
}
