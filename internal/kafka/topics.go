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
	// Config is filled by Describe, not by Find.
	Config map[string]string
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
				leaders := make([]int32, len(t.Partitions))
				for _, p := range t.Partitions {
					leaders[min(int(p.Partition), len(leaders)-1)] = p.Leader
				}
				topics[*t.Topic] = &Topic{Name: *t.Topic, ID: t.TopicID, Partitions: int32(len(leaders)), Leaders: leaders}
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
	t.Config = map[string]string{}
	err = retry(ctx, func() error {
		configs, err := c.Admin.DescribeTopicConfigs(ctx, name)
		if err != nil {
			return err
		}
		for _, config := range configs[0].Configs {
			t.Config[config.Key] = config.MaybeValue()
		}
		return configs[0].Err
	})
	if err != nil {
		return nil, fmt.Errorf("read the configuration of topic %s: %w", name, err)
	}
	return t, nil
}

// Create makes a topic unless it exists, and returns it once it serves. With replicas zero, it gets as many
// as the cluster has brokers, up to three.
func (c *Cluster) Create(ctx context.Context, name string, partitions int32, replicas int16, config map[string]string) (*Topic, error) {
	values := map[string]*string{}
	for key, value := range config {
		values[key] = &value
	}
	if replicas == 0 {
		brokers, err := c.Admin.ListBrokers(ctx)
		if err != nil {
			return nil, fmt.Errorf("list brokers: %w", err)
		}
		replicas = int16(min(len(brokers), 3))
	}
	if replicas >= 3 {
		values["min.insync.replicas"] = kadm.StringPtr("2") // with one, an acknowledged write dies with its broker
	}
	resp, err := c.Admin.CreateTopic(ctx, partitions, replicas, values, name)
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return nil, fmt.Errorf("create topic %s: %w %s", name, err, resp.ErrMessage)
	}
	var t *Topic
	err = retry(ctx, func() (err error) {
		if t, err = c.Describe(ctx, name); errors.Is(err, ErrNoTopic) {
			return errors.Join(err, kerr.UnknownTopicOrPartition) // the brokers learn of it one by one
		}
		return err
	})
	return t, err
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
