// Package eventtime finds the event time up to which a stage's input is complete.
//
// It works in rounds. A round notes the time, and waits until all that the source has then has passed every stage up
// to this one. Had events come as they happened, the input would be complete up to that time. [Clock] allows for a
// source whose events are old when they come.
package eventtime

import (
	"time"

	"github.com/orderly/orderly/pipeline/internal/lane"
)

// Every is the rest between two rounds.
const Every = 250 * time.Millisecond

// Lanes is the part of a [lane.Set] that a clock uses.
type Lanes interface {
	TakeNewest() (time.Time, bool)
	SetTime(lane.Time)
}

// Clock sets the time of one session's lanes. One goroutine uses it.
type Clock struct {
	// Delay is how long an event may take to reach the source, and Idle how long a silence ends a run of old events.
	Delay, Idle time.Duration
	Lanes       Lanes
	Now         func() time.Time
	// Await returns when all that the source has now has been handled, with the keys that wait in an earlier stage.
	Await func() (waiting map[string]bool, err error)
	// Fired, if set, is what Await keeps up to date for [lane.Time.Fired].
	Fired *lane.Horizon

	// heard is when a record was last seen, or else when the first round began.
	heard time.Time
	// fresh is when an event was last seen that was no older than Delay.
	fresh time.Time
	// newest is the latest event time since the last silence, or zero.
	newest time.Time
}

// Round runs one round. It returns the time up to which the input is complete, or zero if it cannot tell yet.
func (c *Clock) Round() (time.Time, error) {
	asked := c.Now()
	if c.heard.IsZero() {
		c.heard = asked // the last owner may have stopped in the middle of a replay
	}
	// Only events that were seen before the wait count, since all that the source had before them is waited for.
	c.observe(asked)
	upTo, live := c.newest, asked.Sub(c.fresh) < c.Idle
	waiting, err := c.Await()
	if err != nil {
		return time.Time{}, err
	}
	c.observe(c.Now())
	if asked.Sub(c.heard) >= c.Idle {
		live, c.newest = true, time.Time{}
	}
	// Old events say nothing of the present, so a pause between them does not move the time.
	if live {
		upTo = asked
	} else if upTo.IsZero() {
		return time.Time{}, nil
	}
	complete := upTo.Add(-c.Delay)
	now := lane.Time{Complete: complete.UnixMilli(), Asked: asked.UnixMilli(), Waiting: waiting}
	if c.Fired != nil {
		now.Fired = new(*c.Fired)
	}
	c.Lanes.SetTime(now)
	return complete, nil
}

func (c *Clock) observe(now time.Time) {
	newest, seen := c.Lanes.TakeNewest()
	if !seen {
		return
	}
	c.heard = now
	if newest.After(now) {
		newest = now // a producer's clock may be ahead
	}
	if now.Sub(newest) <= c.Delay {
		c.fresh = now
	}
	if newest.After(c.newest) {
		c.newest = newest
	}
}
