package pipeline

import (
	"bytes"
	"context"
	"time"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/gokabridge"
)

// Handler processes one record. If it returns an error or panics, all that it did through c is undone.
// It must not keep c, or the record's bytes, once the record is finished.
type Handler func(c *Context) error

// Stream describes an input of a graph. Only Topic and Handle are required.
type Stream struct {
	Topic  string
	Handle Handler

	// OrderBy appends a record's ordering key to dst; the default is its Kafka key. Records with one ordering
	// key run one at a time in offset order, share a table row, and wait together behind a failure. They must
	// all be in one partition.
	OrderBy func(dst []byte, r *formats.Record) []byte
	// Select, if set, does costly reading of a record once, ahead of OrderBy and Handle, and on several cores even
	// for one partition. What it appends to dst becomes the record's Selected. That is nil for a record that has
	// waited in a queue, so both must work without it. Select must not wait, or have any other effect.
	Select func(dst []byte, r *formats.Record) []byte
	// Owner, if set, returns the order id and the tenant of a record, as far as they can be read. The records of what
	// `orderly erase` has erased are then dropped. Without it, a record's owner is in its key and Orderly's headers.
	Owner func(r *formats.Record) (order, tenant []byte)
	// Forward lets a stage that mostly copies its input do so a batch at a time.
	Forward Forward
	// Scope, if set, appends a wider key for an ordering key. Records then run one at a time, and wait behind
	// a failure, by that key, while each ordering key still has its own row and held queue.
	Scope func(dst, key []byte) []byte
	// Gate, if set, limits the rate at which records are let in.
	Gate Gate
	// Stateless declares that Handle keeps no row and holds no record. A failed record then parks no key,
	// and the topic may gain partitions.
	Stateless bool
	// WhenGrown, if set, is the advice for an operator when the topic of any other input gains partitions.
	WhenGrown string
	// Start, if set, gives the offsets for partitions that the group has none for. The default is the oldest.
	Start func(ctx context.Context) (map[int32]int64, error)

	// Deliver, if set, gets what handlers passed to [Context.Deliver], from up to Batch records at once.
	// Those records finish when it returns nil. After an error they run again in smaller batches, until the
	// record that is to blame stands alone.
	Deliver func(ctx context.Context, batch []formats.Record) error
	Batch   int
	// Tracker, if set, follows how far Deliver's destination has got.
	Tracker Tracker
	// Feed, if set, runs beside the handlers for as long as the instance has its partitions, which start paused.
	// If it fails, the instance commits what is finished and starts over.
	Feed func(ctx context.Context, partitions []*Feed) error

	// Wake runs for a key whose [Context.Held] queue is due: at the time given to [Queue.WakeAt], or else
	// WakeAfter from the start of the wait. To be sure to run again, it calls WakeAt.
	Wake      Handler
	WakeAfter time.Duration
	// Command runs an operator's instruction about one key, which is the record's value.
	Command Handler
	// Sweep visits the table's rows from time to time.
	Sweep Sweep

	// Timer runs when a timer of [Context.SetTimer] fires, in order with its key's records. It fails as Handle does.
	Timer Handler
	Clock Clock

	callback callbackKind
}

// Forward declares that for a record that Match accepts, Handle does nothing but send it unchanged to Topic. A batch
// of such records may then go there without a call of Handle, and without being compressed again. Match must not wait,
// or have any effect.
type Forward struct {
	Topic string
	Match func(r *formats.Record) bool
}

// Sweep is a periodic pass over a table. Handle runs for each row that Match accepted, in order with its key's records.
type Sweep struct {
	Every  time.Duration
	Match  func(row []byte) bool
	Handle Handler
}

// Edge returns the input for goka.DefineGroup. Its codec is codec.Bytes.
//
// goka's own processor and tester can run it too, at least once and one record at a time. They stop at any failure
// or quarantine, and at what goka has no means for: queues, side rows, a row under another key than the record's,
// [Context.SendInLane], and a Gate, Tracker, Feed, Wake, Sweep or Timer.
func (s Stream) Edge() goka.Edge {
	return gokabridge.WithNote(goka.Input(goka.Stream(s.Topic), new(codec.Bytes), s.runUnderGoka), s)
}

// Input is goka.Input for a callback that may run in parallel by key. To goka's own processor and tester
// it is a plain goka.Input.
func Input(topic goka.Stream, c goka.Codec, callback goka.ProcessCallback) goka.Edge {
	return gokabridge.WithNote(goka.Input(topic, c, callback), Stream{Topic: string(topic), Handle: Callback(c, callback), callback: declaredCallback})
}

// Callback makes a handler of a goka callback. As in goka, a null value is passed over unless goka.WithNilHandling
// says otherwise.
func Callback(decoder goka.Codec, callback goka.ProcessCallback) Handler {
	return func(c *Context) error {
		options := &c.session.stage.options
		if c.Record().Value == nil && options.NilHandling == goka.NilIgnore {
			return nil
		}
		var message any
		if c.Record().Value != nil || options.NilHandling == goka.NilDecode {
			var err error
			if message, err = decoder.Decode(bytes.Clone(c.Record().Value)); err != nil {
				return undecodable(err)
			}
		}
		callback(options.Wrap(c), message)
		return nil
	}
}

// Internal is goka.Output for a topic that only leads to other stages of the pipeline. The broker never
// expires it. The stage trims what is older than [Config.Retain] and behind every stage that reads it.
func Internal(topic goka.Stream, c goka.Codec) goka.Edge {
	return gokabridge.WithNote(goka.Output(topic, c), ownOutput{})
}

// Spread is [Internal] for a topic that has its own number of partitions, and not the inputs'. Zero is the inputs'.
func Spread(topic goka.Stream, c goka.Codec, partitions int32) goka.Edge {
	return gokabridge.WithNote(goka.Output(topic, c), ownOutput{partitions: partitions})
}

// Published is goka.Output for a compacted topic that belongs to the pipeline, and that others read as a table.
func Published(topic goka.Stream, c goka.Codec) goka.Edge {
	return gokabridge.WithNote(goka.Output(topic, c), ownOutput{compact: true})
}

// ownOutput is the note on an output that belongs to the pipeline.
type ownOutput struct {
	compact    bool
	partitions int32
}
