package kafka

import (
	"context"
	"time"

	"github.com/orderly/orderly/internal/wait"
)

// Hop is a topic with a group that reads it.
type Hop struct{ Topic, Group string }

// AwaitHops returns once all that the first topic has now has passed each hop in turn.
func (c *Cluster) AwaitHops(ctx context.Context, hops ...Hop) error {
	for _, hop := range hops {
		ends, err := c.Ends(ctx, hop.Topic)
		if err != nil {
			return err
		}
		topic := &Topic{Name: hop.Topic, Partitions: int32(len(ends[hop.Topic]))}
		err = wait.Backoff{First: 10 * time.Millisecond, Max: 500 * time.Millisecond}.Until(ctx, func() (bool, error) {
			committed, err := c.CommittedIn(ctx, hop.Group, topic)
			return Unread(ends[hop.Topic], committed) == 0, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Unread returns how many offsets lie between the committed ones and the ends.
func Unread(ends, committed map[int32]int64) (unread int64) {
	for p, end := range ends {
		unread += max(end-committed[p], 0)
	}
	return unread
}
