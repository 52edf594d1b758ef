package pipeline

import (
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// Reason codes of the runtime that handlers also give, or that readers of its tables act on.
const (
	ReasonTooLarge = lane.ReasonTooLarge // too_large
	ReasonRetrying = lane.ReasonRetrying // retrying
	ReasonResuming = lane.ReasonResuming // resuming
	ReasonDeferred = lane.ReasonDeferred // deferred
)

// Context is what a handler gets with a record. It is a goka.Context, with raw bytes, ordered headers and a durable
// queue beside. What is done through it takes effect when the record commits, all or nothing.
//
// Its methods report failure as goka's do: they panic, and the runtime recovers.
type Context struct {
	task    *lane.Task
	session *session
	held    Queue
	// plain is set while a plain goka callback has the context.
	plain *plainCall
}

// adapt returns a handler as the lanes call it, or nil for none.
func (s *session) adapt(handle Handler) lane.Handler {
	if handle == nil {
		return nil
	}
	return func(t *lane.Task) error { return handle(s.contextOf(t)) }
}

func (s *session) contextOf(t *lane.Task) *Context {
	c, ok := t.View.(*Context)
	if !ok {
		c = &Context{task: t, held: Queue{task: t}}
		t.View = c
	}
	c.session = s
	return c
}

// Record returns the record as Kafka has it. It has no content in a Wake or a Sweep.
func (c *Context) Record() *formats.Record { return &c.task.Record }

// OrderingKey returns the key that the record is ordered by, and that its row is stored under.
func (c *Context) OrderingKey() []byte { return c.task.Key() }

// Fetched reports whether the record comes straight from its input topic, and not from a queue or a repair.
// The offsets of such records rise in the order in which their effects commit.
func (c *Context) Fetched() bool { return c.task.Fetched() }

// Now returns the time, which stays the same until the handler returns.
func (c *Context) Now() time.Time { return c.task.Now() }

// Fail ends the handler with err, as returning it would.
func (c *Context) Fail(err error) { c.task.Effects.Fail(err) }

// Row returns the ordering key's row, or nil. The caller must not change it.
func (c *Context) Row() []byte { return c.task.Effects.Get(c.task.Key()) }

// SetRow replaces the ordering key's row with a copy of value, or deletes it when value is nil.
func (c *Context) SetRow(value []byte) { c.task.SetRow(c.task.Key(), value) }

// SideRow returns a named row that the ordering key has beside its own, or nil. Sweeps, visitors, views and
// queries do not see such rows. The caller must not change it.
func (c *Context) SideRow(name []byte) []byte { return c.task.Effects.Get(c.sideKey(name)) }

// SetSideRow is [Context.SetRow] for a side row.
func (c *Context) SetSideRow(name, value []byte) { c.task.SetRow(c.sideKey(name), value) }

func (c *Context) sideKey(name []byte) []byte { return c.task.Effects.SideKey(c.task.Key(), name) }

// Send emits a record to an output of the graph, and copies its bytes. A nil key goes to the partition with
// the input's number.
func (c *Context) Send(topic string, key, value []byte, headers []formats.Header) {
	c.task.Send(c.task.Output(topic), key, value, headers)
}

// SendInLane is [Context.Send] to the partition with the input's number, whatever the key. Records of
// different keys then keep their sequence.
func (c *Context) SendInLane(topic string, key, value []byte, headers []formats.Header) {
	c.task.SendInLane(c.task.Output(topic), key, value, headers)
}

// Limit returns the size of the largest record that an output takes.
func (c *Context) Limit(topic string) int { return c.task.Limit(c.task.Output(topic)) }

// Placed reports whether the stage would place a key in the record's partition.
func (c *Context) Placed(key []byte) bool {
	return c.session.stage.placement.Partition(key, c.session.outputs[lane.TableOutput].Partitions) == c.task.Lane().Partition()
}

// Deliver passes a record to [Stream.Deliver]. Its bytes must stay unchanged until that has returned.
func (c *Context) Deliver(r formats.Record) {
	c.task.Effects.Deliveries = append(c.task.Effects.Deliveries, r)
}

// Count adds one to a counter of [Status] when the record commits.
func (c *Context) Count(name string) { c.task.Count(name) }

// Tally is Count at once, for what should show even though the handler fails.
func (c *Context) Tally(name string) { c.session.stage.counters.Add(name) }

// Quarantine puts the record aside, whole, under a stable reason code, and returns the entry's id.
// Unlike a permanent error it parks nothing: the handler goes on, and so do the key's later records.
func (c *Context) Quarantine(reason, message string) string {
	return c.task.Quarantine(reason, message)
}

// Note records in the quarantine topic something that the handler did by itself and an operator may look for.
func (c *Context) Note(message string) { c.task.Note(message, nil) }

// NoteWith is [Context.Note] with a value for programs to read.
func (c *Context) NoteWith(message string, value []byte) { c.task.Note(message, value) }
