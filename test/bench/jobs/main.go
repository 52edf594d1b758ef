// Command jobs is Orderly's side of the share-group benchmark: a worker whose handler waits.
package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/telemetry"
	"github.com/orderly/orderly/processors/work"
)

type command struct {
	Config work.Config `embed:""`
	cli.Service
	Wait     time.Duration `default:"10ms"`
	StateDir string        `help:"Unused; the benchmark gives it to every contender."`

	handled atomic.Int64
}

// BeforeApply is called by kong, before it validates the settings.
func (c *command) BeforeApply() error {
	c.Config.Handler = func(context.Context, *work.Job) error {
		time.Sleep(c.Wait)
		c.handled.Add(1)
		return nil
	}
	return nil
}

func (c *command) Run(ctx context.Context, streams *cli.IO) error {
	return c.Observe(ctx, streams, func(t *telemetry.Telemetry) error {
		c.Config.Logger = t.Log
		worker, err := c.Config.Open(ctx)
		if err != nil {
			return err
		}
		defer func() { fmt.Fprintf(streams.Err, "handled=%d\n", c.handled.Load()) }()
		return worker.Run(ctx)
	})
}

func main() { cli.Program[command]{Name: "jobs", Command: new(command)}.Main() }
