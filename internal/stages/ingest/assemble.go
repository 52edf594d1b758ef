package ingest

import (
	"context"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
)

// Assemble connects, and returns the group that add fills. The connection ends with the group, or with an error.
func Assemble(ctx context.Context, stage pipeline.Config, add func(context.Context, *pipeline.Group, *kafka.Cluster) error) (*pipeline.Group, error) {
	cluster, err := kafka.Dial(ctx, stage.Config)
	if err != nil {
		return nil, err
	}
	group := &pipeline.Group{Cleanup: []func(){cluster.Close}}
	if err := add(ctx, group, cluster); err != nil {
		group.Close()
		return nil, err
	}
	return group, nil
}
