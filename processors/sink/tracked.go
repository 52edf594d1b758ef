package sink

import (
	"context"
	"errors"
)

// Tracked is a sink that records who fills it and how far, as the shipped SQL sinks do. Its methods may be called
// after an Open with [Stream.Owner] set.
//
// The owner divides its input into parts, such as partitions, and has a [Position] for each. A transaction raises
// the positions together with its rows, so a database that has lost rows has also lost count.
type Tracked interface {
	Sink
	// Claim returns what the destination records of this owner.
	Claim() Claim
	// Sharers returns the other owners that have written the same source's events to the same rows.
	Sharers() []Sharer
	// Positions returns the position of each part that has one. It returns [ErrVanished] if the claim or the
	// table is gone, which may be for a moment only, as in a restore.
	Positions(ctx context.Context) (map[string]Position, error)
	// WriteAt is Write that also counts one write for each given part, and raises the part's Safe. It returns the
	// new counts. If a part has fewer Writes than given, it writes nothing and returns [ErrBehind].
	WriteAt(ctx context.Context, batch []Event, at map[string]Position) (writes map[string]int64, err error)
	// Refill is Write for events that the destination has lost. It counts no write, and raises the part's position
	// to at least to. If the part's Safe is below from, it writes nothing and returns [ErrBehind].
	Refill(ctx context.Context, batch []Event, part string, from int64, to Position) error
}

// Sharer is another owner of a destination.
type Sharer struct {
	Pipeline, Applier string
	// Sink writes under that owner's claim. It is open, and is closed with the sink that it came from.
	Sink Tracked
}

// Position is how far one part of an owner's input has been written.
type Position struct {
	// Writes counts the transactions.
	Writes int64
	// Safe is an offset, in a log of the owner's choice, below which the destination has everything.
	Safe int64
}

// ErrBehind reports a destination that has lost a transaction which it had committed.
var ErrBehind = errors.New("the database has lost rows that it had committed, as after a restore or a failover")

// ErrVanished reports a database without the table or the record that an owner has written to it.
var ErrVanished = errors.New("the destination is gone")

// Owner describes the applier or worker group that wants to fill a destination.
type Owner struct {
	// Generation changes when the owner is reset.
	Generation string
	// ClaimID is the [Claim] that the destination must have. It is empty until the owner has begun to deliver.
	ClaimID string
	// Unclaimed is true for an owner that delivered under stored format 1, which recorded nothing in the destination.
	// The rows that are there are its own.
	Unclaimed bool

	// Source is the topic that has the events.
	Source string
	// TakenFrom names the consumer group whose work the owner continues, if any. Pipelines that continue one
	// group's work on one source share a destination.
	TakenFrom string
	// Rules says how versions compare. Owners with different rules cannot share a destination.
	Rules string
	// Selectors says how an event's identity is read. Owners of one source need the same to share a destination.
	Selectors string
	// TieScale ranks the clocks that ties come from, lowest values first. A table of the latest state would ignore
	// a newcomer with a lower one.
	TieScale int
	// KeyScope is the scope of the owner's idempotency keys, unless it shares the destination and takes that one's.
	KeyScope string
}

// Claim is a destination's record of one owner.
type Claim struct {
	ID string
	// KeyScope is the scope in which the owner makes its idempotency keys.
	KeyScope string
	// Table, Pipeline and Applier say where the owner's rows are. In mode Statement, owners that share a destination
	// have the same three, and so each event has one deduplication row.
	Table, Pipeline, Applier string
}
