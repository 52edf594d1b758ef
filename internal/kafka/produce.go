package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/internal/parallel"
)

// producer is the part of a writer that gets records to their partitions. A batch is sealed with its sequence number,
// and those very bytes are sent until the broker has them, so a retry neither reorders nor repeats.
type producer struct {
	topics     []*Topic
	partitions [][]partition // by topic
	placer     Placer
	compressor kgo.Compressor
	codec      kgo.CompressionCodecType
	width      int
	// flight is the write that is on its way while the next is prepared, or nil. It alone uses leaders, which is nil
	// when it must be looked up again.
	flight  *flight
	leaders map[string]*Topic
}

type flight struct {
	cancel context.CancelFunc
	result chan error
}

type partition struct {
	topic  *Topic
	number int32
	limit  int
	// runs are the records of the write that is being prepared, a batch's worth each.
	runs     []run
	usual    int // the records in the last write's largest run
	sequence int32

	// While there is a flight, only that uses these. queue has the batches that the broker has not acknowledged,
	// and next is the offset after the last one that it has.
	queue []run
	next  int64
	added bool // to the open transaction
}

func newProducer(topics []*Topic, placement Placement, compression string) (p producer, err error) {
	p = producer{topics: topics, placer: Placer{Placement: placement}, codec: compressions[compression].code}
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

// Next returns, after a commit, the offset after the last record written to a partition, or zero.
func (p *producer) Next(topic int, partition int32) int64 { return p.partitions[topic][partition].next }

// Width returns how many partitions the last commit wrote to.
func (p *producer) Width() int { return p.width }

func (p *producer) endTransaction(newEpoch bool) {
	for _, partitions := range p.partitions {
		for i := range partitions {
			if partitions[i].added {
				p.width++
			}
			partitions[i].added = false
			if newEpoch {
				partitions[i].sequence = 0
			}
		}
	}
}

// Write moves the outboxes' records to the transaction, which it opens if need be. A large write to a cluster
// that keeps up does not wait for the brokers, and its error comes from the next Write or Commit.
func (w *Writer) Write(ctx context.Context, outboxes []*Outbox) error {
	if w.failure == nil {
		w.failure = w.write(ctx, outboxes)
	}
	return w.failure
}

func (w *Writer) write(ctx context.Context, outboxes []*Outbox) error {
	pending, size, weight := w.sort(outboxes)
	if len(pending) > 0 {
		if err := w.begin(ctx); err != nil {
			return err
		}
		w.seal(pending, time.Now())
	}
	for _, o := range outboxes {
		o.release()
	}
	if len(pending) == 0 {
		return nil
	}
	if err := w.land(); err != nil {
		return err
	}
	for _, p := range pending {
		p.queue, p.runs = p.runs, nil
	}
	w.lastWrite = size
	ctx, cancel := context.WithDeadline(ctx, w.deadline)
	if size < batchBytes/2 || !w.flow.proven() {
		defer cancel()
		return w.deliver(ctx, pending, weight)
	}
	result := make(chan error, 1)
	w.flight = &flight{cancel, result}
	go func() {
		defer cancel()
		parallel.Name(w.labels, "sender")
		result <- w.deliver(ctx, pending, weight)
	}()
	return nil
}

// sort adds the outboxes' records to their partitions' runs. It returns those partitions, and the records' bytes
// and weight.
func (w *Writer) sort(outboxes []*Outbox) (pending []*partition, size, weight int64) {
	find := func(topic int, number int32) *partition {
		p := &w.partitions[topic][number]
		if len(p.runs) == 0 {
			pending = append(pending, p)
		}
		return p
	}
	record := func(topic int, number int32, content []byte) {
		if number == ByKey {
			number = w.placer.Partition((&kbin.Reader{Src: content}).VarintBytes(), w.topics[topic].Partitions)
		}
		size += int64(len(content))
		find(topic, number).add(content)
	}
	batch := func(topic int, number int32, b *Batch) {
		size += int64(len(b.compressed.data))
		w.forward(find(topic, number), b)
	}
	for _, o := range outboxes {
		weight += o.Weight
		o.each(record, batch)
	}
	return pending, size, max(size, weight)
}

// land waits for the write that is on its way, if there is one.
func (w *Writer) land() error {
	if w.flight == nil {
		return nil
	}
	err := <-w.flight.result
	w.flight = nil
	return err
}

// deliver sends the partitions' queues until the brokers have them all, and tells the flow how that went.
func (w *Writer) deliver(ctx context.Context, pending []*partition, weight int64) error {
	began := time.Now()
	err := w.addPartitions(ctx, pending)
	for err == nil && len(pending) > 0 {
		err = retry(ctx, func() error {
			err := w.round(ctx, pending)
			pending = slices.DeleteFunc(pending, func(p *partition) bool { return len(p.queue) == 0 })
			return err
		})
	}
	if err == nil {
		w.flow.Wrote(weight, time.Since(began))
	}
	return w.explainOverrun(err)
}

func (w *Writer) addPartitions(ctx context.Context, partitions []*partition) error {
	numbers := map[string][]int32{}
	for _, p := range partitions {
		if !w.implicit && !p.added {
			numbers[p.topic.Name] = append(numbers[p.topic.Name], p.number)
		}
		p.added = true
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

// round sends each partition's next batches to its leader.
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
