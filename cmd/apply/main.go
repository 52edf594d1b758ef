// Command apply delivers a pipeline's sequenced events to a topic, a database or an HTTP endpoint.
package main

import (
	"context"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/apply"
)

type command struct {
	apply.Config
	cli.Service
}

func (c *command) Run(ctx context.Context, streams *cli.IO) error {
	return c.Serve(ctx, streams, &c.Stage, func(ctx context.Context) (*pipeline.Group, error) { return c.Open(ctx) })
}

func main() {
	cli.Program[command]{Name: "apply", Command: new(command), Description: `Deliver a pipeline's sequenced events: exactly once to a Kafka topic, or at least once and made idempotent to a database or an HTTP endpoint.

Example: apply --brokers localhost:9092 --sink postgres://localhost/shop`}.Main()
}
