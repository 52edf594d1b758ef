package eventtime

import (
	"context"
	"fmt"
	"math"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

const markFormat = "fired %d %d"

// Mark returns what a lane commits with its offset in the regroup topic, to say how far its timers have fired.
func Mark(h lane.Horizon) string { return fmt.Sprintf(markFormat, h.Complete, h.Asked) }

// readFired finds the least of those marks. The partial sums of those timers are in the regroup topic by now.
func (u *Upstream) readFired(ctx context.Context, regroup kafka.Hop, partitions int32) error {
	marks, err := catalog.Marks(ctx, u.Cluster, regroup.Group, regroup.Topic)
	least := lane.Horizon{Complete: math.MaxInt64, Asked: math.MaxInt64}
	for p := range partitions {
		var h lane.Horizon
		if _, unmarked := fmt.Sscanf(marks[p], markFormat, &h.Complete, &h.Asked); unmarked != nil {
			h = lane.NoHorizon
		}
		least = least.Min(h)
	}
	*u.Fired = least
	return err
}
