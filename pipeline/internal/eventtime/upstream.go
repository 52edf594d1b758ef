package eventtime

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/internal/aggregate"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// Upstream waits for a stage's input, through every stage of the pipeline that leads to it. One goroutine uses it.
type Upstream struct {
	Cluster         *kafka.Cluster
	Pipeline, Group string
	// Holder, if set, is an earlier stage with the same ordering keys, in whose queues records can wait.
	Holder     string
	Partitions []int32
	// Fired, if set, gets how far the timers of all the stage's partitions have fired.
	Fired *lane.Horizon
	// Awaiting is told of each hop before it is waited for.
	Awaiting func(kafka.Hop)

	catalog *catalog.Catalog
	queues  *queues
}

// Await is [Clock.Await].
func (u *Upstream) Await(ctx context.Context) (waiting map[string]bool, err error) {
	stages, err := u.stages(ctx)
	if err != nil {
		return nil, err
	}
	path := leadingTo(u.Group, stages, map[string]bool{})
	for _, stage := range path {
		for _, hop := range hopsOf(stage) {
			u.Awaiting(hop)
			if u.Fired != nil && hop.Topic == aggregate.RegroupTopic(u.Group) && hop.Group == u.Group {
				if err := u.readFired(ctx, hop, stage.Topics[hop.Topic].Partitions); err != nil {
					return nil, err
				}
			}
			if err := u.Cluster.AwaitHops(ctx, hop); err != nil {
				return nil, fmt.Errorf("see how far group %s has read topic %s: %w", hop.Group, hop.Topic, err)
			}
		}
		// What has left a queue by now is in the next hop's topic, whose end is asked for only afterwards.
		if stage.Group == u.Holder {
			if waiting, err = u.waitingIn(ctx, stage, path[len(path)-1]); err != nil {
				u.Close()
				return nil, fmt.Errorf("find the keys that wait in %s: %w", stage.Table, err)
			}
		}
	}
	return waiting, nil
}

// stages reads the pipeline's records anew, since an earlier stage may start later than this one.
func (u *Upstream) stages(ctx context.Context) (stages []*catalog.Stage, err error) {
	if u.catalog == nil {
		u.catalog, err = catalog.Open(ctx, u.Cluster, u.Pipeline)
	} else {
		err = u.catalog.Settings.Refresh(ctx)
	}
	if err != nil {
		return nil, err
	}
	stages, err = u.catalog.Stages()
	if err == nil && !slices.ContainsFunc(stages, func(s *catalog.Stage) bool { return s.Group == u.Group }) {
		err = fmt.Errorf("pipeline %s has no record of stage %s", u.Pipeline, u.Group)
	}
	return stages, err
}

// leadingTo returns a group's stage, after all the stages that write its inputs.
func leadingTo(group string, stages []*catalog.Stage, seen map[string]bool) (path []*catalog.Stage) {
	if seen[group] {
		return nil
	}
	seen[group] = true
	stage := stages[slices.IndexFunc(stages, func(s *catalog.Stage) bool { return s.Group == group })]
	for _, hop := range hopsOf(stage) {
		for _, other := range stages {
			if topic, has := other.Topics[hop.Topic]; has && (!topic.Read || topic.Own) {
				path = append(path, leadingTo(other.Group, stages, seen)...)
			}
		}
	}
	return append(path, stage)
}

// hopsOf returns a stage's inputs, and last those that it writes itself.
func hopsOf(stage *catalog.Stage) []kafka.Hop {
	var given, own []kafka.Hop
	for _, name := range slices.Sorted(maps.Keys(stage.Topics)) {
		switch topic, hop := stage.Topics[name], (kafka.Hop{Topic: name, Group: stage.Group}); {
		case !topic.Read || name == catalog.RepairTopic(stage.Group):
		case topic.Own:
			own = append(own, hop)
		default:
			given = append(given, hop)
		}
	}
	return append(given, own...)
}

// Close stops reading the holder's table.
func (u *Upstream) Close() {
	if u.queues != nil {
		u.queues.reader.Close()
		u.queues = nil
	}
}
