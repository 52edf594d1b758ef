package pipeline

import (
	"bytes"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
)

// kind is what a turn is for.
type kind byte

const (
	inputTurn  kind = iota // a record from Kafka
	idleTurn               // a transaction marker or a deferred record, with nothing to run
	resumeTurn             // the first record of a blocked queue
	wakeTurn               // a held queue that is due
	visitTurn              // a row of the table
)

// maxOrderingKey leaves a queue's row keys well within the table's headroom.
const maxOrderingKey = 16 << 10

// guard runs do, and returns its panic as an error.
func (c *Context) guard(do Handler) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			if err = c.failure; err == nil {
				err = fault.Permanent(ReasonPanic, fmt.Errorf("%v", cause))
				c.lane.log.Error("handler panicked", "record", c.record.Position, "panic", cause, "stack", string(debug.Stack()))
			}
		}
	}()
	return do(c)
}

func (c *Context) setKey(key []byte) {
	c.key, c.scope = key, c.lane.scopeOf(c.scope[:0], key)
}

func (s *shape) scopeOf(dst, key []byte) []byte {
	if s.main.Scope == nil || string(key) == looseKey {
		return append(dst, key...)
	}
	return s.main.Scope(dst, key)
}

// findKey sets the ordering key. A record without a usable one gets a key that no row has.
func (c *Context) findKey(in *Stream) {
	defer func() {
		if cause := recover(); cause != nil {
			c.keyErr = fmt.Errorf("OrderBy panicked: %v", cause)
		}
		if c.keyErr != nil {
			c.setKey(append(c.key[:0], looseKey...))
		}
	}()
	c.setKey(in.orderingKey(c.key[:0], &c.record))
	reserved := bytes.HasPrefix(c.key, []byte(formats.RuntimePrefix)) && c.input != c.lane.repairs()
	if reserved || len(c.key) > maxOrderingKey {
		c.keyErr = fmt.Errorf("an ordering key must have at most %d bytes, and not start with %q", maxOrderingKey, formats.RuntimePrefix)
	}
}

// play runs the turn's handler.
func (c *Context) play() error {
	l := c.lane
	switch c.kind {
	case inputTurn:
		return c.handleInput()
	case resumeTurn:
		return c.resume()
	case wakeTurn:
		held := c.Held()
		if held.Len() == 0 || l.main.Wake == nil {
			return nil
		}
		if c.Blocked() || c.gateShut {
			// Nothing may overtake a failed record, or take a deferred one for missing.
			wait := 200 * time.Millisecond
			if c.queue(formats.Blocked).head.ParkedBy != "" {
				wait = maxBackoff
			}
			held.WakeAt(c.Now().Add(wait))
			return nil
		}
		held.head.WakeAt = 0
		return l.main.Wake(c)
	case visitTurn:
		if c.Blocked() || c.gateShut {
			return nil
		}
		return c.visit.handle(c)
	default:
		return nil
	}
}

// Blocked reports whether records of the key wait, behind a failure or a postponement.
func (c *Context) Blocked() bool {
	return (c.lane.waiting[formats.Blocked].keys.Load() > 0 || c.before != nil) && c.queue(formats.Blocked).head.Waiting()
}

func (c *Context) handleInput() error {
	c.stream = c.lane.inputs[c.input]
	if c.input == c.lane.repairs() {
		return repair(c)
	} else if c.stream.Stateless {
		return c.handle()
	}
	if c.keyErr != nil {
		c.quarantine(ReasonBadKey, c.keyErr.Error(), []byte(looseKey))
		return nil
	}
	if c.Blocked() {
		c.queue(formats.Blocked).push(&c.record, false)
		return nil
	}
	return c.handle()
}

// resume handles the first record that waits behind a failure, if its time has come.
func (c *Context) resume() error {
	q := c.queue(formats.Blocked)
	if q.Len() == 0 || q.head.ParkedBy != "" || time.UnixMilli(q.head.WakeAt).After(c.Now()) {
		return nil
	}
	entry, input := q.pop()
	c.record, c.stream, c.since, c.replayed = entry.Record, c.lane.inputs[input], entry.Since, q.head.Reason == reasonReplaying
	q.head.Attempts, q.head.Reason, q.head.Message = 0, ReasonResuming, ""
	if c.stream.Stateless {
		return c.handle()
	}
	if c.key = c.stream.orderingKey(c.key[:0], &c.record); !bytes.Equal(c.scope, c.lane.scopeOf(nil, c.key)) {
		c.key = append(c.key[:0], c.scope...)
		c.Quarantine(ReasonBadKey, "the replayed record has another ordering key than the one it waited under; produce it anew instead")
		return nil
	}
	return c.handle()
}
