package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/orderly/orderly/codecs"
)

// transactionTimeout bounds how long a dead or frozen instance can block the readers of its output.
const transactionTimeout = 10 * time.Second

// errStray reports a request that got no answer and was sent again. The first copy may still arrive, and
// would then end a later transaction or move an offset back.
var errStray = errors.New("a commit request went unanswered, and may still arrive")

// Writer commits records and a member's offsets together. After any error it must be closed.
type Writer struct {
	// Note goes with each commit, as the metadata of one offset.
	Note string

	client    *kgo.Client
	member    Generation
	topics    []*Topic
	placement Placement
	// implicit is transaction.version 2: a new epoch per transaction, and no requests to add to one.
	implicit bool
	stray    strayWatch

	records []kgo.Record
	headers []codecs.Header
	failure atomic.Pointer[error]
	results atomic.Int64
}

type strayWatch struct{ atomic.Bool }

func (s *strayWatch) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if k := kmsg.Key(key); e2e.Err() != nil && (k == kmsg.EndTxn || k == kmsg.OffsetCommit || k == kmsg.TxnOffsetCommit) {
		s.Store(true)
	}
}

// NewWriter fences every earlier writer of the member's instance, and ends the transaction it left open.
// Keys are placed among the partitions that the topics are given with. With no topics it only commits offsets.
func (c *Cluster) NewWriter(ctx context.Context, member Generation, topics []*Topic, placement Placement) (*Writer, error) {
	features, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, c.Client)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's features: %w", err)
	}
	w := &Writer{member: member, topics: topics, placement: placement}
	for _, f := range features.FinalizedFeatures {
		w.implicit = w.implicit || f.Name == "transaction.version" && f.MaxVersionLevel >= 2
	}
	// Later versions of the offset requests name topics by id. The other caps keep franz-go on the protocol
	// chosen here, even if the cluster is upgraded meanwhile.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetCommit.Int16(), 9)
	versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 5)
	if !w.implicit {
		versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
		versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 4)
		versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
	}
	if len(topics) == 0 {
		w.client, err = c.NewClient(kgo.MaxVersions(versions), kgo.WithHooks(&w.stray))
		return w, err
	}
	w.client, err = c.NewClient(
		kgo.MaxVersions(versions),
		kgo.TransactionalID(member.Instance),
		kgo.TransactionTimeout(transactionTimeout),
		kgo.ConcurrentTransactionsBackoff(2*time.Millisecond),
		kgo.StopProducerOnDataLossDetected(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.SnappyCompression()),
		kgo.ProducerBatchMaxBytesFn(w.batchLimit),
		kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(math.MaxInt32),
		kgo.WithHooks(&w.stray),
	)
	if err != nil {
		return nil, err
	}
	if _, _, err := w.client.ProducerID(ctx); err != nil {
		w.client.Close()
		return nil, fmt.Errorf("start transactional id %s: %w", member.Instance, err)
	}
	return w, nil
}

func (w *Writer) batchLimit(topic string) int32 {
	for _, t := range w.topics {
		if t.Name == topic {
			return int32(max(t.MaxBytes(), 512))
		}
	}
	return 1 << 20
}

// Commit writes the outboxes' records and the offsets in one transaction. The offsets must cover every
// partition that the records were made for, since they alone carry the generation check.
func (w *Writer) Commit(ctx context.Context, outboxes []*Outbox, offsets Offsets) error {
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout+5*time.Second)
	defer cancel()
	var err error
	if w.unpack(outboxes); len(w.records) == 0 {
		err = w.commitOffsets(ctx, offsets)
	} else {
		err = w.transact(ctx, offsets)
	}
	if w.stray.Load() {
		return errors.Join(errStray, err)
	}
	return err
}

func (w *Writer) unpack(outboxes []*Outbox) {
	var records, headers int
	for _, o := range outboxes {
		records, headers = records+o.records, headers+o.headers
	}
	clear(w.records)
	clear(w.headers)
	w.records, w.headers = slices.Grow(w.records[:0], records), slices.Grow(w.headers[:0], headers)
	now := time.UnixMilli(time.Now().UnixMilli())
	for _, o := range outboxes {
		w.headers = o.Each(w.headers, func(topic int, partition int32, key, value []byte, headers []codecs.Header) {
			w.records = w.records[:len(w.records)+1]
			r, t := &w.records[len(w.records)-1], w.topics[topic]
			r.Topic, r.Partition, r.Timestamp, r.Key, r.Value, r.Headers = t.Name, partition, now, key, value, headers
			if partition == ByKey {
				r.Partition = int32(w.placement.rule.Partition(r, int(t.Partitions)))
			}
		})
	}
}

func (w *Writer) transact(ctx context.Context, offsets Offsets) error {
	if err := w.client.BeginTransaction(); err != nil {
		return fmt.Errorf("begin a transaction: %w", err)
	}
	id, epoch, err := w.client.ProducerID(ctx)
	if err != nil {
		return fmt.Errorf("begin a transaction: %w", err)
	}
	note := w.note
	for i := range w.records {
		w.client.Produce(context.Background(), &w.records[i], note)
	}
	if err := w.client.Flush(ctx); err != nil {
		return fmt.Errorf("write %d records: %w", len(w.records), err)
	}
	// franz-go would commit the rest after a record has failed. Flush does not wait for the result of a
	// record that was refused before it was buffered, so count them.
	if err := w.awaitResults(ctx); err != nil {
		return err
	}
	if err := w.addOffsets(ctx, id, epoch, offsets); err != nil {
		return fmt.Errorf("add offsets to the transaction: %w", err)
	}
	if err := w.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return fmt.Errorf("end the transaction: %w", err)
	}
	return nil
}

func (w *Writer) note(r *kgo.Record, err error) {
	if err != nil {
		failure := fmt.Errorf("write to %s/%d: %w", r.Topic, r.Partition, err)
		w.failure.CompareAndSwap(nil, &failure)
	}
	w.results.Add(1)
}

func (w *Writer) awaitResults(ctx context.Context) error {
	for !w.results.CompareAndSwap(int64(len(w.records)), 0) {
		if err := Sleep(ctx, time.Millisecond); err != nil {
			return err
		}
	}
	if failure := w.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Instance returns the writer's transactional id.
func (w *Writer) Instance() string { return w.member.Instance }

// Next returns the offset after the nth record of the last commit.
func (w *Writer) Next(n int) int64 { return w.records[n].Offset + 1 }

// Close ends the writer. It tries to abort an open transaction, so that readers need not wait for its timeout.
func (w *Writer) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if w.client.AbortBufferedRecords(ctx) == nil {
		_ = w.client.EndTransaction(ctx, kgo.TryAbort) // the next writer, or the timeout, aborts it otherwise
	}
	w.client.Close()
}
