package pipeline

import (
	"errors"

	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// callThroughGoka is the handler of a plain goka.Input or goka.Loop.
func callThroughGoka(c *Context) error {
	return c.blame(c.bridge().Call(c.session.shutdown.Handlers, c.shape().graph, c, c.shape().declared(c.Record().Topic), c.Record().Value))
}

func (c *Context) bridge() *gokabridge.Runner { return c.session.bridges[c.task.Lane().Partition()] }

// blame says what kind of failure a call through the bridge had.
func (c *Context) blame(err error) error {
	switch {
	case err == nil:
		return nil
	case c.task.Effects.Failure() != nil:
		return c.task.Effects.Failure()
	case errors.Is(err, gokabridge.ErrStart):
		return fault.Fatal(err)
	case gokabridge.Undecodable(err):
		return fault.Permanent(lane.ReasonUndecodable, err)
	default:
		return fault.Permanent(lane.ReasonPanic, err)
	}
}
