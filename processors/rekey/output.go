package rekey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/topology"
)

// output returns the output as the flags give it, or nil.
func (c Config) output() *topology.Output {
	if c.ToTopic == "" {
		return nil
	}
	return &topology.Output{Topic: c.ToTopic, Key: c.OutputKey}
}

func (c Config) validateOutput() error {
	switch {
	case c.ToTopic == "" && (c.OutputKey != "" || c.Share):
		return errors.New("--output-key and --share need --to-topic")
	case c.ToTopic == "":
		return nil
	case c.OutputKey != "" && c.OutputKey != topology.KeyOrder && c.OutputKey != topology.KeyTenantOrder:
		return fmt.Errorf("--output-key is %q, and must be order or tenant-order", c.OutputKey)
	}
	return topology.CheckOutput(c.Stage.Pipeline(), c.ToTopic, append(topology.SplitTopics(c.Events.Source), c.RouteTo))
}

// openOutput checks the recorded output, if there is one, and decides at the first start whether it replaces
// NAME.sequenced.
func (c Config) openOutput(ctx context.Context, records *topology.Catalog, source *ingest.Source, partitions int32) error {
	name, output := records.Name, source.Recorded().Output
	sequenced := topology.SequencedTopic(name)
	if output == nil {
		return records.SetOutlet(ctx, sequenced, nil)
	}
	log := cmp.Or(c.Stage.Logger, slog.Default())
	if c.ToTopic == "" {
		log.Info("--to-topic is remembered from the first start", "topic", output.Topic)
	}
	alone, err := records.AdmitOutput(ctx, topology.Candidate{Group: topology.SequenceGroup(name), Topic: output.Topic, Key: output.Key, Share: c.Share, Log: log})
	if err != nil {
		return err
	}
	if !output.Settled {
		why, err := output.Unfit(ctx, records.Cluster, name, partitions)
		if err != nil {
			return err
		} else if !alone {
			why = "it is shared"
		}
		settled, err := records.SettleOutput(ctx, output, why == "")
		if err != nil {
			return err
		}
		*output = *settled
		if !output.Replaces {
			log.Info("appliers could not read the output topic, so each event is also written to "+sequenced, "topic", output.Topic, "because", why)
		}
	}
	return records.SetOutlet(ctx, sequenced, &catalog.Outlet{Topic: output.Topic, Replaces: output.Replaces, Partitions: partitions})
}

// partitions returns how many partitions the pipeline has after the rekey, or will have.
func (c Config) partitions(ctx context.Context, cluster *kafka.Cluster, sources []string) (count int32, err error) {
	name := c.Stage.Pipeline()
	byOrder := topology.ByOrderTopic(name)
	found, err := cluster.Find(ctx, append(sources, byOrder)...)
	if err != nil {
		return 0, err
	}
	if made := found[byOrder]; made != nil {
		if c.Partitions != 0 && c.Partitions != made.Partitions {
			return 0, fmt.Errorf("--partitions is %d, but topic %s has %d, and each order's state stays in its partition; "+
				"give that number, or another --name, or start over with `orderly reset --name %s`", c.Partitions, byOrder, made.Partitions, name)
		}
		return made.Partitions, nil
	}
	for _, topic := range found {
		count = max(count, topic.Partitions)
	}
	return cmp.Or(c.Partitions, count), nil
}
