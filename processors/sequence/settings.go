// Package sequence has the sequencer's timeouts, and the graph of a processor that follows it.
package sequence

import (
	"errors"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/state/order"
)

// Timeouts let the sequencer give up on a gap, or expire an order. Each is off when zero.
type Timeouts struct {
	FirstWait      time.Duration `group:"Timeouts" placeholder:"DURATION" help:"Start an order at its lowest held version after waiting this long for the first."`
	GapTimeout     time.Duration `group:"Timeouts" placeholder:"DURATION" help:"Skip any gap after this long. An event that comes later is quarantined."`
	ExpireIdle     time.Duration `group:"Timeouts" placeholder:"DURATION" help:"Shrink an order that has released nothing for this long to a marker, which queries do not show."`
	ExpireFinished time.Duration `group:"Timeouts" placeholder:"DURATION" help:"The same, this long after an event of --final-types."`
}

// Check refuses timeouts that cannot work with a schema.
func (t Timeouts) Check(schema codecs.Schema) error {
	switch {
	case min(t.FirstWait, t.GapTimeout, t.ExpireIdle, t.ExpireFinished) < 0:
		return errors.New("--first-wait, --gap-timeout, --expire-idle and --expire-finished must not be negative")
	case t.FirstWait+t.GapTimeout > 0 && schema.Rules().Mode != order.Dense:
		return errors.New("--first-wait and --gap-timeout need --versions dense, the only mode that waits")
	case t.ExpireFinished > 0 && len(schema.FinalTypes) == 0:
		return errors.New("--expire-finished needs --final-types")
	}
	return nil
}
