package kafka_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// swollen is a topic of batches that expand enormously.
type swollen struct {
	t       *testing.T
	env     *testenv.Cluster
	cluster *kafka.Cluster
	topic   *kafka.Topic
}

func newSwollen(t *testing.T, partitions int32) *swollen {
	s := &swollen{t: t, env: testenv.Kafka(t)}
	name := s.env.Name("swollen")
	s.env.CreateTopic(name, partitions, nil)
	var err error
	s.cluster, err = kafka.Dial(t.Context(), s.env.Conn)
	s.check(err)
	t.Cleanup(s.cluster.Close)
	s.topic, err = s.cluster.Describe(t.Context(), name)
	s.check(err)
	return s
}

func (s *swollen) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// batch compresses n records of size zeros as a stream, so that the test itself never holds them.
func (s *swollen) batch(codec kgo.CompressionCodecType, n, size int) []byte {
	var compressed bytes.Buffer
	var w io.WriteCloser
	switch codec {
	case kgo.CodecGzip:
		w = gzip.NewWriter(&compressed)
	case kgo.CodecLz4:
		lz := lz4.NewWriter(&compressed)
		s.check(lz.Apply(lz4.BlockSizeOption(lz4.Block64Kb)))
		w = lz
	case kgo.CodecZstd:
		var err error
		w, err = zstd.NewWriter(&compressed, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(2<<20))
		s.check(err)
	default:
		w = &snappyBlock{to: &compressed}
	}
	var encoded []byte
	record := kmsg.Record{Value: make([]byte, size)}
	for i := range n {
		record.OffsetDelta, record.Key, record.Length = int32(i), fmt.Append(nil, i), 0
		encoded = record.AppendTo(encoded[:0])
		_, err := w.Write(binary.AppendVarint(nil, int64(len(encoded)-1)))
		s.check(err)
		_, err = w.Write(encoded[1:])
		s.check(err)
	}
	s.check(w.Close())
	now := time.Now().UnixMilli()
	batch := (&kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, Attributes: int16(codec), LastOffsetDelta: int32(n - 1), FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: int32(n), Records: compressed.Bytes(),
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

type snappyBlock struct {
	bytes.Buffer
	to *bytes.Buffer
}

func (b *snappyBlock) Close() error {
	_, err := b.to.Write(s2.EncodeSnappy(nil, b.Bytes()))
	return err
}

func (s *swollen) produce(partition int32, batch []byte) {
	s.t.Helper()
	req := kmsg.NewPtrProduceRequest()
	req.Acks, req.TimeoutMillis = -1, 30_000
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: s.topic.Name, TopicID: s.topic.ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}}}
	s.check(s.env.Client.Ping(s.t.Context()))
	resp, err := req.RequestWith(s.t.Context(), s.env.Client.Broker(int(s.topic.Leaders[partition])))
	s.check(err)
	s.check(kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode))
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// The test is not parallel, since it measures the process's heap.
func TestMemoryStaysBoundedWhateverBatchesExpandTo(t *testing.T) {
	const size = 64 << 10
	for name, c := range map[string]struct{ partitions, batches, records int }{
		"many small batches on 12 partitions": {12, 8, 64},
		"a large batch on 12 partitions":      {12, 1, 400},
		"one huge batch":                      {1, 1, 4000},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSwollen(t, int32(c.partitions))
			batch := s.batch(kgo.CodecZstd, c.records, size)
			if ratio := c.records * size / len(batch); ratio < 1500 {
				t.Fatalf("the batch expands only %d times", ratio)
			}
			for i := range c.partitions * c.batches {
				s.produce(int32(i%c.partitions), batch)
			}
			spans, err := s.cluster.Spans(t.Context(), s.topic.Name)
			s.check(err)
			before, next, total := liveHeap(), map[int32]int64{}, 0
			s.check(s.cluster.ReadChunks(t.Context(), s.topic.Name, spans, func(p int32, records []*kgo.Record, _ int64) error {
				for _, r := range records {
					if r.Offset != next[p] || string(r.Key) != fmt.Sprint(r.Offset%int64(c.records)) || len(r.Value) != size {
						return fmt.Errorf("%d@%d has key %s and %d bytes; want offset %d", p, r.Offset, r.Key, len(r.Value), next[p])
					}
					next[p]++
					total++
					if total%500 != 1 {
						continue
					}
					if grown := liveHeap() - before; grown > 80<<20 {
						return fmt.Errorf("the reader holds %d MiB", grown>>20)
					}
				}
				return nil
			}))
			if want := c.partitions * c.batches * c.records; total != want {
				t.Errorf("read %d records of %d", total, want)
			}
		})
	}
}

func TestAStageHoldsLittleOfBatchesThatExpand(t *testing.T) {
	const partitions, records = 12, 400
	s := newSwollen(t, partitions)
	batch := s.batch(kgo.CodecZstd, records, 64<<10)
	for p := range int32(partitions) {
		s.produce(p, batch)
	}
	p := stagetest.On(t, s.env, partitions)
	var mu sync.Mutex
	var handled, peak int64
	before := liveHeap()
	p.Start(stagetest.Graph{Config: p.Config, Graph: goka.DefineGroup(goka.Group(p.Config.Name+".slow"),
		pipeline.Input(goka.Stream(s.topic.Name), new(codec.Bytes), func(goka.Context, any) {
			mu.Lock()
			defer mu.Unlock()
			handled++
			if handled%400 == 1 {
				time.Sleep(100 * time.Millisecond) // a slow handler, so that the inboxes fill and pause
				peak = max(peak, liveHeap()-before)
			}
		}))}).Drain().Stop()
	if handled != partitions*records || peak > 120<<20 {
		t.Errorf("handled %d records, and held %d MiB", handled, peak>>20)
	}
}

func TestAnOversizeBatchIsReadFromItsMiddleInEveryCodec(t *testing.T) {
	t.Parallel()
	const records, size, from = 150, 64 << 10, 70
	s := newSwollen(t, 1)
	codecs := []kgo.CompressionCodecType{kgo.CodecGzip, kgo.CodecLz4, kgo.CodecSnappy, kgo.CodecZstd}
	for _, codec := range codecs {
		s.produce(0, s.batch(codec, records, size))
	}
	s.produce(0, s.batch(kgo.CodecZstd, records, 1))
	end := int64(records * (len(codecs) + 1))

	r, err := s.cluster.NewReader(kafka.Offsets{s.topic.Name: {0: from}})
	s.check(err)
	defer r.Close()
	all := map[string][]int32{s.topic.Name: {0}}
	for next := int64(from); next < end; {
		chunks, err := r.Poll(t.Context(), nil)
		s.check(err)
		for _, chunk := range chunks {
			for _, record := range chunk.Records {
				if record.Offset != next || string(record.Key) != fmt.Sprint(next%records) {
					t.Fatalf("offset %d has key %s; want offset %d", record.Offset, record.Key, next)
				}
				next++
				record.Recycle()
			}
		}
		if len(chunks) > 0 && next < records {
			r.Pause(all)
			if chunks, err := r.Poll(t.Context(), nil); len(chunks) > 0 || err != nil {
				t.Fatalf("a paused partition gave %d chunks and %v", len(chunks), err)
			}
			r.Resume(all)
		}
	}
}

func TestAnAbortedOversizeBatchStaysUnseen(t *testing.T) {
	t.Parallel()
	s := newSwollen(t, 1)
	producer, err := s.env.Conn.Franz(kgo.TransactionalID(s.topic.Name), kgo.DefaultProduceTopic(s.topic.Name), kgo.ManualFlushing(),
		kgo.ProducerBatchMaxBytes(32<<20), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	s.check(err)
	defer producer.Close()
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		s.check(producer.BeginTransaction())
		failure := kgo.AbortingFirstErrPromise(producer)
		for range 10 {
			producer.Produce(t.Context(), &kgo.Record{Key: fmt.Append(nil, end), Value: make([]byte, 1<<20)}, failure.Promise())
		}
		s.check(producer.Flush(t.Context()))
		s.check(failure.Err())
		s.check(producer.EndTransaction(t.Context(), end))
	}
	seen := map[string]int{}
	s.check(s.cluster.ReadChunks(t.Context(), s.topic.Name, map[int32]kafka.Span{0: {To: 22}}, func(_ int32, records []*kgo.Record, _ int64) error {
		for _, r := range records {
			seen[string(r.Key)]++
		}
		return nil
	}))
	if len(seen) != 1 || seen[fmt.Sprint(kgo.TryCommit)] != 10 {
		t.Errorf("read %v", seen)
	}
}
