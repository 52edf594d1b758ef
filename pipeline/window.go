package pipeline

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// window is a lane's admitted turns that are not behind the watermark, oldest first.
//
//  1. A key's turns run one at a time, in window order, so a turn sees only effects of earlier turns.
//  2. A turn's effects leave the window only after those of all earlier turns.
//  3. Nothing finishes once the handlers are cancelled.
//
// So every commit holds what a serial run of some prefix of the input would have made.
type window struct {
	first, last *Context
	// busy has the last turn of each key that has an unfinished one.
	busy map[string]*Context
}

// task is a turn's place in the window.
type task struct {
	kind     kind
	stream   *Stream
	visit    *visit
	keyErr   error
	since    time.Time
	replayed bool
	// carried are writes to a gate's queue that were made when the turn was admitted. They outlast a retry.
	carried []write
	// input and next are the offset that finishing the turn reaches, if it came from Kafka.
	input   int
	next    int64
	fetched *kgo.Record
	// rearms is true for the last turn that a timer made.
	rearms bool
	// retries is true for a turn that a timer made for a record that has failed before.
	retries bool
	// gateShut is true if records were deferred when the turn was admitted. They come after it.
	gateShut bool

	later, follower *Context // the next in the window, and the next with the same key
	before          *Context // the unfinished turn of the same key that is in the same batch
	sequence        int64
	admitted        time.Time
	size            int64

	enrolled, finished bool
	batched            bool // a worker has it, behind an earlier turn of its key
	handled            bool // the user's handler has run
	kept               bool // the user may still have the Context

	// tested gets the outcome of a deferred turn of a Tester, which has no window.
	tested   chan<- error
	traced   context.Context
	endTrace func(error)

	attempts int
	// ticket numbers the present attempt, and firstTicket the first, among all of the session.
	ticket, firstTicket int64
	batchLimit          int
	lastErr             error
}

// turnOverhead is about what a Context and a fetched record take beside their bytes.
const turnOverhead = 500

// enroll adds a turn to the window, and reports whether it may run now.
func (l *lane) enroll(c *Context) bool {
	c.enrolled, c.sequence, c.admitted = true, l.sequence.Add(1), time.Now()
	if l.last == nil {
		l.first = c
	} else {
		l.last.later = c
	}
	l.last = c
	l.resize(c, 1, int64(turnOverhead+formats.Size(c.record.Key, c.record.Value, c.record.Headers)))
	if c.kind == idleTurn {
		c.finished = l.handlers.Err() == nil // or else a deferred record was not stored
		l.advance()
		return false
	}
	ahead := l.busy[string(c.scope)]
	l.busy[string(c.scope)] = c
	if ahead != nil {
		ahead.follower = c
	}
	return ahead == nil
}

// enrollLate adds a turn that began in an empty window and will not end at once.
func (l *lane) enrollLate(c *Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !c.enrolled {
		l.enroll(c)
	}
}

func (l *lane) resize(c *Context, turns, bytes int64) {
	c.size += bytes
	l.windowed.Add(turns)
	l.allWindowed.Add(turns)
	l.windowBytes.Add(bytes)
	l.allWindowBytes.Add(bytes)
}

// finish shows a turn's writes to its key's later turns, and moves the watermark as far as it can go.
func (l *lane) finish(c *Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.handlers.Err() != nil {
		return
	}
	size := c.out.Size() + l.publish(c)
	if !c.enrolled {
		l.reap(c)
		return
	}
	c.finished = true
	l.resize(c, 0, int64(size))
	if c.follower == nil {
		delete(l.busy, string(c.scope))
	} else if !c.follower.batched {
		l.pool.push(c.follower, c.follower.sequence)
	}
	l.advance()
}

// publish shows a turn's writes to later turns, and returns their size.
func (l *lane) publish(c *Context) (size int) {
	for i := range c.writes {
		w := &c.writes[i]
		w.row = l.table.Put(w.key, w.value)
		size += len(w.key) + len(w.value)
	}
	l.trackQueues(c)
	return size
}

// advance moves the watermark over finished turns, but no further than one transaction can take.
func (l *lane) advance() {
	for c := l.first; c != nil && c.finished && l.ready.size() < l.flow.Allowance(); c = l.first {
		if l.first = c.later; l.first == nil {
			l.last = nil
		}
		l.resize(c, -1, -c.size)
		l.reap(c)
		if len(l.inbox) > 0 || len(l.visits) > 0 || len(l.timers.due) > 0 {
			l.nudge()
		}
	}
}

// harvest is what is behind a lane's watermark and waits for the next commit.
type harvest struct {
	out                           kafka.Outbox
	next                          []int64 // by input; negative where the lane has no partition
	counts                        map[string]int64
	records                       int64 // of the inputs
	outBytes, rowBytes, turnBytes share
	visits                        []*visit
	// born has the source timestamps of sampled records, about one in stride.
	born         []time.Time
	skip, stride int64
	some         bool
}

// size returns about how many bytes the commit will write.
func (h *harvest) size() int64 { return h.outBytes.total() + h.rowBytes.total() }

// reap moves a turn's effects behind the watermark.
func (l *lane) reap(c *Context) {
	h := &l.ready
	h.out.Append(&c.out)
	rowBytes := l.readyRows(c.carried) + l.readyRows(c.writes)
	for _, name := range c.counts {
		if h.counts == nil {
			h.counts = map[string]int64{}
		}
		h.counts[name]++
	}
	if c.next > 0 {
		if h.next[c.input] = c.next; c.record.Topic != "" {
			h.records++
		}
	} else if c.visit != nil {
		h.visits = append(h.visits, c.visit)
	}
	l.sampleLatency(c)
	step := min(8<<10, l.flow.Allowance()>>7)
	passed := h.outBytes.add(c.out.Size(), step, &l.unsent)
	passed = h.rowBytes.add(rowBytes, step, &l.unsentRows) || passed
	// Each turn counts for something, which bounds how much a crash makes a sink repeat.
	passed = h.turnBytes.add(64+rowBytes, 8<<10, &l.uncommitted) || passed
	if !h.some || passed && (l.writeDue() || l.commitDue()) {
		signal(l.harvestable)
	}
	h.some = true
	recycle(c)
}

func (l *lane) readyRows(writes []write) (grown int) {
	for i := range writes {
		grown += l.table.Ready(writes[i].row, writes[i].value)
	}
	return grown
}

// share is a lane's part of a sum. It is passed on in steps, to keep the lanes off one cache line.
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

// take empties the share, and returns what the sum has of it.
func (s *share) take() int64 {
	passed := s.passed
	*s = share{}
	return passed
}

// trackQueues keeps the gauges and timers in step with the queue heads that a turn has read or written.
func (l *lane) trackQueues(c *Context) {
	for _, q := range &c.queues {
		if q != nil {
			// In this order the count never shows zero to another key that is blocked.
			l.countQueue(q.line, &q.head, 1)
			l.countQueue(q.line, &q.was, -1)
			l.arm(q.line, q.key, &q.head, c.rearms && c.kind == timerKinds[q.line])
		}
	}
}

func (l *lane) countQueue(line formats.QueueKind, head *formats.Queue, sign int64) {
	if head.Waiting() {
		l.waiting[line].keys.Add(sign)
		l.waiting[line].entries.Add(sign * int64(head.Len))
	}
}
