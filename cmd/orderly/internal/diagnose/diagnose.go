// Package diagnose is `orderly diagnose`: why a consumer group lags, and what to do.
package diagnose

import (
	"context"
	"errors"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/diagnose"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
)

// Command is the command's flags.
type Command struct {
	Cluster pipeline.Address `embed:""`
	diagnose.Config
	JSON bool `help:"Answer in JSON."`
}

// Run runs the command. Every verdict is an answer, so none is a failure.
func (c *Command) Run(ctx context.Context, streams *cli.IO) error {
	cluster, err := kafka.Dial(ctx, c.Cluster.Config)
	if err != nil {
		return err
	}
	defer cluster.Close()
	c.Progress = streams.Progress
	d, err := c.Diagnose(ctx, cluster)
	streams.Progress("")
	switch {
	case ctx.Err() != nil:
		return errors.New("stopped before the end of the window")
	case err != nil:
		return err
	case c.JSON:
		return cli.JSON(streams, d)
	}
	return diagnose.Write(streams, d)
}
