package sequencer

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sequence"
)

const horizonEvery = time.Second

// Horizon is a time by which all that the source had has been sequenced. Timeouts count against it and not
// against the clock, so an outage or a backlog never makes a gap look old while its event is on the way.
type Horizon struct{ millis atomic.Int64 }

// Time returns the horizon, which is in 1970 until one is known.
func (h *Horizon) Time() time.Time { return time.UnixMilli(h.millis.Load()) }

// Track returns a horizon that moves on while the group runs. Without timeouts none is needed.
func Track(t sequence.Timeouts, group *pipeline.Group, cluster *kafka.Cluster, hops ...kafka.Hop) *Horizon {
	if t == (sequence.Timeouts{}) {
		return nil
	}
	h := new(Horizon)
	group.Background = append(group.Background, func(ctx context.Context) {
		for ctx.Err() == nil {
			began := time.Now()
			if cluster.AwaitHops(ctx, hops...) == nil { // after an error the horizon stands still, which is safe
				h.millis.Store(began.UnixMilli())
			}
			_ = wait.Sleep(ctx, horizonEvery/2) // the loop sees the end
		}
	})
	return h
}
