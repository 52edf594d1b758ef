// Package topology is what an order pipeline records about itself in Kafka: the names of its streams and groups,
// its source, and its appliers with their limits. What every stage records, whatever it does, is in package catalog.
package topology

import (
	"context"
	"maps"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/conn"
)

// Catalog is an order pipeline's records, with those of its stages.
type Catalog struct {
	*catalog.Catalog
	decoders decoders
}

// Open is [catalog.Open] for an order pipeline.
func Open(ctx context.Context, cluster *kafka.Cluster, name string) (*Catalog, error) {
	return wrap(catalog.Open(ctx, cluster, name))
}

// Dial is [catalog.Dial] for an order pipeline. The caller closes the catalog's Cluster.
func Dial(ctx context.Context, c conn.Config, name string) (*Catalog, error) {
	return wrap(catalog.Dial(ctx, c, name))
}

func wrap(records *catalog.Catalog, err error) (*Catalog, error) {
	if err != nil {
		return nil, err
	}
	return &Catalog{Catalog: records}, nil
}

// AcceptInput is [catalog.Catalog.AcceptInput] that also drops the source's cutoffs, which mean nothing in a new topic.
func (c *Catalog) AcceptInput(ctx context.Context, group string, topic *kafka.Topic, start catalog.Point, from catalog.Position) error {
	_, err := kafka.Update(ctx, c.Settings, sourceKey, func(source *Source) (*Source, error) {
		if source == nil {
			return nil, nil
		}
		if _, original := source.Slot(topic.Name, 0); original {
			source.Trial = nil
			maps.DeleteFunc(source.Cutoffs, func(slot int32, _ int64) bool {
				name, _ := source.Place(slot)
				return name == topic.Name
			})
		}
		return source, nil
	})
	if err != nil {
		return err
	}
	return c.Catalog.AcceptInput(ctx, group, topic, start, from)
}
