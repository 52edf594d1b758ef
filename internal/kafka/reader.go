package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ErrGone reports records that Kafka deleted, or lost, before they were read.
var ErrGone = errors.New("unread records are gone")

const (
	// fetchBytes is about how much one fetch should hold once it is decompressed.
	fetchBytes = 3 << 20
	// fetchWait bounds how long a resumed partition waits for a fetch of idle ones to return.
	fetchWait = 200 * time.Millisecond
)

// Reader reads committed records from given offsets, and never jumps over missing ones.
type Reader struct {
	client  *kgo.Client
	next    Offsets
	buffers fetchBuffers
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

// NewReader starts reading. It keeps from. The caller should recycle each record when done with its bytes.
func (c *Cluster) NewReader(from Offsets) (*Reader, error) {
	return c.newReader(from, true)
}

func (c *Cluster) newReader(from Offsets, recycled bool) (*Reader, error) {
	partitions := map[string]map[int32]kgo.Offset{}
	for topic, offsets := range from {
		partitions[topic] = map[int32]kgo.Offset{}
		for p, offset := range offsets {
			partitions[topic][p] = kgo.NewOffset().At(offset)
		}
	}
	r := &Reader{next: from}
	var opts []kgo.Opt
	if recycled {
		opts = append(opts, kgo.WithPools(&r.buffers))
	}
	var err error
	r.client, err = c.NewClient(append(opts,
		kgo.ConsumePartitions(partitions),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(),
		kgo.FetchMaxWait(fetchWait),
		kgo.FetchMaxBytes(fetchBytes/16),
		kgo.WithHooks(&r.buffers),
	)...)
	return r, err
}

// Poll waits for records and appends them to dst.
func (r *Reader) Poll(ctx context.Context, dst []Chunk) (chunks []Chunk, err error) {
	fetches := r.client.PollFetches(ctx)
	if ctx.Err() != nil {
		return dst, context.Cause(ctx)
	}
	if limit, ok := r.buffers.fetchLimit(); ok {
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

// Next returns the offsets that Poll goes on from.
func (r *Reader) Next() Offsets { return r.next }
