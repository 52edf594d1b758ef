package lane

import (
	"math"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/kafka"
)

// inboxBytes is about how much is fetched ahead of all the windows.
const inboxBytes = 2 << 20

// inbox is a lane's fetched records that are not admitted yet.
type inbox struct {
	chunks []chunk
	bytes  int
	// paused is true while the lane's inputs are not fetched, and behind while more input is known to wait.
	paused, behind bool
	// By input, stable is the end that the last fetch saw, and ends one that was looked up later.
	stable, ends []int64
	limit        *Limit
}

// chunk is what is left of a batch of one input.
type chunk struct {
	input  int
	batch  *kafka.Batch
	unread kafka.Cursor
	bytes  int
}

// Limit keeps a lane from admitting the records of an input from an offset on.
type Limit struct {
	Input int
	End   int64
}

func (b *inbox) waiting() bool { return len(b.chunks) > 0 }

// Receive adds fetched records of an input, which could be read up to offset stable.
func (l *Lane) Receive(input int, records []*kgo.Record, stable int64) {
	l.ReceiveBatch(input, kafka.NewBatch(records, stable))
}

// ReceiveBatch adds a fetched batch of an input. The lane releases it.
func (l *Lane) ReceiveBatch(input int, batch *kafka.Batch) {
	c := chunk{input: input, batch: batch, unread: batch.Cursor(), bytes: batch.Size()}
	l.mu.Lock()
	b := &l.inbox
	b.chunks, b.bytes, b.stable[input] = append(b.chunks, c), b.bytes+c.bytes, batch.Stable
	if !b.paused {
		l.set.inboxed.Add(int64(c.bytes))
	}
	l.setBehind(true)
	l.mu.Unlock()
	l.Nudge()
}

// SetLimit replaces the lane's limit. Nil is none.
func (l *Lane) SetLimit(limit *Limit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inbox.limit != nil {
		l.Nudge()
	}
	l.inbox.limit = limit
}

// peekInbox returns the first chunk, and the offset from which its records may not be admitted.
func (l *Lane) peekInbox() (c chunk, end int64, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.inbox.waiting() {
		return c, 0, false
	}
	c, end = l.inbox.chunks[0], math.MaxInt64
	if limit := l.inbox.limit; limit != nil && limit.Input == c.input {
		end = limit.End
	}
	return c, end, true
}

// consume drops the records of the first chunk that are before unread. They end before offset reached.
func (l *Lane) consume(unread kafka.Cursor, reached int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := &l.inbox
	c := &b.chunks[0]
	freed := c.bytes * (c.unread.Left() - unread.Left()) / c.unread.Left()
	more := reached < b.stable[c.input]
	c.unread, c.bytes, b.bytes = unread, c.bytes-freed, b.bytes-freed
	if unread.Left() == 0 {
		*c, b.chunks = chunk{}, b.chunks[1:]
	}
	l.setBehind(more || b.waiting())
	switch {
	case !b.paused:
		l.set.inboxed.Add(-int64(freed))
		signal(l.set.consumed)
	case b.bytes <= l.set.pauseAbove():
		b.paused = false
		l.set.inboxed.Add(int64(b.bytes))
		l.set.config.SetPaused(l.partition, false)
	}
}

func (l *Lane) setBehind(behind bool) {
	switch {
	case behind && !l.inbox.behind:
		l.set.config.Backlog.FellBehind()
	case !behind && l.inbox.behind:
		l.set.config.Backlog.CaughtUp()
	}
	l.inbox.behind = behind
}

// InboxesFull reports whether the fetcher should wait for Consumed.
func (s *Set) InboxesFull() bool { return s.inboxed.Load() >= inboxBytes }

// Consumed has a value when an inbox has shrunk.
func (s *Set) Consumed() <-chan struct{} { return s.consumed }

func (s *Set) pauseAbove() int { return inboxBytes / len(s.lanes) / 2 }

// PauseFull stops the fetching for lanes whose inboxes are large, until those have shrunk.
func (s *Set) PauseFull() {
	for _, l := range s.lanes {
		l.mu.Lock()
		if !l.inbox.paused && l.inbox.bytes > s.pauseAbove() {
			l.inbox.paused = true
			s.inboxed.Add(-int64(l.inbox.bytes))
			s.config.SetPaused(l.partition, true)
		}
		l.mu.Unlock()
	}
}
