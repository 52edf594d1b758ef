package catalog

import (
	"context"
	"errors"
	"fmt"

	"github.com/orderly/orderly/internal/kafka"
)

// Outlet is a topic of the user's that gets every record of one of the pipeline's streams, in the same transaction.
type Outlet struct {
	Topic string `json:"topic"`
	// Replaces is true if the stream has no topic of its own. Its readers then read the outlet, and depend on
	// its having these Partitions.
	Replaces   bool  `json:"replaces,omitempty"`
	Partitions int32 `json:"partitions,omitempty"`
}

const outletPrefix = "outlet/"

// Outlet returns a stream's outlet, or nil.
func (c *Catalog) Outlet(stream string) (*Outlet, error) {
	return kafka.Setting[Outlet](c.Settings, outletPrefix+stream)
}

// SetOutlet records a stream's outlet, or with nil that it has none.
func (c *Catalog) SetOutlet(ctx context.Context, stream string, outlet *Outlet) error {
	_, err := kafka.Update(ctx, c.Settings, outletPrefix+stream, func(*Outlet) (*Outlet, error) { return outlet, nil })
	return err
}

// replacement returns the record of a topic that replaces a stream, or nil for any other topic.
func (c *Catalog) replacement(topic string) (*Outlet, error) {
	for _, key := range c.Settings.Keys(outletPrefix) {
		outlet, err := kafka.Setting[Outlet](c.Settings, key)
		if err != nil || outlet != nil && outlet.Replaces && outlet.Topic == topic {
			return outlet, err
		}
	}
	return nil, nil
}

// ErrUnfit reports an outlet that can no longer be read in place of its stream.
var ErrUnfit = errors.New("cannot feed the pipeline's later stages")

// CheckReplacement returns [ErrUnfit] if an input replaces a stream, and has been changed so that its readers could
// miss or reorder records. For any other input it asks the cluster nothing.
func (c *Catalog) CheckReplacement(ctx context.Context, input string) error {
	outlet, err := c.replacement(input)
	if outlet == nil {
		return err
	}
	topic, err := c.Cluster.Describe(ctx, input)
	switch {
	case err != nil:
		return err
	case topic.LosesToCompaction():
		return fmt.Errorf("the output topic %s %w: it is compacted, so Kafka removes a record, read or not, once a later one has its key. "+
			"Set its cleanup.policy to delete; what Kafka has already removed stays lost", input, ErrUnfit)
	case topic.Partitions != outlet.Partitions:
		return fmt.Errorf("the output topic %s %w: it has %d partitions and had %d, so a key's records are split between two. "+
			"Read the source with a pipeline of another --name", input, ErrUnfit, topic.Partitions, outlet.Partitions)
	}
	return nil
}
