package pipeline

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// callbackGrace is how long a plain callback's context outlasts a stop or a rebalance, so that short calls finish.
const callbackGrace = 500 * time.Millisecond

// plainCall is one run of a plain goka callback, for which Context and DeferCommit are as in goka.
type plainCall struct {
	// watched is true once the callback has asked for its context, and held once it has deferred its commit.
	watched, held atomic.Bool
}

// callThroughGoka is the handler of a plain goka.Input or goka.Loop.
func callThroughGoka(c *Context) error {
	topic := c.shape().declared(c.Record().Topic)
	return c.runPlain(func(runner *gokabridge.Runner, options *gokabridge.Options) error {
		return runner.Call(c.session.shutdown.Handlers, c.shape().graph, options.NilHandling, options.Wrap(c), topic, c.Record().Value)
	})
}

func (c *Context) runPlain(call func(*gokabridge.Runner, *gokabridge.Options) error) error {
	plain := new(plainCall)
	c.plain = plain
	err := c.blame(call(c.session.bridges[c.task.Lane().Partition()], &c.session.stage.options))
	c.plain = nil
	if plain.watched.Load() && c.session.callbacks().Err() != nil {
		// It may have returned with its work half done, which goka would commit.
		c.task.Abandon()
		return nil
	}
	if err != nil && plain.held.Load() {
		c.task.DropHolds()
	}
	return err
}

// plainContext ends soon after the session begins to, and has the values of the record's trace.
type plainContext struct{ ending, trace context.Context }

func (p plainContext) Deadline() (time.Time, bool) { return p.ending.Deadline() }
func (p plainContext) Done() <-chan struct{}       { return p.ending.Done() }
func (p plainContext) Err() error                  { return p.ending.Err() }
func (p plainContext) Value(key any) any           { return p.trace.Value(key) }

// plainSession makes the context of a session's plain callbacks when the first asks for it.
type plainSession struct {
	once sync.Once
	ctx  context.Context
}

// callbacks returns the context of the session's plain callbacks.
func (s *session) callbacks() context.Context {
	s.plain.once.Do(func() {
		ctx, cancel := context.WithCancel(s.shutdown.Handlers)
		context.AfterFunc(s.shutdown.Admitting, func() { time.AfterFunc(callbackGrace, cancel) })
		s.plain.ctx = ctx
	})
	return s.plain.ctx
}

// Context is cancelled when the record can no longer commit. In a plain goka callback that is half a second after a
// stop or a rebalance has begun.
func (c *Context) Context() context.Context {
	if c.plain == nil {
		return c.task.Context()
	}
	c.plain.watched.Store(true)
	return plainContext{c.session.callbacks(), c.task.Context()}
}

// DeferCommit keeps the record unfinished, and its key busy, until the returned function is called.
// An error given to it counts as the handler's.
//
// In a plain goka callback the key's later records go on, as in goka, and only the commit waits. After an error the
// instance starts over from its last commit.
func (c *Context) DeferCommit() func(error) {
	if c.plain == nil {
		return c.task.DeferCommit()
	}
	c.plain.held.Store(true)
	return c.task.HoldCommit()
}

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
		return c.blameCodec(err)
	default:
		return fault.Permanent(lane.ReasonPanic, err)
	}
}
