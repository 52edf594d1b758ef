package topology

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
)

// The values of --output-key.
const (
	KeyOrder       = "order"
	KeyTenantOrder = "tenant-order"
)

// CheckOutput refuses a --to-topic that is no topic name, one of every pipeline's own topics, or one of taken.
func CheckOutput(pipeline, topic string, taken []string) error {
	own := []string{catalog.SettingsTopic(pipeline), catalog.QuarantineTopic(pipeline), ByOrderTopic(pipeline), SequencedTopic(pipeline)}
	if slices.Contains(own, topic) || slices.Contains(taken, topic) {
		return fmt.Errorf("--to-topic %s is the pipeline's source or one of its own topics; choose another", topic)
	}
	return catalog.CheckTopicName("--to-topic", topic)
}

// Output is the topic that a pipeline's sequencer writes itself.
type Output struct {
	Topic string `json:"topic"`
	// Key is --output-key, and empty if that was not given.
	Key string `json:"key,omitempty"`
	// Settled is false until a start has found that it may write the topic. That start also decides Replaces.
	Settled bool `json:"settled,omitempty"`
	// Replaces is true if there is no NAME.sequenced, and later stages read Topic in its place.
	Replaces bool `json:"replaces,omitempty"`
}

// Applier describes the output as an applier's destination, with no id.
func (o *Output) Applier() Applier {
	return Applier{Topic: o.Topic, OutputKey: cmp.Or(o.Key, KeyOrder)}
}

// Released names the topic from which later stages read the released events.
func (s *Source) Released(name string) string {
	if s.Output != nil && s.Output.Replaces {
		return s.Output.Topic
	}
	return SequencedTopic(name)
}

// settledOutput returns the output that the sequencer may have written, or nil.
func (s *Source) settledOutput() *Output {
	if s.Output == nil || !s.Output.Settled {
		return nil
	}
	return s.Output
}

func sameOutput(a, b *Output) bool {
	return a == nil && b == nil || a != nil && b != nil && a.Applier().String() == b.Applier().String()
}

// outputFollows refuses another output than the recorded one. A start that names none goes on with that.
func (s *Source) outputFollows(recorded *Source) error {
	switch {
	case s.Output == nil || sameOutput(s.Output, recorded.Output):
		return nil
	case recorded.Output == nil:
		return fmt.Errorf("--to-topic is %q, but was not set; `apply --to-topic` adds an output to a pipeline that has started", s.Output.Topic)
	default:
		return fmt.Errorf("the output is %v, but was %v; `apply --to-topic` adds a second one", s.Output.Applier(), recorded.Output.Applier())
	}
}

// outputAfter returns the output to record for a start that follows an earlier one.
func (s *Source) outputAfter(recorded *Source) *Output {
	switch {
	case s.Output == nil:
		return recorded.settledOutput()
	case sameOutput(s.Output, recorded.Output):
		kept := *recorded.Output
		kept.Key = cmp.Or(s.Output.Key, kept.Key)
		return &kept
	default:
		return s.Output
	}
}

// Unfit says why later stages could not read an output in place of NAME.sequenced, or is empty if they could.
// It is for an output that the pipeline has not written yet.
func (o *Output) Unfit(ctx context.Context, cluster *kafka.Cluster, name string, partitions int32) (why string, err error) {
	if o.Key == KeyTenantOrder {
		return "its key is not the order id", nil
	}
	_, err = cluster.Describe(ctx, SequencedTopic(name))
	if err == nil {
		return SequencedTopic(name) + " exists already", nil
	} else if !errors.Is(err, kafka.ErrNoTopic) && !kafka.Denied(err) { // `orderly plan` gives no rights on a topic that is not needed
		return "", err
	}
	topic, err := cluster.Describe(ctx, o.Topic)
	switch {
	case errors.Is(err, kafka.ErrNoTopic):
		return "", nil
	case err != nil:
		return "", err
	case topic.Compacted():
		return "it is compacted", nil
	case topic.Partitions != partitions:
		return fmt.Sprintf("it has %d partitions, and the pipeline %d", topic.Partitions, partitions), nil
	}
	ends, err := cluster.Ends(ctx, o.Topic)
	for _, end := range ends[o.Topic] {
		if end > 0 {
			return "it has had other records", nil
		}
	}
	return "", err
}

// SettleOutput records that the sequencer may write the output, unless another instance has come first. It returns
// the output that is then in force.
func (c *Catalog) SettleOutput(ctx context.Context, output *Output, replaces bool) (*Output, error) {
	source, err := kafka.Update(ctx, c.Settings, sourceKey, func(recorded *Source) (*Source, error) {
		if recorded == nil || !sameOutput(recorded.Output, output) {
			return nil, ErrSourceChanged
		}
		if !recorded.Output.Settled {
			recorded.Output.Settled, recorded.Output.Replaces = true, replaces
		}
		return recorded, nil
	})
	if err != nil {
		return nil, err
	}
	return source.Output, nil
}
