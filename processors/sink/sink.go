// Package sink delivers events to systems outside Kafka: Postgres, MySQL, SQLite, HTTP, or your own.
//
// Effects outside Kafka are at least once and made idempotent.
package sink

import (
	"context"
	"time"

	"github.com/orderly/orderly/codecs"
)

// Sink is a destination for events.
//
// Open is called before any Write, and again after it returns a transient error. An error marked with
// fault.Permanent stops the stage.
//
// Write applies a batch. It is called from up to Limits.Workers goroutines at once, but one order is
// in only one call at a time, and within a batch its events are in sequence. Write must not keep the
// batch or its bytes after it returns. Any event can come again, even after later ones, so applying
// it twice must equal applying it once. The result is:
//   - nil: every event is durably applied.
//   - fault.Permanent: some event can never be applied. The batch is halved until that event stands
//     alone; then it is quarantined and its order is parked. Use it only when the event is to blame.
//   - fault.Rejected: the same, for a refusal that may also be the destination's fault. While different
//     orders are rejected and none succeeds, delivery pauses and nothing is quarantined.
//   - any other error: the batch is tried again with backoff, for as long as it takes.
type Sink interface {
	Open(ctx context.Context, stream Stream) (Limits, error)
	Write(ctx context.Context, batch []Event) error
	Close() error
}

// Stream describes the events that a sink will get.
type Stream struct {
	// Pipeline is the pipeline's name, and Applier the id of the applier that owns the sink.
	Pipeline, Applier string
	// IntegerVersions is true when every version fits a signed 64-bit integer.
	IntegerVersions bool
	// JSON is true when payloads are JSON, perhaps behind a schema registry's five-byte prefix.
	JSON bool
	// Format is the pipeline's --format, and Row says where its events have the row that they change.
	Format string
	Row    codecs.Row
	// Decoder has the schemas of the events that are Decoded.
	Decoder *codecs.Decoder
	// Filled is what Limits.Filled was at the applier's last start.
	Filled []string
	// TypeInHeader is true when an event's type is not in its payload.
	TypeInHeader bool
	// Workers is the concurrency that the operator asked for, or zero to let the sink choose.
	Workers int
	// TenantWide is true when all of a tenant's events are in sequence, and not only each order's.
	TenantWide bool
	// Jobs is true for a worker's sink. Applier is then the share group, and an event has no tenant, order,
	// version or rank.
	Jobs bool
	// OffsetTies is true when no sequencer has seen events that can share a rank. A tie is then a source offset,
	// and a duplicate can come with a higher one.
	OffsetTies bool
	// Owner, if set, has a [Tracked] sink claim its destination in Open.
	Owner *Owner
	// QuotedKeys has HTTP send Idempotency-Key as a quoted string. A receiver would take that for another key
	// than the bare one, so it is set only for an applier or a group that has never sent those.
	QuotedKeys bool
	// JobTime, if set, is how long one HTTP request may take, in place of Config.Timeout.
	JobTime time.Duration
}

// Limits says how a sink wants to be called.
type Limits struct {
	// Batch is the most events in one Write.
	Batch int
	// Workers is the most Write calls at once.
	Workers int
	// Types asks for Event.Type, which can take another pass over the payload.
	Types bool
	// Filled names the columns of the user's own table that the sink writes.
	Filled []string
}

// Event is one released event of an order.
type Event struct {
	Tenant, Order string
	// Version is a whole number without leading zeros, or an RFC 3339 time in UTC.
	Version string
	// Rank, compared bytewise, and then Tie put an order's events in sequence. Rank is ASCII.
	Rank string
	Tie  int64
	// Key is the idempotency key: the same whenever this event comes again, and no other event's.
	Key string
	// Identified is true if the event has an id. Without one, two events of one version with the same bytes have one Key.
	Identified bool
	// Replayed is true if `orderly replay` delivers the event again, for it to take effect again. Key then ends in a
	// dot and the replay's id, and is the same whenever that replay repeats the event.
	Replayed bool
	// Origin is the source record, as TOPIC/PARTITION/OFFSET, and Time is that record's timestamp.
	Origin string
	Time   time.Time
	// Type is what --type-field selects, if Limits.Types asks for it.
	Type string
	// Payload is the source record's value. It is unchanged, unless Decoded says that it had a schema and is now plain JSON.
	Payload []byte
	Decoded bool
	// Encoded is the value that a Decoded payload was made from.
	Encoded []byte
	// Headers are the source record's, in order.
	Headers []Header

	// Duplicate is an answer: in a stream of jobs, a Write that succeeds may set it to say that the key
	// was already applied.
	Duplicate bool
}

// Header is a Kafka record header.
type Header struct {
	Key   string
	Value []byte
}
