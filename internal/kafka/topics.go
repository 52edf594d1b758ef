package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// MaxRecordBytes is the largest record that Orderly writes, whatever a topic allows.
const MaxRecordBytes = 64 << 20

// ErrNoTopic reports a topic that does not exist.
var ErrNoTopic = errors.New("does not exist")

// Topic is what Kafka says of a topic.
type Topic struct {
	Name       string
	ID         [16]byte
	Partitions int32
	// Leaders has each partition's broker at the time, or -1.
	Leaders []int32
	// Replicas is the fewest that a partition has.
	Replicas int16
	// Config is filled by Describe, not by Find.
	Config map[string]string
	// Inherited is true for those of its keys that the topic has from the broker's defaults.
	Inherited map[string]bool
}

// MaxBytes returns the size limit of a record batch.
func (t *Topic) MaxBytes() int { return int(min(t.number("max.message.bytes"), MaxRecordBytes)) }

// Compacted reports whether Kafka keeps only each key's last record.
func (t *Topic) Compacted() bool { return strings.Contains(t.Config["cleanup.policy"], "compact") }

// KeepsTombstones returns how long a deletion stays readable.
func (t *Topic) KeepsTombstones() time.Duration {
	return time.Duration(min(t.number("delete.retention.ms"), math.MaxInt64/1_000_000)) * time.Millisecond
}

func (t *Topic) number(key string) int64 {
	n, _ := strconv.ParseInt(t.Config[key], 10, 64) // the broker has validated it
	return n
}

// Find returns those of the topics that exist, without their configuration.
func (c *Cluster) Find(ctx context.Context, names ...string) (topics map[string]*Topic, err error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = make([]kmsg.MetadataRequestTopic, len(names))
	for i := range names {
		if strings.Contains(names[i], ",") {
			return nil, fmt.Errorf("%q names several topics, and this command takes one at a time; `rekey --source` takes several", names[i])
		}
		req.Topics[i].Topic = &names[i]
	}
	err = retry(ctx, func() error {
		resp, err := req.RequestWith(ctx, c.Client)
		if err != nil {
			return fmt.Errorf("look up topics: %w", err)
		}
		topics = map[string]*Topic{}
		for _, t := range resp.Topics {
			if err := kerr.ErrorForCode(t.ErrorCode); err == nil {
				leaders, replicas := make([]int32, len(t.Partitions)), math.MaxInt16
				for _, p := range t.Partitions {
					leaders[min(int(p.Partition), len(leaders)-1)] = p.Leader
					replicas = min(replicas, len(p.Replicas))
				}
				topics[*t.Topic] = &Topic{Name: *t.Topic, ID: t.TopicID, Partitions: int32(len(leaders)), Leaders: leaders, Replicas: int16(replicas)}
			} else if !errors.Is(err, kerr.UnknownTopicOrPartition) {
				return fmt.Errorf("topic %q: %w", *t.Topic, err)
			}
		}
		return nil
	})
	return topics, err
}

// Describe returns a topic with its configuration, or [ErrNoTopic].
func (c *Cluster) Describe(ctx context.Context, name string) (*Topic, error) {
	found, err := c.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	t := found[name]
	if t == nil {
		return nil, fmt.Errorf("topic %q %w", name, ErrNoTopic)
	}
	t.Config, t.Inherited = map[string]string{}, map[string]bool{}
	err = retry(ctx, func() error {
		configs, err := c.Admin.DescribeTopicConfigs(ctx, name)
		if err != nil {
			return err
		}
		for _, config := range configs[0].Configs {
			t.Config[config.Key] = config.MaybeValue()
			t.Inherited[config.Key] = config.Source != kmsg.ConfigSourceDynamicTopicConfig
		}
		return configs[0].Err
	})
	if err != nil {
		return nil, fmt.Errorf("read the configuration of topic %s: %w", name, err)
	}
	return t, nil
}

// Configure gives a topic one setting, and leaves its others alone.
func (c *Cluster) Configure(ctx context.Context, name, key, value string) error {
	answers, err := c.Admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: key, Value: &value}}, name)
	if err == nil {
		err = withMessage(answers[0].Err, answers[0].ErrMessage)
	}
	if err != nil {
		return fmt.Errorf("set %s on topic %s: %w", key, name, err)
	}
	return nil
}

// Delete removes a topic if it exists, and waits until the cluster no longer lists it.
func (c *Cluster) Delete(ctx context.Context, name string) error {
	if _, err := c.Admin.DeleteTopic(ctx, name); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return fmt.Errorf("delete topic %s: %w", name, err)
	}
	return retry(ctx, func() error {
		found, err := c.Find(ctx, name)
		if err == nil && len(found) > 0 {
			err = fmt.Errorf("topic %s is still listed: %w", name, kerr.RequestTimedOut)
		}
		return err
	})
}

// Duration returns a setting that is in milliseconds. It reports false for one that is missing or means never.
func (t *Topic) Duration(key string) (time.Duration, bool) {
	const never = 20 * 365 * 24 * time.Hour
	millis := t.number(key)
	if t.Config[key] == "" || millis < 0 || millis > never.Milliseconds() {
		return 0, false
	}
	return time.Duration(millis) * time.Millisecond, true
}
