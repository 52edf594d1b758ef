package apply

import (
	"context"
	"errors"
	"fmt"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/intake"
)

// addBare adds the applier of --no-topics, whose only record in Kafka is its group's offsets.
func (c Config) addBare(ctx context.Context, group *pipeline.Group, cluster *kafka.Cluster) error {
	topic, err := cluster.Describe(ctx, c.InPlace.Source)
	if err != nil {
		return fmt.Errorf("--source: %w", err)
	}
	name := c.Stage.Pipeline()
	if _, err := cluster.Describe(ctx, catalog.SettingsTopic(name)); err == nil {
		return fmt.Errorf("pipeline %q has topics, whose waiting events --no-topics would pass by; use another --name", name)
	}
	source, err := intake.Of(&catalog.Source{Topic: topic.Name, Schema: c.InPlace.Schema})
	if err != nil {
		return err
	}
	to, err := c.openSink(ctx, group, source)
	if err != nil {
		return err
	}
	start := func(ctx context.Context) (map[int32]int64, error) {
		if c.InPlace.Start == "" {
			return nil, fault.Fatal(errors.New("the group has no offset for a partition, so --start is needed: oldest, group:GROUP or time:TIME"))
		}
		grown, err := cluster.Describe(ctx, topic.Name)
		if err != nil {
			return nil, err
		}
		offsets, err := catalog.Point(c.InPlace.Start).Resolve(ctx, cluster, grown)
		if err != nil {
			return nil, fault.Fatal(fmt.Errorf("--start: %w", err))
		}
		return offsets, nil
	}
	c.Stage.Bare = true
	return group.Add(c.Stage, bareGraph(name, c.id(), source, to, start, c.InPlace.tenantWide()))
}
