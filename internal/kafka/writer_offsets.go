package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// metadata returns what goes with an offset. The first of a request has the note.
func (w *Writer) metadata(topic string, partition int32, first bool) *string {
	var note string
	if first {
		note = w.Note
	}
	if w.Annotate != nil {
		note = w.Annotate(topic, partition, note)
	}
	return &note
}

// commitOffsets moves offsets that have no records to go with them.
func (w *Writer) commitOffsets(ctx context.Context, offsets Offsets) error {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.Generation, req.MemberID, req.InstanceID = w.member.Group, w.member.ID, w.member.Member, &w.member.Instance
	for topic, partitions := range offsets {
		t := kmsg.OffsetCommitRequestTopic{Topic: topic}
		for p, offset := range partitions {
			metadata := w.metadata(topic, p, len(req.Topics)+len(t.Partitions) == 0)
			t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: p, Offset: offset, LeaderEpoch: -1, Metadata: metadata})
		}
		req.Topics = append(req.Topics, t)
	}
	return retry(ctx, func() error {
		resp, err := req.RequestWith(ctx, w.client)
		if err != nil {
			return fmt.Errorf("commit offsets: %w", err)
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					return fmt.Errorf("commit the offset of %s/%d: %w", t.Topic, p.Partition, err)
				}
			}
		}
		return nil
	})
}

// addOffsets puts offsets into the open transaction.
func (w *Writer) addOffsets(ctx context.Context, offsets Offsets) error {
	if !w.implicit {
		add := kmsg.AddOffsetsToTxnRequest{TransactionalID: w.member.Instance, ProducerID: w.id, ProducerEpoch: w.epoch, Group: w.member.Group}
		err := retry(ctx, func() error {
			resp, err := add.RequestWith(ctx, w.client)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(resp.ErrorCode)
		})
		if err != nil {
			return err
		}
	}
	req := kmsg.TxnOffsetCommitRequest{
		TransactionalID: w.member.Instance, ProducerID: w.id, ProducerEpoch: w.epoch,
		Group: w.member.Group, Generation: w.member.ID, MemberID: w.member.Member, InstanceID: &w.member.Instance,
	}
	for topic, partitions := range offsets {
		t := kmsg.TxnOffsetCommitRequestTopic{Topic: topic}
		for p, offset := range partitions {
			metadata := w.metadata(topic, p, len(req.Topics)+len(t.Partitions) == 0)
			t.Partitions = append(t.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{Partition: p, Offset: offset, LeaderEpoch: -1, Metadata: metadata})
		}
		req.Topics = append(req.Topics, t)
	}
	return retry(ctx, func() error {
		resp, err := req.RequestWith(ctx, w.client)
		if err != nil {
			return err
		}
		if err := checkFencing("the group's coordinator", resp.Version); err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					return fmt.Errorf("%s/%d: %w", t.Topic, p.Partition, err)
				}
			}
		}
		return nil
	})
}
