package apply

import (
	"context"
	"fmt"
	"sync"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/pipeline"
)

// blockage gives a record that cannot be read, and all after it in its partition, one ordering key. The record
// may be any order's, so none may go past it.
type blockage struct {
	source *ingest.Source
	mu     sync.Mutex
	at     map[int32]int64
}

func (b *blockage) orderOf(dst []byte, r *codecs.Record) []byte {
	var e codecs.Event
	refusal := b.source.Parse(r, &e)
	b.mu.Lock()
	defer b.mu.Unlock()
	if first, blocked := b.at[r.Partition]; blocked && r.Offset >= first {
		return orderkey.Append(dst, nil, nil)
	} else if refusal != nil && !b.source.Skips(refusal.Reason) {
		b.at[r.Partition] = r.Offset
		return orderkey.Append(dst, nil, nil)
	}
	return orderkey.Append(dst, e.Order, e.Tenant)
}

// addNoTopics adds the applier of --no-topics, whose only record in Kafka is its group's offsets.
func (c Config) addNoTopics(ctx context.Context, group *pipeline.Group, cluster *kafka.Cluster) error {
	topic, err := cluster.Describe(ctx, c.InPlace.Source)
	if err != nil {
		return fmt.Errorf("--source: %w", err)
	}
	name := c.Stage.Pipeline()
	// A start that was refused leaves only the settings, and no stage.
	if records, err := catalog.Open(ctx, cluster, name); err == nil && records.HasStages() {
		return fmt.Errorf("pipeline %q has topics, whose waiting events --no-topics would pass by; use another --name", name)
	}
	source, err := ingest.Unrecorded(topic.Name, c.InPlace.Schema, c.Stage.Config)
	if err != nil {
		return err
	}
	if c.Stage, err = c.withNoTopicsStart(ctx, cluster, topic); err != nil {
		return err
	}
	past, err := c.readNoTopicsHistory(ctx, cluster, topic)
	if err != nil {
		return err
	}
	to, err := c.openSink(ctx, group, cluster, source, past)
	if err != nil {
		return err
	}
	c.Stage.NoTopics = true
	return group.Add(c.Stage, noTopicsGraph(name, c.id(), source, to, c.InPlace.tenantWide()))
}
