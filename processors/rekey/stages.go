package rekey

import (
	"context"
	"errors"
	"fmt"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/stages/routing"
	"github.com/orderly/orderly/internal/stages/sequencer"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/sequence"
)

// Config is the flags of the rekey command.
type Config struct {
	Stage  pipeline.Config `embed:""`
	Events intake.Config   `embed:""`
	sequence.Timeouts
	RouteTo string `group:"Events" placeholder:"TOPIC" help:"Begin moving producers to this order-keyed topic: read it too, and run the router. Later starts remember it."`

	Partitions int32  `group:"Topics" placeholder:"N" help:"Partitions of a new pipeline's topics, and so the most instances that share its orders. The default is the source's."`
	ToTopic    string `group:"Destination" placeholder:"TOPIC" help:"Deliver to this Kafka topic, exactly once, with no applier. Later starts remember it."`
	OutputKey  string `group:"Destination" placeholder:"KEY" help:"Key of the topic's records: order (the default) or tenant-order."`
	Share      bool   `group:"Destination" help:"Write to a topic that another stage fills, or filled before a reset."`
}

// maxPartitions keeps a slip of the hand from filling a cluster.
const maxPartitions = 10_000

// Validate reports settings that cannot work, by flag.
func (c Config) Validate() error {
	if c.Events.Source == "" {
		return errors.New("--source is required")
	} else if c.RouteTo == c.Events.Source {
		return errors.New("--route-to must be another topic than --source")
	} else if err := (&topology.Source{Topic: c.Events.Source, RouteTo: c.RouteTo, Schema: c.Events.Schema}).CheckTopics(); err != nil {
		return err
	} else if c.Partitions < 0 || c.Partitions > maxPartitions {
		return fmt.Errorf("--partitions is %d, and must be from 1 to %d", c.Partitions, maxPartitions)
	}
	return errors.Join(c.validateOutput(), c.Stage.Validate(), c.Events.Validate(), c.Check(c.Events.Schema))
}

// Open checks the settings against the pipeline's, and returns its stages: rekey, sequence, and during
// a migration the router.
func (c Config) Open(ctx context.Context) (*pipeline.Group, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	return ingest.Assemble(ctx, c.Stage, c.add)
}

func (c Config) add(ctx context.Context, group *pipeline.Group, cluster *kafka.Cluster) error {
	if c.RouteTo != "" {
		if _, err := cluster.Describe(ctx, c.RouteTo); err != nil {
			return fmt.Errorf("--route-to: %w; create it first", err)
		}
	}
	source, err := ingest.Open(ctx, c.Events, cluster, c.Stage, topology.Source{RouteTo: c.RouteTo, Output: c.output()})
	if err != nil {
		return err
	}
	if c.FirstWait+c.GapTimeout == 0 {
		source.WarnOfExpired(c.Stage.Logger)
	}
	name := c.Stage.Pipeline()
	var hops []kafka.Hop
	for _, topic := range source.Topics() {
		hops = append(hops, kafka.Hop{Topic: topic, Group: topology.RekeyGroup(name)})
	}
	horizon := sequencer.Track(c.Timeouts, group, cluster, append(hops, kafka.Hop{Topic: topology.ByOrderTopic(name), Group: topology.SequenceGroup(name)})...)
	records, err := topology.Open(ctx, cluster, name)
	if err != nil {
		return err
	}
	partitions, err := c.partitions(ctx, cluster, source.Topics())
	if err != nil {
		return err
	}
	if err := c.openOutput(ctx, records, source, partitions); err != nil {
		return err
	}
	later := source.Follower(c.Stage, records)
	later.Isolate = nil    // the hot partition is the source's
	later.Start = "oldest" // a router that joins late needs only the recent past
	err = errors.Join(
		group.Add(ingest.Reader(c.Events, c.Stage, records, source), graph(name, source, partitions)),
		group.Add(later, sequencer.Graph(name, source.Recorded(), c.Timeouts, horizon)),
	)
	if err == nil && source.Recorded().RouteTo != "" {
		err = routing.Add(ctx, group, cluster, later)
	}
	return err
}
