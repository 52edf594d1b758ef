// Package handler is the work that every contender of the hot-partition benchmark does for an event.
package handler

import (
	"sync/atomic"
	"time"
)

// StallEvery is the number of calls in which one stalls.
const StallEvery = 1000

// Call stands for a request to another service.
type Call struct {
	Wait  time.Duration `default:"1ms" help:"How long a call takes."`
	Stall time.Duration `help:"How long one call in 1,000 takes instead."`

	calls atomic.Int64
}

// Do makes one call.
func (c *Call) Do() {
	if c.Stall > 0 && c.calls.Add(1)%StallEvery == 0 {
		time.Sleep(c.Stall)
		return
	}
	time.Sleep(c.Wait)
}
