// Package service makes a command of your stages, with the flags, ORDERLY_* variables, --config file, logs,
// telemetry, signals and exit statuses that rekey and apply have.
package service

import (
	"context"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline"
)

// Main runs the graph that build returns, and exits. build gets the parsed flags, and may change them.
func Main(command string, build func(config *pipeline.Config) *goka.GroupGraph) {
	MainFlags(command, func(config *pipeline.Config, _ struct{}) *goka.GroupGraph { return build(config) })
}

// MainFlags is [Main] with flags of your own beside its. Own is a struct with kong tags, and may have a method
// Validate() error.
func MainFlags[Own any](command string, build func(config *pipeline.Config, own Own) *goka.GroupGraph) {
	MainWith(command, func(flags *mainFlags[Own]) *pipeline.Config { return &flags.Stage },
		func(_ context.Context, flags *mainFlags[Own]) (*pipeline.Group, error) {
			flags.Stage.Start = flags.Start
			graph, group := build(&flags.Stage, flags.Own), new(pipeline.Group)
			return group, group.Add(flags.Stage, graph)
		})
}

// mainFlags has --start beside the stage's flags, and not among them, so that users of MainWith keep that name.
type mainFlags[Own any] struct {
	Own   Own             `embed:""`
	Stage pipeline.Config `embed:""`
	Start string          `placeholder:"POINT" help:"Where to begin: oldest, newest, group:GROUP or time:TIME. It is ignored after the first commit."`
}

// Validate reports a start that cannot be read.
func (f mainFlags[Own]) Validate() error { return catalog.Point(f.Start).Validate() }

// MainWith is [Main] for flags of your own and any number of stages. Flags is a struct with kong tags, and stage
// returns the pipeline.Config within it.
func MainWith[Flags any](command string, stage func(*Flags) *pipeline.Config, open func(context.Context, *Flags) (*pipeline.Group, error)) {
	cli.Program[program[Flags]]{Name: command, Command: &program[Flags]{stage: stage, open: open}}.Main()
}

type program[Flags any] struct {
	Flags Flags `embed:""`
	cli.Service

	stage func(*Flags) *pipeline.Config
	open  func(context.Context, *Flags) (*pipeline.Group, error)
}

func (p *program[Flags]) Run(ctx context.Context, streams *cli.IO) error {
	return p.Serve(ctx, streams, p.stage(&p.Flags), func(ctx context.Context) (*pipeline.Group, error) { return p.open(ctx, &p.Flags) })
}
