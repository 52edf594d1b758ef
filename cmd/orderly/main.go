// Command orderly is the operator's command: it tries, plans, inspects and repairs pipelines.
package main

import (
	"github.com/orderly/orderly/cmd/orderly/internal/audit"
	"github.com/orderly/orderly/cmd/orderly/internal/demo"
	"github.com/orderly/orderly/cmd/orderly/internal/diagnose"
	"github.com/orderly/orderly/cmd/orderly/internal/erase"
	"github.com/orderly/orderly/cmd/orderly/internal/inspect"
	"github.com/orderly/orderly/cmd/orderly/internal/load"
	"github.com/orderly/orderly/cmd/orderly/internal/plan"
	"github.com/orderly/orderly/cmd/orderly/internal/query"
	"github.com/orderly/orderly/cmd/orderly/internal/relief"
	"github.com/orderly/orderly/cmd/orderly/internal/replay"
	"github.com/orderly/orderly/cmd/orderly/internal/reset"
	"github.com/orderly/orderly/cmd/orderly/internal/run"
	"github.com/orderly/orderly/cmd/orderly/internal/seek"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	"github.com/orderly/orderly/cmd/orderly/internal/status"
	"github.com/orderly/orderly/cmd/orderly/internal/work"
	"github.com/orderly/orderly/internal/cli"
)

type command struct {
	Run       run.Command     `cmd:"" group:"Try" help:"Run the whole pipeline on a file, with an embedded broker."`
	Demo      demo.Command    `cmd:"" group:"Try" help:"Watch a hot partition build up, be diagnosed and be cured."`
	DemoStage demo.Stage      `cmd:"" hidden:""`
	Inspect   inspect.Command `cmd:"" group:"Try" readonly:"" help:"Sample events, and suggest the selectors and version mode."`
	Load      load.Command    `cmd:"" group:"Try" help:"Generate a skewed workload."`

	Status   status.Command   `cmd:"" group:"Look" readonly:"" help:"Say whether the pipeline is well, and if not, why and what to do."`
	Diagnose diagnose.Command `cmd:"" group:"Look" readonly:"" help:"Find out why a consumer group lags, and what to do."`
	Get      query.Get        `cmd:"" group:"Look" readonly:"" help:"Explain one order."`
	Orders   query.Orders     `cmd:"" group:"Look" readonly:"" help:"List orders, by tenant, prefix or status."`
	Table    query.Table      `cmd:"" group:"Look" readonly:"" help:"Read the table of a processor of your own."`
	Serve    query.Serve      `cmd:"" group:"Look" readonly:"" help:"Serve the query API and the status page."`
	Audit    audit.Command    `cmd:"" group:"Look" readonly:"" help:"Account for every source record."`

	Quarantine repair.Quarantine `cmd:"" group:"Repair" help:"List, show, replay and discard quarantined records."`
	Resume     repair.Resume     `cmd:"" group:"Repair" help:"Let a parked order go on, in sequence."`
	Skip       repair.Skip       `cmd:"" group:"Repair" help:"Give up an order's missing versions."`
	Lower      repair.Lower      `cmd:"" group:"Repair" help:"Take an order back from an increasing version that is far too high."`
	Replay     replay.Command    `cmd:"" group:"Repair" help:"Have an applier deliver a time range, a tenant or an order again."`
	Erase      erase.Command     `cmd:"" group:"Repair" help:"Remove an order's or a tenant's data, and drop its later events."`
	Seek       seek.Command      `cmd:"" group:"Repair" help:"Let a stage go on after Kafka has lost its offsets or its unread records."`

	Plan     plan.Command    `cmd:"" group:"Operate" readonly:"" help:"List every topic, config, group and ACL that a pipeline needs, or try a cluster for them."`
	Admit    relief.Admit    `cmd:"" group:"Operate" help:"Set quotas, delays and coalescing on a running applier."`
	Route    relief.Route    `cmd:"" group:"Operate" help:"Move producers to an order-keyed topic."`
	Handback relief.Handback `cmd:"" group:"Operate" help:"Drain, and give the source back to the old consumer group."`
	Work     work.Command    `cmd:"" group:"Operate" help:"Run unordered jobs on a share group."`
	Reset    reset.Command   `cmd:"" group:"Operate" help:"Start a pipeline or an applier over, after listing what that deletes."`
}

func main() { program().Main() }

func program() cli.Program[command] {
	return cli.Program[command]{Name: "orderly", Command: new(command), Description: `Cure a hot Kafka partition without breaking per-order sequence.

Example: orderly run examples/orders.jsonl`}
}
