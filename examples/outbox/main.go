// Command outbox is an applier with a sink of its own. It keeps each order's status in SQLite, and in the same
// transaction leaves a message in an outbox table, for a relay to send.
package main

import (
	"context"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/service"
	"github.com/orderly/orderly/processors/apply"
)

type flags struct {
	Stage    pipeline.Config `embed:""`
	Database string          `required:"" type:"path" help:"The SQLite file."`
}

func open(ctx context.Context, f *flags) (*pipeline.Group, error) {
	return apply.Config{Stage: f.Stage, ID: "outbox", Custom: &outbox{path: f.Database}, CustomName: f.Database}.Open(ctx)
}

func main() { service.MainWith("outbox", func(f *flags) *pipeline.Config { return &f.Stage }, open) }
