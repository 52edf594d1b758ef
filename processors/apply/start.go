package apply

import (
	"context"
	"errors"
	"fmt"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
)

// withStart returns the stage's settings with where it begins. It refuses a first start that would miss or repeat
// events, before the destination is touched.
func (c Config) withStart(ctx context.Context, records *topology.Catalog, source *ingest.Source) (pipeline.Config, error) {
	if c.InPlace.Source != "" {
		return ingest.Reader(c.InPlace.Config, c.Stage, records, source), nil
	}
	stage := source.Follower(c.Stage, records)
	stage.Start = c.InPlace.Start
	sequenced, err := records.Cluster.Describe(ctx, c.input())
	if errors.Is(err, kafka.ErrNoTopic) {
		return stage, nil // nothing has been released yet
	} else if err != nil {
		return stage, err
	}
	group := topology.ApplyGroup(records.Name, c.id())
	known, err := records.Stage(group)
	if err != nil {
		return stage, err
	}
	if known == nil && sequenced.Name != topology.SequencedTopic(records.Name) {
		if err := records.RequireSoleWriter(ctx, sequenced.Name, c.logger()); err != nil {
			return stage, err
		}
	}
	if err := records.CheckBegin(ctx, group, sequenced, catalog.Point(stage.Start)); err != nil || stage.Start != "" {
		return stage, err
	}
	advanced, err := records.Advanced(ctx, group, sequenced)
	if err != nil || advanced {
		return stage, err
	}
	return stage, checkTakeOver(ctx, records)
}

// checkTakeOver refuses to deliver from the rekey's start when the group that it took over from has gone on since.
func checkTakeOver(ctx context.Context, records *topology.Catalog) error {
	source, err := records.RequireSource()
	if err != nil {
		return err
	}
	old, tookOver := catalog.Point(source.Start).Group()
	if !tookOver || len(source.Cutoffs) == 0 {
		return nil
	}
	partitions := map[string][]int32{}
	for slot := range source.Cutoffs {
		topic, partition := source.Place(slot)
		partitions[topic] = append(partitions[topic], partition)
	}
	committed, err := records.Cluster.Committed(ctx, old, partitions, false)
	if kafka.Denied(err) {
		return nil // only the rekey needs to see that group
	} else if err != nil {
		return err
	}
	var repeats int64
	for slot, cutoff := range source.Cutoffs {
		topic, partition := source.Place(slot)
		repeats += max(committed[topic][partition]-cutoff, 0)
	}
	if repeats == 0 {
		return nil
	}
	return fmt.Errorf("group %s has processed about %d more records since the rekey took over from it, and this new applier would deliver them too. "+
		"If its destination is not that group's, give --start oldest. Otherwise, if no other applier has delivered anything, "+
		"stop the stages and that group, run `orderly reset --name %s`, and take over again", old, repeats, records.Name)
}

// withNoTopicsStart is withStart for --no-topics.
func (c Config) withNoTopicsStart(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic) (pipeline.Config, error) {
	stage := c.Stage
	stage.Start, stage.Guard = c.InPlace.Start, ingest.Watch(c.InPlace.Config, cluster, topic.Name)
	if err := ingest.CheckCompaction(ctx, c.InPlace.Config, cluster, topic); err != nil || stage.Start != "" {
		return stage, err
	}
	group := topology.ApplyGroup(stage.Pipeline(), c.id())
	committed, err := cluster.CommittedIn(ctx, group, topic)
	if err == nil && len(committed) == 0 {
		err = fmt.Errorf("group %s has no offsets in topic %s, so --start is needed: oldest, newest, group:GROUP or time:TIME", group, topic.Name)
	}
	return stage, err
}
