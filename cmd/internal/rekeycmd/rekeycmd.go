// Package rekeycmd is the command line of rekey. It is apart from main so that the flag reference can be made from it.
package rekeycmd

import (
	"context"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/rekey"
)

// Command has the flags.
type Command struct {
	rekey.Config
	cli.Service
}

// Run runs the stages.
func (c *Command) Run(ctx context.Context, streams *cli.IO) error {
	return c.Serve(ctx, streams, &c.Stage, func(ctx context.Context) (*pipeline.Group, error) { return c.Open(ctx) })
}

// Program returns the command line.
func Program() cli.Program[Command] {
	return cli.Program[Command]{Name: "rekey", Command: new(Command), Description: `Spread a tenant-keyed topic by order id, and put each order's events in sequence on NAME.sequenced, or on --to-topic.

Example: rekey --brokers localhost:9092 --source orders --start oldest`}
}
