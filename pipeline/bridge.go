package pipeline

import (
	"errors"

	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/pipeline/fault"
)

// callThroughGoka is the handler of a plain goka.Input or goka.Loop.
func callThroughGoka(c *Context) error {
	return c.blame(c.lane.bridge.Call(c.lane.handlers, c.lane.graph, c, c.record.Topic, c.record.Value))
}

// blame says what kind of failure a call through the bridge had.
func (c *Context) blame(err error) error {
	switch {
	case err == nil:
		return nil
	case c.failure != nil:
		return c.failure
	case errors.Is(err, gokabridge.ErrStart):
		return fault.Fatal(err)
	case gokabridge.Undecodable(err):
		return fault.Permanent(ReasonUndecodable, err)
	default:
		return fault.Permanent(ReasonPanic, err)
	}
}
