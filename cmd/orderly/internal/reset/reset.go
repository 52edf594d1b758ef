// Package reset is `orderly reset`: it starts a pipeline, or one stage of it, over.
package reset

import (
	"context"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/teardown"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
)

// Command starts a pipeline, or one stage of it, over.
type Command struct {
	pipeline.Address
	Applier string `placeholder:"ID" xor:"part" help:"Reset only this applier, which then no longer holds back trimming."`
	Group   string `placeholder:"GROUP" xor:"part" help:"Reset only this processor of your own."`
	Yes     bool   `help:"Do not ask."`
}

// Run runs the command.
func (r *Command) Run(ctx context.Context, streams *cli.IO) error {
	records, err := topology.Dial(ctx, r.Config, r.Pipeline())
	if err != nil {
		return err
	}
	defer records.Cluster.Close()
	only := r.Group
	if r.Applier != "" {
		only = topology.ApplyGroup(records.Name, r.Applier)
	}
	return teardown.Run(ctx, streams, records, only, r.Yes)
}
