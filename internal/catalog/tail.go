package catalog

import (
	"context"
	"maps"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// QuarantineTail follows a pipeline's quarantine, and reports each change once. Only Note may be nil.
type QuarantineTail struct {
	// Restart says that nothing reported so far counts, because the pipeline or a stage was reset, or entries were deleted.
	Restart func() error
	// Entry reports a new entry. Its repair can have come first, from another partition.
	Entry func(q *formats.Quarantined, repair formats.Action) error
	// Repair reports that an entry is closed.
	Repair func(id string, repair formats.Action) error
	// Note reports something else that a stage did, such as skipping a gap.
	Note func(q *formats.Quarantined) error

	topicID    [16]byte
	resets     map[string]map[int32]int64
	starts     map[int32]int64
	tail       *kafka.Tail // nil until something is read
	reader     formats.QuarantineReader
	ledger     Ledger
	unreadable error
}

// Open counts the open entries that have been read.
func (t *QuarantineTail) Open() int { return t.ledger.Open() }

// Repaired returns the repair of an entry that has been read.
func (t *QuarantineTail) Repaired(id string) Repaired { return t.ledger.Repaired(id) }

// Unreadable is about a record that was passed over, so that it hides none behind it.
func (t *QuarantineTail) Unreadable() error { return t.unreadable }

// ReadOn reads what has been written since the last call.
func (t *QuarantineTail) ReadOn(ctx context.Context, c *Catalog) error {
	name := QuarantineTopic(c.Name)
	found, err := c.Cluster.Find(ctx, name)
	if err != nil {
		return err
	}
	resets, err := c.resets(ctx)
	if err != nil {
		return err
	}
	topic := found[name]
	var starts kafka.Offsets
	if topic != nil {
		if starts, err = c.Cluster.Starts(ctx, name); err != nil {
			return err
		}
	}
	pruned := !maps.Equal(starts[name], t.starts)
	if t.tail != nil && (topic == nil || pruned || !kafka.SameID(topic.ID, t.topicID) || !maps.EqualFunc(resets, t.resets, maps.Equal)) {
		if err := t.Forget(); err != nil {
			return err
		}
	}
	if topic == nil {
		return nil
	}
	if t.tail == nil {
		t.topicID, t.resets, t.starts, t.tail = topic.ID, resets, starts[name], &kafka.Tail{Topic: name}
	}
	return t.tail.ReadOn(ctx, c.Cluster, t.read)
}

// Forget has the next ReadOn begin at the oldest record.
func (t *QuarantineTail) Forget() error {
	if err := t.Restart(); err != nil {
		return err
	}
	*t = QuarantineTail{Restart: t.Restart, Entry: t.Entry, Repair: t.Repair, Note: t.Note}
	return nil
}

func (t *QuarantineTail) read(r *formats.Record) error {
	q, err := t.reader.Read(r)
	switch {
	case err != nil:
		t.unreadable = err
	case q == nil || r.Offset < t.resets[q.Stage][r.Partition] || !t.ledger.Add(q):
	case q.Repair == "":
		return t.Entry(q, t.ledger.Repaired(q.ID).Action)
	case closes(q):
		return t.Repair(q.ID, q.Repair)
	case t.Note != nil:
		return t.Note(q)
	}
	return nil
}
