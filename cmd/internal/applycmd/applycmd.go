// Package applycmd is the command line of apply. It is apart from main so that the flag reference can be made from it.
package applycmd

import (
	"context"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/apply"
)

// Command has the flags.
type Command struct {
	apply.Config
	cli.Service
}

// Run runs the stages.
func (c *Command) Run(ctx context.Context, streams *cli.IO) error {
	return c.Serve(ctx, streams, &c.Stage, func(ctx context.Context) (*pipeline.Group, error) { return c.Open(ctx) })
}

// Program returns the command line.
func Program() cli.Program[Command] {
	return cli.Program[Command]{Name: "apply", Command: new(Command), Description: `Deliver a pipeline's sequenced events: exactly once to a Kafka topic, or at least once and made idempotent to a database or an HTTP endpoint.

Example: apply --brokers localhost:9092 --sink postgres://localhost/shop`}
}
