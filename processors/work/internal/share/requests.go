package share

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/stages/receipts"
)

const (
	fetchBytes = 1 << 20
	// recordLimit has the broker acquire no more than was asked for, even within a batch.
	recordLimit = 1
)

type ackBatch = kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch

// ranges merges neighbouring acknowledgements of one kind, by partition, and tells the taker of the final ones.
func (s *session) ranges(acks []sent) map[int32][]ackBatch {
	all, final := map[int32][]ackBatch{}, map[int32][]receipts.Span{}
	for i := 0; i < len(acks); {
		first, last := acks[i], acks[i].Offset
		for i++; i < len(acks) && acks[i].place() == (place{first.Partition, last + 1}) && acks[i].ack == first.ack; i++ {
			last++
		}
		all[first.Partition] = append(all[first.Partition], ackBatch{FirstOffset: first.Offset, LastOffset: last, AcknowledgeTypes: []int8{first.ack.wire()}})
		if first.ack.final() {
			final[first.Partition] = append(final[first.Partition], receipts.Span{From: first.Offset, To: last + 1})
		}
	}
	for p, spans := range final {
		s.taker.Finished(p, spans)
	}
	return all
}

func (s *session) acknowledge(ctx context.Context, acks []sent) error {
	if len(acks) == 0 && s.epoch >= 0 {
		return nil
	}
	req := kmsg.NewPtrShareAcknowledgeRequest()
	req.GroupID, req.MemberID, req.ShareSessionEpoch = &s.group, &s.id, s.epoch
	req.IsRenewAck = slices.ContainsFunc(acks, isRenewal)
	topic := kmsg.ShareAcknowledgeRequestTopic{TopicID: s.topic.ID}
	for p, batches := range s.ranges(acks) {
		topic.Partitions = append(topic.Partitions, kmsg.ShareAcknowledgeRequestTopicPartition{Partition: p, AcknowledgementBatches: batches})
	}
	if len(acks) > 0 {
		req.Topics = append(req.Topics, topic)
	}
	at := time.Now()
	resp, err := req.RequestWith(ctx, s.client.Broker(int(s.broker)))
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if s.answered(err) != nil {
		return err
	}
	s.noteLock(resp.AcquisitionLockTimeoutMillis)
	refused := map[int32]bool{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			refused[p.Partition], err = p.ErrorCode != 0, errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	s.confirm(acks, at, refused)
	return err
}

func (s *session) noteLock(millis int32) {
	if lock := time.Duration(millis) * time.Millisecond; lock > 0 {
		s.lock.Store(int64(lock))
	}
}

func (s *session) fetch(ctx context.Context, assigned []int32, acks []sent, most int, wait time.Duration) (records []*Record, err error) {
	req := kmsg.NewPtrShareFetchRequest()
	req.GroupID, req.MemberID, req.ShareSessionEpoch = &s.group, &s.id, s.epoch
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes = int32(wait.Milliseconds()), 1, fetchBytes
	req.MaxRecords, req.BatchSize, req.ShareAcquireMode = int32(most), int32(most), recordLimit
	topic, batches := kmsg.ShareFetchRequestTopic{TopicID: s.topic.ID}, s.ranges(acks)
	for _, p := range assigned {
		partition := kmsg.ShareFetchRequestTopicPartition{Partition: p}
		for _, b := range batches[p] {
			partition.AcknowledgementBatches = append(partition.AcknowledgementBatches, kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch(b))
		}
		topic.Partitions = append(topic.Partitions, partition)
	}
	req.Topics = append(req.Topics, topic)
	if revoked := slices.DeleteFunc(slices.Clone(s.known), func(p int32) bool { return slices.Contains(assigned, p) }); len(revoked) > 0 {
		req.ForgottenTopicsData = []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: s.topic.ID, Partitions: revoked}}
	}
	at := time.Now()
	resp, err := req.RequestWith(ctx, s.client.Broker(int(s.broker)))
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if s.answered(err) != nil {
		return nil, err
	}
	s.known = assigned
	s.noteLock(resp.AcquisitionLockTimeoutMillis)
	refused := map[int32]bool{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			refused[p.Partition] = refused[p.Partition] || p.AcknowledgeErrorCode != 0
			err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode), kerr.ErrorForCode(p.AcknowledgeErrorCode))
		}
	}
	// First, because a record that was just released can be in the same answer.
	s.confirm(acks, at, refused)
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			records = s.acquire(records, &t.Partitions[i], at.Add(s.Lock()))
		}
	}
	return records, err
}

// acquire appends a partition's acquired records. The answer has whole batches, with other members' records.
func (s *session) acquire(records []*Record, p *kmsg.ShareFetchResponseTopicPartition, expires time.Time) []*Record {
	if len(p.AcquiredRecords) == 0 {
		return records
	}
	decoded := s.decode(p)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, acquired := range p.AcquiredRecords {
		first, together := len(records), new(span)
		at, _ := slices.BinarySearchFunc(decoded.records, acquired.FirstOffset, func(r *kgo.Record, offset int64) int { return int(r.Offset - offset) })
		all := make([]Record, acquired.LastOffset-acquired.FirstOffset+1)
		for i := range all {
			r, offset := &all[i], acquired.FirstOffset+int64(i)
			r.Delivery, r.session, r.span, r.expires = int(acquired.DeliveryCount), s, together, expires
			r.Position = codecs.Position{Topic: s.topic.Name, Partition: p.Partition, Offset: offset}
			if earlier := s.held[r.place()]; earlier != nil {
				s.lose(earlier)
			}
			s.held[r.place()] = r
			found := at < len(decoded.records) && decoded.records[at].Offset == offset
			switch {
			case found && decoded.records[at].Attrs.IsControl():
				r.settled, r.ack = true, marker
				s.enqueue(r)
			case found:
				r.Record, records = formats.FromKafka(decoded.records[at]), append(records, r)
			case decoded.damageAt(offset) != nil:
				r.Err, records = decoded.damageAt(offset), append(records, r)
			default:
				r.settled, r.ack = true, gap
				s.enqueue(r)
			}
			if found {
				at++
			}
		}
		together.records = slices.Clone(records[first:])
	}
	return records
}
