// Command slow is Orderly's side of the hot-partition benchmark: a goka callback that waits
// and copies each record to NAME.out, exactly once.
package main

import (
	"context"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/bench/handler"
)

type command struct {
	pipeline.Config
	cli.Service
	Source string       `required:""`
	Call   handler.Call `embed:""`
}

func (c *command) Run(ctx context.Context, streams *cli.IO) error {
	out := goka.Stream(c.Name + ".out")
	graph := goka.DefineGroup(goka.Group(c.Name+".slow"),
		pipeline.Input(goka.Stream(c.Source), new(codec.Bytes), func(ctx goka.Context, value any) {
			c.Call.Do()
			ctx.Emit(out, ctx.Key(), value)
		}),
		goka.Output(out, new(codec.Bytes)),
	)
	return c.Serve(ctx, streams, &c.Config, func(context.Context) (*pipeline.Group, error) {
		group := new(pipeline.Group)
		return group, group.Add(c.Config, graph)
	})
}

func main() { cli.Program[command]{Name: "slow", Command: new(command)}.Main() }
