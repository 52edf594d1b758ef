package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/outage"
	"github.com/orderly/orderly/pipeline/fault"
)

// Reason codes that the runtime gives to quarantined records and to keys that wait.
const (
	ReasonPanic       = "handler_panic"
	ReasonTooLarge    = "too_large"
	ReasonUndecodable = "undecodable"
	ReasonUnencodable = "unencodable"
	ReasonBadKey      = "ordering_key_invalid"
	ReasonRetrying    = "retrying"
	ReasonResuming    = "resuming"
	ReasonDeferred    = "deferred"
	reasonReplaying   = "replaying"
)

const (
	// quickAttempts is how often a record fails in memory before it may wait in the table instead.
	quickAttempts = 5
	firstBackoff  = 20 * time.Millisecond
	maxBackoff    = 10 * time.Second
	maxMessage    = 1000
)

// backoff returns how long to wait after a failure, with jitter.
func backoff(attempts int, err error) time.Duration {
	limit := min(firstBackoff<<min(attempts, 16), maxBackoff)
	return max(limit/2+rand.N(limit/2), fault.Wait(err))
}

// conclude finishes a turn whose handler has ended, or decides what becomes of its failure.
func (l *lane) conclude(c *Context, err error) {
	c.finishTrace(err)
	if err == nil {
		if c.handled {
			l.succeeded(c)
		}
		c.seal()
		l.finish(c)
		return
	}
	if l.handlers.Err() != nil {
		return // the failure may be the cancellation's own
	}
	if !fault.IsFatal(err) && !errors.Is(err, formats.ErrFormat) {
		failure := err
		c.undo()
		if err = c.guard(func(c *Context) error { return c.setAside(failure) }); err == nil {
			c.seal()
			l.finish(c)
			return
		} else if errors.Is(err, errRetry) {
			c.undo()
			l.retry(c, failure)
			return
		}
	}
	l.fail(fault.Fatal(fmt.Errorf("record %v, key %q: %w", c.record.Position, c.key, err)))
}

var errRetry = errors.New("try again in memory")

// setAside moves a failed record out of the window's way, or returns errRetry.
func (c *Context) setAside(err error) error {
	reason, permanent := fault.Reason(err)
	hasRecord := c.kind == resumeTurn || c.kind == inputTurn && c.input != c.lane.repairs()
	switch {
	case hasVerdict(err, outage.Retry):
		c.lane.tally("retries", 1)
		c.attempts = min(c.attempts+1, quickAttempts) // a verdict should not wait for a long backoff
		if !hasRecord || c.stream.Stateless || !c.lane.crowded() {
			return errRetry
		}
		c.retryFromTable(err)
		return nil
	case permanent && c.lane.config.Bare:
		c.attempts = max(c.attempts+1, 16)
		c.lane.log.Error("a bad record blocks its partition, since there is no quarantine", "record", c.record.Position, "reason", reason, "error", err)
		return errRetry
	case permanent && !hasRecord:
		return err
	case permanent:
		id := c.park(reason, err.Error())
		if hasVerdict(err, outage.Presumed) && !c.stream.Stateless && c.lane.config.OutageLimit == 0 {
			c.presume(id)
		}
		return nil
	}
	c.lane.tally("retries", 1)
	alone := c.lane.failsAlone(c)
	c.attempts++
	if c.kind != resumeTurn && (!hasRecord || c.stream.Stateless || c.attempts < quickAttempts || !alone) {
		return errRetry
	}
	c.retryFromTable(err)
	return nil
}

// retryFromTable has the record wait for its next attempt in its key's queue.
func (c *Context) retryFromTable(err error) {
	q := c.queue(formats.Blocked)
	if c.kind == inputTurn {
		q.push(&c.record, false)
	}
	q.head.Attempts += c.attempts
	q.head.Reason, q.head.Message = ReasonRetrying, fmt.Sprintf("%.*s", maxMessage, err)
	q.WakeAt(c.Now().Add(backoff(q.head.Attempts, err)))
}

// park quarantines the record, and blocks its key until that entry is repaired. It returns the entry's id.
func (c *Context) park(reason, message string) string {
	if c.kind == resumeTurn {
		q := c.queue(formats.Blocked)
		q.Take(q.head.Low)
	}
	id := c.Quarantine(reason, message)
	if c.stream.Stateless || string(c.key) == looseKey {
		return id
	}
	q := c.queue(formats.Blocked)
	q.wait(reason)
	q.head.ParkedBy, q.head.Message, q.head.Attempts = id, fmt.Sprintf("%.*s", maxMessage, message), 0
	c.Count("parked")
	c.lane.complain("a key is parked", c, fmt.Errorf("%s: %s", reason, q.head.Message))
	return id
}

// failsAlone tells a key that fails from a sink that is down: a turn that started after its first attempt has
// succeeded, or it has filled the window and no other has had the chance.
func (l *lane) failsAlone(c *Context) bool {
	if l.failures.Add(1); c.firstTicket == 0 {
		c.firstTicket = l.tickets.Add(1)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastGood.Load() >= c.firstTicket || len(l.busy) == 1 && len(l.inbox) > 0
}

// takeTicket numbers an attempt. Turns that run in an empty window share a number, which keeps the lanes off
// one cache line.
func (c *Context) takeTicket() {
	if !c.enrolled {
		c.ticket = c.lane.tickets.Load()
		return
	}
	c.ticket = c.lane.tickets.Add(1)
	c.firstTicket = cmp.Or(c.firstTicket, c.ticket)
}

// succeeded notes that a handler works.
func (s *session) succeeded(c *Context) {
	if s.failures.Load() > 0 {
		s.failures.Store(0)
	}
	raise(&s.lastGood, c.ticket)
}

func raise(n *atomic.Int64, to int64) {
	for seen := n.Load(); seen < to && !n.CompareAndSwap(seen, to); {
		seen = n.Load()
	}
}

// retry runs a turn again later. Its key stays busy, and the watermark waits.
func (l *lane) retry(c *Context, err error) {
	l.enrollLate(c)
	l.mu.Lock()
	c.lastErr = err
	l.mu.Unlock()
	l.complain("a record failed and will be tried again", c, err)
	time.AfterFunc(backoff(c.attempts, err), func() { l.pool.push(c, l.sequence.Add(1)) })
}

// complain logs a failure, at most once a second.
func (s *session) complain(what string, c *Context, err error) {
	if now := time.Now().Unix(); s.complained.Swap(now) != now {
		s.log.Warn(what, "record", c.record.Position, "key", string(c.key), "attempts", c.attempts, "error", err)
	}
}
