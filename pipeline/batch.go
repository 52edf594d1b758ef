package pipeline

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/outage"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
)

// batchBytes bounds what one Deliver gets, apart from a single large record.
const batchBytes = 4 << 20

// batch is the turns that share one call of Deliver. It takes a key's waiting turns together, so that a busy
// key does not cost a round trip per record.
type batch struct {
	turns   []*Context
	records []formats.Record
	limit   int
	bytes   int
}

func (b *batch) run(p *pool, first *Context) {
	s := p.session
	*b = batch{turns: b.turns[:0], records: b.records[:0], limit: max(s.main.Batch, 1)}
	if s.rejections.isPaused() {
		b.limit = 1
	}
	for c := first; c != nil; {
		b.addKey(c)
		if c = nil; !b.full() {
			p.mu.Lock()
			c = p.take(len(b.turns))
			p.mu.Unlock()
		}
	}
	var err error
	if len(b.records) > 0 {
		err = b.deliver(s)
	}
	switch {
	case err == nil:
		for _, c := range b.turns {
			c.finishTrace(nil)
			c.lane.finish(c)
		}
	case len(b.turns) == 1 || fault.IsFatal(err):
		b.turns[0].lane.conclude(b.turns[0], err)
	default:
		b.split(p, err)
	}
	clear(b.turns)
	clear(b.records)
	if err != nil && s.rejections.isPaused() {
		_ = wait.Sleep(s.admitting, outage.ProbeEvery) // a stop only ends the rest early
	}
}

// deliver makes the call. The rejection of a single turn comes back with its verdict.
func (b *batch) deliver(s *session) error {
	ctx := s.handlers
	if len(b.turns) == 1 {
		ctx = b.turns[0].Context()
	}
	began := time.Now()
	attempt := s.rejections.begin(began)
	err := b.turns[0].guard(func(*Context) error { return s.main.Deliver(ctx, b.records) })
	took := time.Since(began)
	s.delivering.Add(int64(took))
	s.usage.spend(b.turns[rand.N(len(b.turns))].scope, took) // on average, each gets its share
	switch {
	case err == nil:
		s.succeeded(b.turns[len(b.turns)-1])
		s.accepted(b.turns, attempt)
	case len(b.turns) == 1 && fault.IsRejected(err):
		return s.judge(b.turns[0], attempt, err)
	}
	return err
}

func (b *batch) full() bool { return len(b.turns) >= b.limit || b.bytes >= batchBytes }

// addKey plays a turn, and then those behind it with the same key.
func (b *batch) addKey(c *Context) {
	l := c.lane
	for before := (*Context)(nil); c != nil && !b.full() && (c.batchLimit == 0 || c.batchLimit > len(b.turns)); {
		if before != nil && !l.mayStart(c) {
			return
		}
		c.before = before
		err := c.start()
		switch {
		case before == nil && (err != nil || len(c.deliveries) == 0):
			c.handled = false // only a delivery shows that the sink works
			l.conclude(c, err)
			return
		case err != nil || len(c.deliveries) == 0:
			c.finishTrace(err)
			c.undo() // it runs again when those before it have finished
			c.before = nil
			return
		}
		c.seal()
		b.turns, b.records = append(b.turns, c), append(b.records, c.deliveries...)
		b.limit = min(b.limit, cmp.Or(c.batchLimit, b.limit))
		for i := range c.deliveries {
			b.bytes += len(c.deliveries[i].Value)
		}
		l.mu.Lock()
		c.batched = before != nil
		before, c = c, c.follower
		l.mu.Unlock()
	}
}

// split sends the turns of a failed batch back, to run in batches of half the size.
func (b *batch) split(p *pool, err error) {
	s := p.session
	if _, permanent := fault.Reason(err); !permanent {
		s.failures.Add(1)
		s.tally("retries", 1)
		s.complain("a batch failed and will be tried again", b.turns[0], err)
	}
	heads := b.turns[:0]
	for _, c := range b.turns {
		c.finishTrace(err)
		c.undo()
		c.lane.mu.Lock()
		if !c.batched {
			heads = append(heads, c)
		}
		c.batched, c.before, c.batchLimit, c.lastErr = false, nil, (len(b.turns)+1)/2, err
		c.lane.mu.Unlock()
	}
	if wait.Sleep(s.admitting, fault.Wait(err)) == nil {
		for _, c := range heads {
			p.add(c, c.sequence)
		}
		p.start()
	}
}
