package rekey

import (
	"context"
	"errors"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/sequence"
)

// Config is the flags of the rekey command.
type Config struct {
	Stage  pipeline.Config `embed:""`
	Events intake.Config   `embed:""`
	sequence.Timeouts
}

// Validate reports settings that cannot work, by flag.
func (c Config) Validate() error {
	if c.Events.Source == "" {
		return errors.New("--source is required")
	}
	return errors.Join(c.Stage.Validate(), c.Events.Validate(), c.Check(c.Events.Schema))
}

// Open checks the settings against the pipeline's, and returns its rekey and sequence stages, in that order.
func (c Config) Open(ctx context.Context) (*pipeline.Group, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	cluster, err := kafka.Dial(ctx, c.Stage.Config)
	if err != nil {
		return nil, err
	}
	group := &pipeline.Group{Cleanup: []func(){cluster.Close}}
	source, err := c.Events.Open(ctx, cluster, c.Stage, "")
	if err != nil {
		group.Close()
		return nil, err
	}
	name := c.Stage.Pipeline()
	horizon := c.Track(group, cluster,
		sequence.Hop{Topic: source.Topic(), Group: catalog.RekeyGroup(name)},
		sequence.Hop{Topic: catalog.ByOrderTopic(name), Group: catalog.SequenceGroup(name)})
	sequencing := c.Stage
	sequencing.Isolate = nil // the hot partition is the source's
	err = errors.Join(
		group.Add(c.Stage, Graph(name, source)),
		group.Add(sequencing, sequence.Graph(name, source.Rules(), c.Timeouts, horizon)),
	)
	if err != nil {
		group.Close()
		return nil, err
	}
	return group, nil
}
