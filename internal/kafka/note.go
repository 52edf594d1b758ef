package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CommitNote stores text in a group, as the metadata of a partition that the group does not consume. The offset is -1,
// which every client takes for none. The coordinator refuses a member of an old generation.
func (c *Cluster) CommitNote(ctx context.Context, member Generation, topic *Topic, partition int32, note string) error {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.Generation, req.MemberID, req.InstanceID = member.Group, member.ID, member.Member, &member.Instance
	req.Topics = []kmsg.OffsetCommitRequestTopic{{
		Topic: topic.Name, TopicID: topic.ID,
		Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: partition, Offset: -1, LeaderEpoch: -1, Metadata: &note}},
	}}
	resp, err := req.RequestWith(ctx, c.Client)
	if err == nil && len(resp.Topics) > 0 && len(resp.Topics[0].Partitions) > 0 {
		err = kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("commit a note in group %s: %w", member.Group, err)
	}
	return nil
}

// Throttled is [Monitor.Throttled] for a cluster that was dialled.
func (c *Cluster) Throttled() time.Duration { return c.dialer.monitor.Throttled() }
