package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/orderly/orderly/internal/kafka"
)

// Need is a topic that a stage must have.
type Need struct {
	Name       string `json:"name"`
	Partitions int32  `json:"partitions"`
	// Config is what it is created with.
	Config map[string]string `json:"config"`
	// Own is true for a topic that exists only for the pipeline.
	Own bool `json:"own"`
}

// Kept is the configuration of a topic from which the broker deletes nothing.
func Kept() map[string]string {
	return map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
}

// SettingsNeed describes the settings topic.
func SettingsNeed(name string) Need { return Need{SettingsTopic(name), 1, Kept(), true} }

// Creation says whether and how missing topics are made.
type Creation struct {
	NoCreate          bool  `group:"Topics" help:"Create no topics; only check those that 'orderly plan' lists."`
	ReplicationFactor int16 `group:"Topics" placeholder:"N" help:"Replicas of created topics. The default is the number of brokers, up to 3."`
}

// Ensure returns a needed topic, after creating it or checking that the broker will not delete from it.
func (c Creation) Ensure(ctx context.Context, cluster *kafka.Cluster, need Need) (*kafka.Topic, error) {
	topic, err := cluster.Describe(ctx, need.Name)
	if errors.Is(err, kafka.ErrNoTopic) {
		if c.NoCreate {
			return nil, fmt.Errorf("%w, and --no-create is set; create what `orderly plan` lists", err)
		}
		topic, err = cluster.Create(ctx, need.Name, need.Partitions, c.ReplicationFactor, need.Config)
	}
	if err != nil || !need.Own {
		return topic, err
	}
	for _, key := range slices.Sorted(maps.Keys(Kept())) {
		if want, ok := need.Config[key]; ok && topic.Config[key] != want {
			return nil, fmt.Errorf("topic %s has %s=%s, which would lose records; set it to %s", need.Name, key, topic.Config[key], want)
		}
	}
	return topic, nil
}

// Open is [Open] for a stage: it makes the settings topic first.
func (c Creation) Open(ctx context.Context, cluster *kafka.Cluster, name string) (*Catalog, error) {
	if _, err := c.Ensure(ctx, cluster, SettingsNeed(name)); err != nil {
		return nil, err
	}
	return Open(ctx, cluster, name)
}
