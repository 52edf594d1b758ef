package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

// producer is the part of a writer that gets records to their partitions. A partition has one batch in flight,
// and sends those very bytes until the broker has them, so a retry neither reorders nor repeats.
type producer struct {
	topics     []*Topic
	partitions [][]partition // by topic
	placement  Placement
	compressor kgo.Compressor
	// leaders is nil when it must be looked up again.
	leaders map[string]*Topic
}

type partition struct {
	topic  *Topic
	number int32
	limit  int
	// runs are the records still to write, a batch's worth each. batch holds the first run once it is sealed.
	runs     []run
	batch    []byte
	usual    int // the size of the last run
	sequence int32
	added    bool  // to the open transaction
	next     int64 // the offset after the last record written
}

func newProducer(topics []*Topic, placement Placement, compression string) (p producer, err error) {
	p = producer{topics: topics, placement: placement}
	for _, t := range topics {
		partitions := make([]partition, t.Partitions)
		for i := range partitions {
			partitions[i] = partition{topic: t, number: int32(i), limit: min(t.MaxBytes(), batchBytes)}
		}
		p.partitions = append(p.partitions, partitions)
	}
	p.compressor, err = newCompressor(compression)
	return p, err
}

// Next returns the offset after the last record written to a partition, or zero.
func (p *producer) Next(topic int, partition int32) int64 { return p.partitions[topic][partition].next }

func (p *producer) endTransaction(newEpoch bool) {
	for _, partitions := range p.partitions {
		for i := range partitions {
			partitions[i].added = false
			if newEpoch {
				partitions[i].sequence = 0
			}
		}
	}
}

// Write moves the outboxes' records to the transaction, which it opens if need be, and waits for the brokers.
func (w *Writer) Write(ctx context.Context, outboxes []*Outbox) error {
	if w.failure == nil {
		w.failure = w.write(ctx, outboxes)
	}
	return w.failure
}

func (w *Writer) write(ctx context.Context, outboxes []*Outbox) error {
	var pending []*partition
	var keyed kgo.Record
	var size int64
	for _, o := range outboxes {
		o.each(func(topic int, number int32, content []byte) {
			if number == ByKey {
				keyed.Key = (&kbin.Reader{Src: content}).VarintBytes()
				number = int32(w.placement.rule.Partition(&keyed, len(w.partitions[topic])))
			}
			p := &w.partitions[topic][number]
			if len(p.runs) == 0 {
				pending = append(pending, p)
			}
			p.add(content)
			size += int64(len(content))
		})
		o.release()
	}
	if len(pending) == 0 {
		return nil
	}
	if err := w.begin(ctx); err != nil {
		return err
	}
	w.lastWrite = size
	ctx, cancel := context.WithDeadline(ctx, w.deadline)
	defer cancel()
	err := w.addPartitions(ctx, pending)
	for err == nil && len(pending) > 0 {
		err = retry(ctx, func() error {
			err := w.round(ctx, pending)
			pending = slices.DeleteFunc(pending, func(p *partition) bool { return len(p.runs) == 0 })
			return err
		})
	}
	return w.explainOverrun(err)
}

func (w *Writer) addPartitions(ctx context.Context, partitions []*partition) error {
	numbers := map[string][]int32{}
	for _, p := range partitions {
		if !w.implicit && !p.added {
			numbers[p.topic.Name], p.added = append(numbers[p.topic.Name], p.number), true
		}
	}
	if len(numbers) == 0 {
		return nil
	}
	req := kmsg.AddPartitionsToTxnRequest{TransactionalID: w.member.Instance, ProducerID: w.id, ProducerEpoch: w.epoch}
	for topic, partitions := range numbers {
		req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: topic, Partitions: partitions})
	}
	return retry(ctx, func() error {
		resp, err := req.RequestWith(ctx, w.client)
		if err != nil {
			return fmt.Errorf("add partitions to the transaction: %w", err)
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				// When one is refused, the others say only that they were not tried.
				if cause := kerr.ErrorForCode(p.ErrorCode); cause != nil && (err == nil || errors.Is(err, kerr.OperationNotAttempted)) {
					err = fmt.Errorf("add %s/%d to the transaction: %w", t.Topic, p.Partition, cause)
				}
			}
		}
		return err
	})
}

// round sends each partition's next batch to its leader.
func (w *Writer) round(ctx context.Context, partitions []*partition) (err error) {
	if throttle := w.flow.Throttle(); throttle > 0 && throttle > time.Until(w.deadline) {
		return errThrottled
	}
	if w.leaders == nil {
		names := make([]string, len(w.topics))
		for i, t := range w.topics {
			names[i] = t.Name
		}
		if w.leaders, err = (&Cluster{Client: w.client}).Find(ctx, names...); err != nil {
			w.leaders = nil
			return errors.Join(err, kerr.NetworkException)
		}
	}
	byLeader := map[int32][]*partition{}
	for _, p := range partitions {
		if t := w.leaders[p.topic.Name]; t != nil && p.number < t.Partitions && t.Leaders[p.number] >= 0 {
			byLeader[t.Leaders[p.number]] = append(byLeader[t.Leaders[p.number]], p)
		} else {
			err = fmt.Errorf("write to %s/%d: %w", p.topic.Name, p.number, kerr.LeaderNotAvailable)
		}
	}
	var sending errgroup.Group
	for leader, partitions := range byLeader {
		sending.Go(func() error { return w.send(ctx, leader, partitions) })
	}
	if err = errors.Join(sending.Wait(), err); err != nil {
		w.leaders = nil
	}
	return err
}

func (w *Writer) send(ctx context.Context, leader int32, partitions []*partition) error {
	req := kmsg.NewPtrProduceRequest()
	req.TransactionID, req.Acks, req.TimeoutMillis = &w.member.Instance, -1, int32(w.timeout.Milliseconds())
	var size int
	for i, now := 0, time.Now(); i < len(partitions) && size < 16*batchBytes; i++ { // the broker limits a request too
		p := partitions[i]
		if p.batch == nil {
			w.seal(p, now)
		}
		t := slices.IndexFunc(req.Topics, func(t kmsg.ProduceRequestTopic) bool { return t.Topic == p.topic.Name })
		if t < 0 {
			t, req.Topics = len(req.Topics), append(req.Topics, kmsg.ProduceRequestTopic{Topic: p.topic.Name, TopicID: p.topic.ID})
		}
		req.Topics[t].Partitions = append(req.Topics[t].Partitions, kmsg.ProduceRequestTopicPartition{Partition: p.number, Records: p.batch})
		size += len(p.batch)
	}
	resp, err := req.RequestWith(ctx, w.client.Broker(int(leader)))
	if err != nil {
		return fmt.Errorf("write to broker %d: %w", leader, errors.Join(err, kerr.NetworkException))
	}
	w.flow.throttled(time.Duration(resp.ThrottleMillis) * time.Millisecond)
	for _, t := range resp.Topics {
		// An answer names a topic by id or by name, depending on its version.
		topic := slices.IndexFunc(w.topics, func(known *Topic) bool { return known.Name == t.Topic || t.Topic == "" && known.ID == t.TopicID })
		for _, answer := range t.Partitions {
			if cause := kerr.ErrorForCode(answer.ErrorCode); topic < 0 {
				return fmt.Errorf("broker %d answered for a topic that was not written", leader)
			} else if cause == nil {
				w.partitions[topic][answer.Partition].written(answer.BaseOffset)
			} else if err == nil || kerr.IsRetriable(err) {
				err = fmt.Errorf("write to %s/%d: %w", w.topics[topic].Name, answer.Partition, cause)
			}
		}
	}
	return err
}

func (p *partition) written(at int64) {
	n := p.runs[0].count
	p.next, p.sequence = at+int64(n), (p.sequence+n)&math.MaxInt32
	byteSlices.put(p.batch)
	p.runs, p.batch = slices.Delete(p.runs, 0, 1), nil
}
