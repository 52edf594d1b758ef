package catalog

import (
	"context"
	"errors"
	"fmt"

	"github.com/orderly/orderly/internal/kafka"
)

// Need is a topic that a stage must have.
type Need struct {
	Name       string `json:"name"`
	Partitions int32  `json:"partitions"`
	// Config is what it is created with, besides what [kafka.SafeConfig] adds.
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
	ReplicationFactor int16 `group:"Topics" placeholder:"N" help:"Replicas of created topics. The default is the number of brokers, whether up or down, up to 3."`
}

// Ensure returns a needed topic, after creating it or checking that the broker will not lose its records.
func (c Creation) Ensure(ctx context.Context, cluster *kafka.Cluster, need Need) (*kafka.Topic, error) {
	topic, err := cluster.Describe(ctx, need.Name)
	if errors.Is(err, kafka.ErrNoTopic) {
		if c.NoCreate {
			return nil, fmt.Errorf("%w, and --no-create is set; create what `orderly plan` lists", err)
		}
		topic, err = c.create(ctx, cluster, need)
	}
	if err != nil {
		return nil, err
	}
	hazards, err := c.Hazards(ctx, cluster, need, topic)
	if err != nil {
		return nil, err
	}
	for _, hazard := range hazards {
		switch {
		case hazard.mend != "" && cluster.Configure(ctx, need.Name, hazard.key, hazard.mend) == nil:
			topic.Config[hazard.key] = hazard.mend
			cluster.Log.Info("replaced a broker default that can lose records", "topic", need.Name, "setting", hazard.key, "value", hazard.mend)
		case hazard.Refused:
			return nil, fmt.Errorf("topic %s %s; %s", need.Name, hazard.Detail, hazard.Remedy)
		default:
			cluster.Log.Warn("topic "+need.Name+" "+hazard.Detail, "remedy", hazard.Remedy)
		}
	}
	return topic, nil
}

func (c Creation) create(ctx context.Context, cluster *kafka.Cluster, need Need) (*kafka.Topic, error) {
	draft, err := c.Draft(ctx, cluster, need)
	if err != nil {
		return nil, err
	}
	return cluster.CreateDraft(ctx, draft)
}

// Draft works out how a missing topic can be created, and changes nothing. It fails if the cluster's policy
// refuses a setting without which the topic would lose records.
func (c Creation) Draft(ctx context.Context, cluster *kafka.Cluster, need Need) (*kafka.Draft, error) {
	draft, err := cluster.Draft(ctx, need.Name, need.Partitions, c.ReplicationFactor, need.Config)
	if err != nil {
		return nil, err
	}
	for _, hazard := range need.losses(draft.Topic) {
		for _, refusal := range draft.Refused {
			// Where the cluster does not tell its default, a stage judges the topic once it exists.
			if hazard.Refused && refusal.Key == hazard.key && draft.Topic.Config[hazard.key] != "" {
				return nil, fmt.Errorf("topic %s needs %s=%s, or it could lose records; have the cluster's policy allow that: %w",
					need.Name, refusal.Key, refusal.Value, refusal.Reason)
			}
		}
	}
	return draft, nil
}

// Open is [Open] for a stage: it makes the settings topic first.
func (c Creation) Open(ctx context.Context, cluster *kafka.Cluster, name string) (*Catalog, error) {
	if _, err := c.Ensure(ctx, cluster, SettingsNeed(name)); err != nil {
		return nil, err
	}
	return Open(ctx, cluster, name)
}
