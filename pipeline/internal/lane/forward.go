package lane

import (
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// Forward is pipeline.Forward.
type Forward struct {
	Output    int
	Match     func(*formats.Record) bool
	Placement kafka.Placement
}

// forward takes a whole batch to the next commit as one finished task, if its records' tasks would do no more than
// copy them to one partition. It returns the offset after the batch, or else zero.
func (a *admission) forward(c *chunk, end int64) (reached int64) {
	l := a.lane
	f := l.graph.Inputs[c.input].Forward
	if f == nil || !c.batch.Whole() || !l.mayForward(c) {
		return 0
	}
	records := c.unread.Left()
	var last formats.Record
	unread, ok := l.matchAll(&l.graph.Inputs[c.input], c.unread, &last)
	if !ok || last.Offset >= end {
		return 0
	}
	reached, born := last.Offset+1, birth(&last)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cancelled() {
		return 0
	}
	l.committable.Reach(c.input, reached)
	l.committable.Forward(f.Output, l.partitionIn(f.Output), c.batch)
	l.collected.records += int64(records)
	if l.set.config.Latency != nil {
		l.collected.born = append(l.collected.born, born)
	}
	c.unread = unread
	a.admitted += records
	return reached
}

// mayForward reports whether none of a chunk is admitted, and nothing could make one of its records wait.
func (l *Lane) mayForward(c *chunk) bool {
	first := c.batch.Cursor()
	return c.unread.Left() == first.Left() && l.load.tasks.Load() == 0 && l.waiting[formats.Blocked].keys.Load() == 0 &&
		!l.gated(c.input) && l.set.config.Trace == nil && l.set.config.Backlog.Takes(c.bytes)
}

// matchAll reads a batch to its end, and reports whether every record may be forwarded.
func (l *Lane) matchAll(in *Input, cursor kafka.Cursor, r *formats.Record) (end kafka.Cursor, ok bool) {
	defer func() { _ = recover() }() // the record's own task then shows what is wrong
	f := in.Forward
	out, partition := &l.graph.Outputs[f.Output], l.partitionIn(f.Output)
	placer := kafka.Placer{Placement: f.Placement}
	var headers []formats.Header
	var key []byte
	for cursor.Left() > 0 {
		_, err := cursor.Next(r, &headers)
		if err != nil || r.Key == nil || placer.Partition(r.Key, out.Partitions) != partition ||
			formats.Size(r.Key, r.Value, r.Headers) > out.Limit || !f.Match(r) || in.erased(l.set.config.Erased, r) {
			return cursor, false
		}
		key = in.orderingKey(key[:0], r)
		if len(key) > maxOrderingKey || reservedKey(key) {
			return cursor, false
		}
	}
	return cursor, cursor.Forwardable()
}
