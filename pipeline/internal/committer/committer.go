// Package committer takes what is behind the lanes' watermarks into one Kafka transaction at a time.
// It knows nothing of handlers.
//
// A commit has four steps, in this order: snapshot the lanes, write their records and rows, commit with their
// offsets, and acknowledge. Only the last lets a row reach the disk. After any error the committer and its writer
// must be dropped, since nobody knows whether the commit happened.
package committer

import (
	"context"
	"time"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/internal/stats"
)

// TableOutput is the index of the table's topic among the writer's.
const TableOutput = 0

// Writer is a transactional producer in one generation of a consumer group.
type Writer interface {
	// Write moves the records to the transaction, which it opens if need be, and empties the outboxes. It may
	// return before the brokers have them, and leave its error to the next call.
	Write(ctx context.Context, outboxes []*kafka.Outbox) error
	// Commit makes what was written and the offsets visible together. It refuses offsets of an old generation.
	// Records carry no generation, so a transaction with no offsets would not be fenced.
	Commit(ctx context.Context, offsets kafka.Offsets) error
	// Open reports whether records have been written since the last commit.
	Open() bool
	// Next returns, after a commit, the offset after the last record written to a partition, or zero.
	Next(output int, partition int32) int64
}

// Flow says how much the cluster takes. [kafka.Flow] describes the methods.
type Flow interface {
	Allowance() int64
	Throttle() time.Duration
	Ample() bool
}

// Lane is the committer's view of a lane, which guards a [Committable] with its lock.
type Lane interface {
	Partition() int32
	// Waiting returns the Committable's Size and Needed.
	Waiting() (size int64, needed bool)
	// TakeRecords calls the Committable's.
	TakeRecords(into *Snapshot)
	// Snapshot calls the Committable's TakeAll, if a commit is needed, and reports whether it was.
	Snapshot(into *Snapshot) bool
	// Acknowledge says that Kafka has committed the last snapshot.
	Acknowledge(*Snapshot)
	// Nudge says that there may be room for more work.
	Nudge()
}

// Config is what a committer works with.
type Config struct {
	Writer  Writer
	Flow    Flow
	Backlog *Backlog
	Lanes   []Lane
	// Inputs are the topics of a snapshot's offsets.
	Inputs   []string
	Counters *stats.Counters
	Now      func() time.Time
	// Width returns how many partitions the last commit wrote to. Only Run needs it.
	Width func() int
	// BeforeCommit, if set, runs between a transaction's last write and its commit.
	BeforeCommit func()
	// AfterCommit, if set, gets each lane's committed offsets, by input.
	AfterCommit func(partition int32, next []int64)
}

// Committer commits for one session. One goroutine uses it.
type Committer struct {
	config Config
	// parts has the lanes, first those that the last transaction had no room for.
	parts []*part
}

type part struct {
	lane     Lane
	snapshot Snapshot
}

// New returns a committer.
func New(config Config) *Committer {
	c := &Committer{config: config}
	for _, lane := range config.Lanes {
		c.parts = append(c.parts, &part{lane: lane})
	}
	return c
}

// WriteAhead sends the records that are behind the watermarks. Their rows and offsets follow in the next Commit.
func (c *Committer) WriteAhead() error {
	for _, p := range c.parts {
		p.lane.TakeRecords(&p.snapshot)
	}
	return c.write(c.parts)
}

// Commit runs one transaction, if any lane needs it.
func (c *Committer) Commit() error {
	began := c.config.Now()
	parts := c.snapshot()
	if len(parts) == 0 {
		return nil
	}
	offsets := c.prepare(parts)
	if err := c.write(parts); err != nil {
		return err
	}
	if c.config.BeforeCommit != nil {
		c.config.BeforeCommit()
	}
	if err := c.config.Writer.Commit(context.Background(), offsets); err != nil {
		return err
	}
	c.config.Counters.Add("commits")
	for _, p := range parts {
		if err := c.acknowledge(p, began); err != nil {
			return err
		}
	}
	return nil
}

// snapshot takes the lanes that fit in a transaction. The others go first in the next. Once records are written
// ahead, every lane must be taken, since its offsets belong with those records.
func (c *Committer) snapshot() (taken []*part) {
	var left []*part
	var size int64
	for _, p := range c.parts {
		if !c.config.Writer.Open() && size >= 2*c.config.Flow.Allowance() {
			left = append(left, p)
			continue
		}
		needed := p.lane.Snapshot(&p.snapshot)
		if needed {
			taken, size = append(taken, p), size+p.snapshot.size
		}
	}
	if len(left) > 0 {
		c.parts = append(left, c.parts[:len(c.parts)-len(left)]...)
		c.config.Backlog.wake()
	}
	return taken
}

// prepare adds the changed rows to the snapshots' records, and returns the offsets to commit.
func (c *Committer) prepare(parts []*part) kafka.Offsets {
	var row kafka.Packed
	offsets := kafka.Offsets{}
	for _, p := range parts {
		partition := p.lane.Partition()
		for i := range p.snapshot.changes {
			if change := &p.snapshot.changes[i]; change.Needed {
				row.Reset()
				row.Add(TableOutput, partition, []byte(change.Key), change.Value, nil)
				p.snapshot.out.Append(&row)
			}
		}
		// Unchanged offsets go too: a timer writes without consuming, and only offsets are fenced.
		for input, next := range p.snapshot.Next {
			if next >= 0 {
				offsets.Set(c.config.Inputs[input], partition, next)
			}
		}
	}
	return offsets
}

func (c *Committer) write(parts []*part) error {
	var outboxes []*kafka.Outbox
	for _, p := range parts {
		p.snapshot.out.Weight = p.snapshot.size
		outboxes = append(outboxes, &p.snapshot.out)
	}
	c.nudgeLanes() // they fill the next transaction while this one is written
	// A stop does not interrupt a write or a commit, which have their own time limit.
	if err := c.config.Writer.Write(context.Background(), outboxes); err != nil {
		return err
	}
	allowance := c.config.Flow.Allowance()
	before := c.config.Backlog.allowance.Swap(allowance)
	if allowance > before {
		c.nudgeLanes()
	}
	return nil
}

func (c *Committer) nudgeLanes() {
	for _, p := range c.parts {
		p.lane.Nudge()
	}
}

// acknowledge lets the disk, and then the lane, see what Kafka has committed.
func (c *Committer) acknowledge(p *part, began time.Time) error {
	err := c.store(p, began)
	if c.config.AfterCommit != nil {
		c.config.AfterCommit(p.lane.Partition(), p.snapshot.Next)
	}
	p.lane.Acknowledge(&p.snapshot)
	return err
}

// store hands a snapshot's rows to the table, which saves them in the background.
func (c *Committer) store(p *part, began time.Time) error {
	s := &p.snapshot
	if len(s.changes) == 0 {
		return nil
	}
	err := s.table.Committed(s.changes, c.config.Writer.Next(TableOutput, p.lane.Partition()), began)
	clear(s.changes)
	s.changes = s.changes[:0]
	return err
}
