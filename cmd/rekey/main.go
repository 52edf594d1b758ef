// Command rekey spreads a tenant-keyed topic by order id, and puts each order's events in sequence.
package main

import (
	"context"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/rekey"
)

type command struct {
	rekey.Config
	cli.Service
}

func (c *command) Run(ctx context.Context, streams *cli.IO) error {
	return c.Serve(ctx, streams, &c.Stage, func(ctx context.Context) (*pipeline.Group, error) { return c.Open(ctx) })
}

func main() {
	cli.Program[command]{Name: "rekey", Command: new(command), Description: `Spread a tenant-keyed topic by order id, and put each order's events in sequence on NAME.sequenced, or on --to-topic.

Example: rekey --brokers localhost:9092 --source orders --start oldest`}.Main()
}
