package kafka

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CommitNotes stores texts in a group, as the metadata of partitions that the group does not consume. The offset is -1,
// which every client takes for none. The coordinator refuses a member of an old generation.
func (c *Cluster) CommitNotes(ctx context.Context, member Generation, topic *Topic, notes map[int32]string) error {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.Generation, req.MemberID, req.InstanceID = member.Group, member.ID, member.Member, &member.Instance
	t := kmsg.OffsetCommitRequestTopic{Topic: topic.Name, TopicID: topic.ID}
	for p, note := range notes {
		t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: p, Offset: -1, LeaderEpoch: -1, Metadata: &note})
	}
	req.Topics = append(req.Topics, t)
	resp, err := req.RequestWith(ctx, c.Client)
	if err == nil && len(resp.Topics) > 0 {
		for _, p := range resp.Topics[0].Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	if err != nil {
		return fmt.Errorf("commit a note in group %s: %w", member.Group, err)
	}
	return nil
}

// Throttled is [Monitor.Throttled] for a cluster that was dialled.
func (c *Cluster) Throttled() time.Duration { return c.dialer.monitor.Throttled() }
