package committer

import (
	"slices"
	"sync/atomic"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/state/store"
)

const (
	// writeBytes of records are sent ahead of their commit, while they are still in the processor's cache.
	// commitBytes of rows and tasks end a transaction under a backlog. Lanes stop at twice as much of either.
	// The flow's allowance lowers both on a cluster that takes less.
	writeBytes, commitBytes = 2 << 20, 16 << 20
	// taskBytes is what each task counts for, which bounds how many deliveries a crash repeats.
	taskBytes = 64
	// maxStep is the most bytes that a lane counts by itself before it adds them to a shared sum.
	maxStep = 8 << 10
)

// Backlog measures what all lanes have ready for the committer. It wakes the committer, and holds the lanes back.
// It is safe for concurrent use.
type Backlog struct {
	// allowance is the flow's, as of the last write. Lanes read this copy for every record.
	allowance                       atomic.Int64
	unsent, unsentRows, uncommitted atomic.Int64
	lanesBehind                     atomic.Int64
	woken                           chan struct{}
}

// NewBacklog returns an empty backlog, with the flow's present allowance.
func NewBacklog(allowance int64) *Backlog {
	b := &Backlog{woken: make(chan struct{}, 1)}
	b.allowance.Store(allowance)
	return b
}

// Woken has a value when the committer may have work.
func (b *Backlog) Woken() <-chan struct{} { return b.woken }

func (b *Backlog) wake() {
	select {
	case b.woken <- struct{}{}:
	default:
	}
}

// Full reports whether the lanes must wait for the committer.
func (b *Backlog) Full() bool {
	unsent := b.unsent.Load()
	return unsent >= 2*writeBytes || b.uncommitted.Load() >= 2*commitBytes || unsent+b.unsentRows.Load() >= b.allowance.Load()
}

// writeDue reports whether enough records wait for a write.
func (b *Backlog) writeDue() bool { return b.unsent.Load() >= min(writeBytes, b.allowance.Load()/2) }

// commitDue reports whether enough rows and tasks wait for a commit.
func (b *Backlog) commitDue() bool {
	return b.uncommitted.Load() >= commitBytes || b.unsentRows.Load() >= b.allowance.Load()/2
}

// FellBehind notes that a lane has more input waiting. The committer then keeps transactions open for longer.
func (b *Backlog) FellBehind() { b.lanesBehind.Add(1) }

// CaughtUp undoes FellBehind.
func (b *Backlog) CaughtUp() {
	if b.lanesBehind.Add(-1) == 0 {
		b.wake()
	}
}

// Behind reports whether any lane has input waiting.
func (b *Backlog) Behind() bool { return b.lanesBehind.Load() > 0 }

// Committable is what is behind one lane's watermark, and waits for the next commit. The lane does the locking.
type Committable struct {
	backlog *Backlog
	table   *store.Table
	out     kafka.Outbox
	next    []int64
	// needed is true if there is anything to commit, if only an offset.
	needed                        bool
	outBytes, rowBytes, taskBytes share
}

// NewCommittable starts from the committed offsets of a lane's inputs. They are negative for the inputs that do not
// have the lane's partition. The table may be nil.
func NewCommittable(backlog *Backlog, table *store.Table, committed []int64) Committable {
	return Committable{backlog: backlog, table: table, next: slices.Clone(committed)}
}

// Add takes in a task that the watermark has passed: its records, and the size of the rows it has made ready.
func (c *Committable) Add(out *kafka.Packed, rowBytes int) {
	c.out.Append(out)
	c.grow(out.Size(), rowBytes)
}

// Forward takes in a fetched batch whose records all go, unchanged, to one partition of an output.
func (c *Committable) Forward(output int, partition int32, batch *kafka.Batch) {
	c.out.Forward(output, partition, batch)
	c.grow(batch.Size(), 0)
}

// Takes reports whether so many bytes are a small part of what one transaction can take.
func (b *Backlog) Takes(bytes int) bool { return int64(bytes) <= b.allowance.Load()/2 }

func (c *Committable) grow(outBytes, rowBytes int) {
	b := c.backlog
	step := min(maxStep, b.allowance.Load()>>7)
	sentOut := c.outBytes.add(outBytes, step, &b.unsent)
	sentRows := c.rowBytes.add(rowBytes, step, &b.unsentRows)
	sentTasks := c.taskBytes.add(taskBytes+rowBytes, maxStep, &b.uncommitted)
	if !c.needed || (sentOut || sentRows || sentTasks) && (b.writeDue() || b.commitDue()) {
		b.wake()
	}
	c.needed = true
}

// Reach moves an input's offset. It goes with a call of Add or Forward.
func (c *Committable) Reach(input int, next int64) { c.next[input] = next }

// Request asks for a commit although no task has finished.
func (c *Committable) Request() {
	c.needed = true
	c.backlog.wake()
}

// Needed reports whether there is anything to commit.
func (c *Committable) Needed() bool { return c.needed }

// Size returns about how many bytes the commit will write.
func (c *Committable) Size() int64 { return c.outBytes.total() + c.rowBytes.total() }

// Full reports whether it holds as much as one transaction can take.
func (c *Committable) Full() bool { return c.Size() >= c.backlog.allowance.Load() }

// Snapshot is one lane's part of one commit.
type Snapshot struct {
	// Next has the offsets to commit, by input.
	Next []int64

	table   *store.Table
	out     kafka.Outbox
	changes []store.Change
	size    int64
}

// TakeRecords moves the records to a snapshot, and leaves the rows and offsets for TakeAll.
func (c *Committable) TakeRecords(into *Snapshot) {
	into.out, into.size = c.out, c.outBytes.total()
	c.out = kafka.Outbox{}
	c.outBytes.take(&c.backlog.unsent)
}

// TakeAll moves everything to a snapshot. Records, rows and offsets are taken in one step, so they all describe the
// same prefix of the input.
func (c *Committable) TakeAll(into *Snapshot) {
	c.TakeRecords(into)
	into.Next, into.table = slices.Clone(c.next), c.table
	into.size += c.rowBytes.total()
	if c.table != nil {
		into.changes = c.table.Take(into.changes[:0])
	}
	c.rowBytes.take(&c.backlog.unsentRows)
	c.taskBytes.take(&c.backlog.uncommitted)
	c.needed = false
}

// share is a lane's part of a sum. It is passed on in steps, so that lanes seldom write to the same cache line.
type share struct{ passed, kept int64 }

// add reports whether it has changed the sum.
func (s *share) add(n int, step int64, sum *atomic.Int64) bool {
	s.kept += int64(n)
	if s.kept < step {
		return false
	}
	sum.Add(s.kept)
	s.passed, s.kept = s.passed+s.kept, 0
	return true
}

func (s *share) total() int64 { return s.passed + s.kept }

// take empties the share, and takes it out of the sum.
func (s *share) take(sum *atomic.Int64) {
	sum.Add(-s.passed)
	*s = share{}
}
