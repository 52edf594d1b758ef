package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
)

// ErrGone reports records that Kafka deleted, or lost, before they were read.
var ErrGone = errors.New("unread records are gone")

const (
	// fetchBytes is about how much one fetch should hold once it is decompressed.
	fetchBytes = 6 << 20
	// fetchWait bounds how long a resumed partition waits for a fetch of idle ones to return.
	fetchWait = 200 * time.Millisecond
)

// Reader reads committed records from given offsets, and never jumps over missing ones.
type Reader struct {
	client *kgo.Client
	next   Offsets
	sizes  fetchSizes
}

// Chunk is a run of records of one partition. Transaction markers are among them, so that a reader's
// position can reach the end.
type Chunk struct {
	Topic     string
	Partition int32
	Records   []*kgo.Record
	// Stable is the offset up to which the partition could be read at the time.
	Stable int64
}

// fetchSizes learns how well the data compresses, since Kafka limits a fetch by its compressed size.
type fetchSizes struct{ compressed, plain atomic.Int64 }

func (s *fetchSizes) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	s.compressed.Add(int64(m.CompressedBytes))
	s.plain.Add(int64(m.UncompressedBytes + 256*m.NumRecords))
}

// NewReader starts reading. It keeps from. The caller should recycle each record when done with its bytes.
func (c *Cluster) NewReader(from Offsets) (*Reader, error) {
	buffers := new(fetchBuffers)
	return c.newReader(from, kgo.WithPools(buffers), kgo.WithHooks(buffers))
}

func (c *Cluster) newReader(from Offsets, opts ...kgo.Opt) (*Reader, error) {
	partitions := map[string]map[int32]kgo.Offset{}
	for topic, offsets := range from {
		partitions[topic] = map[int32]kgo.Offset{}
		for p, offset := range offsets {
			partitions[topic][p] = kgo.NewOffset().At(offset)
		}
	}
	r := &Reader{next: from}
	var err error
	r.client, err = c.NewClient(append(opts,
		kgo.ConsumePartitions(partitions),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(),
		kgo.FetchMaxWait(fetchWait),
		kgo.FetchMaxBytes(fetchBytes/16),
		kgo.WithHooks(&r.sizes),
	)...)
	return r, err
}

// Poll waits for records and appends them to dst.
func (r *Reader) Poll(ctx context.Context, dst []Chunk) (chunks []Chunk, err error) {
	fetches := r.client.PollFetches(ctx)
	if ctx.Err() != nil {
		return dst, context.Cause(ctx)
	}
	if r.sizes.plain.Load() > fetchBytes/4 {
		limit := max(int32(fetchBytes*r.sizes.compressed.Swap(0)/r.sizes.plain.Swap(0)), 16<<10)
		r.client.UpdateFetchMaxBytes(limit, limit/2)
	}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		next := r.next[p.Topic][p.Partition]
		_, truncated := errors.AsType[*kgo.ErrDataLoss](p.Err)
		jumped := len(p.Records) > 0 && p.Records[0].Offset > next && p.LogStartOffset > next
		switch {
		case truncated || jumped || errors.Is(p.Err, kerr.OffsetOutOfRange):
			err = fmt.Errorf("%s/%d at offset %d: %w", p.Topic, p.Partition, next, errors.Join(ErrGone, p.Err))
		case p.Err != nil:
			err = fmt.Errorf("read %s/%d: %w", p.Topic, p.Partition, p.Err)
		case len(p.Records) > 0:
			r.next[p.Topic][p.Partition] = p.Records[len(p.Records)-1].Offset + 1
			dst = append(dst, Chunk{p.Topic, p.Partition, p.Records, p.LastStableOffset})
		}
	})
	return dst, err
}

// Pause stops fetching partitions.
func (r *Reader) Pause(partitions map[string][]int32) { r.client.PauseFetchPartitions(partitions) }

// Resume undoes Pause.
func (r *Reader) Resume(partitions map[string][]int32) { r.client.ResumeFetchPartitions(partitions) }

// Close ends the reader.
func (r *Reader) Close() { r.client.Close() }

// Forever is a [Span] end that is never reached.
const Forever = math.MaxInt64

// Span is the offsets from From up to, and without, To.
type Span struct{ From, To int64 }

// ReadChunks gives visit each partition's committed records within its span, with no markers, and the offset
// that follows them. It returns when every span is read.
func (c *Cluster) ReadChunks(ctx context.Context, topic string, spans map[int32]Span,
	visit func(partition int32, records []*kgo.Record, next int64) error,
) error {
	from := Offsets{}
	for p, span := range spans {
		if span.From < span.To {
			from.Set(topic, p, span.From)
		}
	}
	left := len(from[topic])
	if left == 0 {
		return nil
	}
	r, err := c.newReader(from)
	if err != nil {
		return err
	}
	defer r.Close()
	for left > 0 {
		chunks, err := r.Poll(ctx, nil)
		if err != nil {
			return err
		}
		for _, chunk := range chunks {
			to := spans[chunk.Partition].To
			next := min(chunk.Records[len(chunk.Records)-1].Offset+1, to)
			data := chunk.Records[:0]
			for _, record := range chunk.Records {
				if record.Offset < to && !record.Attrs.IsControl() {
					data = append(data, record)
				}
			}
			if err := visit(chunk.Partition, data, next); err != nil {
				return err
			}
			if next == to {
				left--
				r.Pause(map[string][]int32{topic: {chunk.Partition}})
			}
		}
	}
	return nil
}

// Read is [Cluster.ReadChunks], one record at a time. The record's bytes may be kept, but not the record.
func (c *Cluster) Read(ctx context.Context, topic string, spans map[int32]Span, visit func(*codecs.Record) error) error {
	var record codecs.Record
	return c.ReadChunks(ctx, topic, spans, func(_ int32, records []*kgo.Record, _ int64) error {
		for _, r := range records {
			record = codecs.FromKafka(r)
			if err := visit(&record); err != nil {
				return err
			}
		}
		return nil
	})
}

// Spans returns what each partition of a topic holds now, open transactions included.
func (c *Cluster) Spans(ctx context.Context, topic string) (map[int32]Span, error) {
	starts, err := c.Starts(ctx, topic)
	if err != nil {
		return nil, err
	}
	ends, err := c.Ends(ctx, topic)
	spans := map[int32]Span{}
	for p, end := range ends[topic] {
		spans[p] = Span{starts[topic][p], end}
	}
	return spans, err
}

// ReadAll reads all that a topic holds now.
func (c *Cluster) ReadAll(ctx context.Context, topic string, visit func(*codecs.Record) error) error {
	spans, err := c.Spans(ctx, topic)
	if err != nil {
		return err
	}
	return c.Read(ctx, topic, spans, visit)
}

// Next returns the offsets that Poll goes on from.
func (r *Reader) Next() Offsets { return r.next }
