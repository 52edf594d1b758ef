// Command orderly is the operator's command: it tries, plans, inspects and repairs pipelines.
package main

import (
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/command/admin"
	"github.com/orderly/orderly/internal/command/run"
)

type command struct {
	Run   run.Command `cmd:"" help:"Run the whole pipeline on a file, with an embedded broker."`
	Plan  admin.Plan  `cmd:"" help:"List every topic, config, group and ACL that a pipeline needs."`
	Reset admin.Reset `cmd:"" help:"Start a pipeline or an applier over, after listing what that deletes."`
	Seek  admin.Seek  `cmd:"" help:"Let a stage go on after Kafka has lost its offsets or its unread records."`
	Load  admin.Load  `cmd:"" help:"Generate a skewed workload."`
}

func main() {
	cli.Program[command]{Name: "orderly", Command: new(command), Description: `Cure a hot Kafka partition without breaking per-order sequence.

Example: orderly run examples/orders.jsonl`}.Main()
}
