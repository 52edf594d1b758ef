package pipeline

import (
	"context"

	"github.com/lovoo/goka"
	"golang.org/x/sync/errgroup"
)

// Group is the stages that one process runs together.
type Group struct {
	Stages []*Stage
	// Background functions run beside the stages until their context ends.
	Background []func(context.Context)
	// Cleanup functions run when the stages have stopped.
	Cleanup []func()
}

// Run runs every stage until ctx ends or one fails, which stops the others.
func (g *Group) Run(ctx context.Context) error {
	defer g.Close()
	running, ctx := errgroup.WithContext(ctx)
	for _, stage := range g.Stages {
		running.Go(func() error { return stage.Run(ctx) })
	}
	for _, work := range g.Background {
		running.Go(func() error {
			work(ctx)
			return nil
		})
	}
	return running.Wait()
}

// Close cleans up a group that will not be run.
func (g *Group) Close() {
	for _, clean := range g.Cleanup {
		clean()
	}
	g.Cleanup = nil
}

// Join moves another group's parts into this one.
func (g *Group) Join(other *Group) {
	g.Stages, g.Background = append(g.Stages, other.Stages...), append(g.Background, other.Background...)
	g.Cleanup = append(g.Cleanup, other.Cleanup...)
}

// Add makes a stage of a graph, and adds it.
func (g *Group) Add(config Config, graph *goka.GroupGraph) error {
	stage, err := New(config, graph)
	if err == nil {
		g.Stages = append(g.Stages, stage)
	}
	return err
}
