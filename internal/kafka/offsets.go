package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// Offsets holds one offset per topic and partition.
type Offsets map[string]map[int32]int64

// Set adds or replaces an offset.
func (o Offsets) Set(topic string, partition int32, offset int64) {
	if o[topic] == nil {
		o[topic] = map[int32]int64{}
	}
	o[topic][partition] = offset
}

// Admin returns the offsets as the admin client takes them.
func (o Offsets) Admin() kadm.Offsets {
	var offsets kadm.Offsets
	for topic, partitions := range o {
		for p, offset := range partitions {
			offsets.AddOffset(topic, p, offset, -1)
		}
	}
	return offsets
}

// Starts returns each partition's oldest offset.
func (c *Cluster) Starts(ctx context.Context, topics ...string) (Offsets, error) {
	return list(ctx, c.Admin.ListStartOffsets, topics)
}

// Ends returns each partition's high watermark. A committed read up to it waits for open transactions.
func (c *Cluster) Ends(ctx context.Context, topics ...string) (Offsets, error) {
	return list(ctx, c.Admin.ListEndOffsets, topics)
}

// StableEnds returns the offset of each partition's first open transaction, or else its end.
func (c *Cluster) StableEnds(ctx context.Context, topics ...string) (Offsets, error) {
	return list(ctx, c.Admin.ListCommittedOffsets, topics)
}

// After returns the offset of each partition's first record from a time on, or else its end.
func (c *Cluster) After(ctx context.Context, at time.Time, topics ...string) (Offsets, error) {
	return list(ctx, func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
		return c.Admin.ListOffsetsAfterMilli(ctx, max(at.UnixMilli(), 0), topics...)
	}, topics)
}

func list(ctx context.Context, request func(context.Context, ...string) (kadm.ListedOffsets, error), topics []string) (Offsets, error) {
	offsets := Offsets{}
	err := retry(ctx, func() error {
		listed, err := request(ctx, topics...)
		if err != nil {
			return err
		}
		listed.Each(func(o kadm.ListedOffset) { offsets.Set(o.Topic, o.Partition, o.Offset) })
		return listed.Error()
	})
	if err != nil {
		return nil, fmt.Errorf("list the offsets of %v: %w", topics, err)
	}
	return offsets, nil
}

// Committed returns a group's offsets, leaving out partitions that have none. With stable set, it first waits
// for open transactions that carry one of them.
func (c *Cluster) Committed(ctx context.Context, group string, partitions map[string][]int32, stable bool) (Offsets, error) {
	offsets := Offsets{}
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group, req.RequireStable, req.Topics = group, stable, []kmsg.OffsetFetchRequestTopic{}
	for topic, numbers := range partitions {
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: numbers})
	}
	err := retry(ctx, func() error {
		resp, err := req.RequestWith(ctx, c.Client)
		if err != nil || resp.ErrorCode == kerr.GroupIDNotFound.Code {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					return err
				} else if p.Offset >= 0 {
					offsets.Set(t.Topic, p.Partition, p.Offset)
				}
			}
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	if err != nil {
		return nil, fmt.Errorf("fetch the offsets of group %s: %w", group, err)
	}
	return offsets, nil
}

// GroupOffsets returns all of a group's offsets with their metadata. A partition may have an error of its own.
//
// Kafka 4 answers with topic ids. The client names them from a cache that another request can prune at that moment,
// and then reports an unknown id. A deleted topic looks the same, so only a few attempts are made.
func (c *Cluster) GroupOffsets(ctx context.Context, group string) (fetched kadm.OffsetResponses, err error) {
	const attempts = 5
	for range attempts {
		fetched, err = c.Admin.FetchOffsets(ctx, group)
		if err != nil || !errors.Is(fetched.Error(), kerr.UnknownTopicID) {
			break
		}
	}
	return fetched, err
}

// All returns the numbers of the topic's partitions.
func (t *Topic) All() []int32 {
	numbers := make([]int32, t.Partitions)
	for i := range numbers {
		numbers[i] = int32(i)
	}
	return numbers
}

// CommittedIn returns a group's latest offsets in one topic, without waiting for open transactions.
func (c *Cluster) CommittedIn(ctx context.Context, group string, t *Topic) (map[int32]int64, error) {
	offsets, err := c.Committed(ctx, group, map[string][]int32{t.Name: t.All()}, false)
	return offsets[t.Name], err
}

// ErrMembers reports a group that is not stopped.
var ErrMembers = errors.New("live members")

// RequireStopped fails unless every group is without members.
func (c *Cluster) RequireStopped(ctx context.Context, groups ...string) error {
	for _, group := range groups {
		members, err := c.members(ctx, group)
		if err != nil {
			return fmt.Errorf("describe group %s: %w", group, err)
		}
		if members > 0 {
			return fmt.Errorf("group %s has %d %w: stop them first (a killed one leaves after its session timeout)", group, members, ErrMembers)
		}
	}
	return nil
}

// members counts a group's members, whichever protocol it speaks. Each kind of request knows only its own groups.
func (c *Cluster) members(ctx context.Context, group string) (int, error) {
	unknown := func(err error) bool {
		return errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.UnsupportedVersion)
	}
	classic, err := c.Admin.DescribeGroups(ctx, group)
	err = cmp.Or(err, classic.Error())
	if !unknown(err) && (err != nil || classic[group].State != "Dead") {
		return len(classic[group].Members), err
	}
	resp, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, c.Client)
	if err != nil {
		return 0, err
	}
	versions := kversion.FromApiVersionsResponse(resp)
	if versions.HasKey(kmsg.ConsumerGroupDescribe.Int16()) {
		consumers, err := c.Admin.DescribeConsumerGroups(ctx, group)
		err = cmp.Or(err, consumers.Error())
		if !unknown(err) {
			return len(consumers[group].Members), err
		}
	}
	if versions.HasKey(kmsg.ShareGroupDescribe.Int16()) {
		sharers, err := c.Admin.DescribeShareGroups(ctx, group)
		err = cmp.Or(err, sharers.Error())
		if !unknown(err) {
			return len(sharers[group].Members), err
		}
	}
	return 0, nil
}
