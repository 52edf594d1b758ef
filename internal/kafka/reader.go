package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ErrGone reports records that Kafka deleted, or lost, before they were read.
var ErrGone = errors.New("unread records are gone")

// fetchWait bounds how long a resumed partition waits for a fetch of idle ones to return.
const fetchWait = 200 * time.Millisecond

// Reader reads committed records from given offsets, and never jumps over missing ones.
type Reader struct {
	client  *kgo.Client
	next    Offsets
	buffers fetchBuffers
	pools   []kgo.Pool
	sizer   *fetchSizer
	// arrivals are in the order of their offsets within each partition.
	arrivals []*arrival
	// prepare is nil unless records are read through cursors.
	prepare func(*Batch)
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

// NewBatchReader is NewReader for a caller of [Reader.PollBatches]. prepare gets each batch before that returns it,
// on several goroutines at once.
func (c *Cluster) NewBatchReader(from Offsets, prepare func(*Batch)) (*Reader, error) {
	r, err := c.newReader(from, true)
	if err == nil {
		r.prepare = prepare
	}
	return r, err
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
		r.pools = []kgo.Pool{&r.buffers}
		opts = append(opts, kgo.WithPools(r.pools...))
	}
	var err error
	if r.sizer, err = newFetchSizer(opts...); err != nil {
		return nil, err
	}
	r.client, err = c.NewClient(append(opts,
		kgo.ConsumePartitions(partitions),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(),
		kgo.FetchMaxWait(fetchWait),
		kgo.FetchMaxBytes(firstFetchLimit),
		kgo.WithDecompressor(r.sizer),
		kgo.WithHooks(r.sizer),
	)...)
	r.sizer.client.Store(r.client)
	return r, err
}

// Poll waits for records and appends them to dst. It may return none.
func (r *Reader) Poll(ctx context.Context, dst []Chunk) ([]Chunk, error) {
	batches, err := r.PollBatches(ctx, nil)
	for i, b := range batches {
		if i > 0 && batches[i-1].Partition == b.Partition && batches[i-1].Topic == b.Topic {
			last := &dst[len(dst)-1]
			last.Records, last.Stable = append(last.Records, b.records...), b.Stable
		} else {
			dst = append(dst, Chunk{b.Topic, b.Partition, b.records, b.Stable})
		}
	}
	return dst, err
}

// PollBatches waits for batches and appends them to dst. It may return none. The caller should release each.
func (r *Reader) PollBatches(ctx context.Context, dst []*Batch) ([]*Batch, error) {
	due := r.due()
	var failure error
	if len(due) == 0 {
		r.fetch(ctx).EachPartition(func(p kgo.FetchTopicPartition) {
			if errors.Is(p.Err, errPollFull) {
				return
			}
			if err := r.check(p); err != nil {
				failure = err
			} else {
				r.receive(p)
			}
		})
		due = r.due()
	}
	if ctx.Err() != nil {
		return dst, context.Cause(ctx)
	}
	dst, err := r.unpack(ctx, dst, due)
	r.sizer.polled()
	return dst, cmp.Or(failure, err)
}

// fetch returns what franz-go has. It waits only briefly while a partition that has arrivals may be resumed at any time.
func (r *Reader) fetch(ctx context.Context) kgo.Fetches {
	if len(r.arrivals) == 0 {
		return r.client.PollFetches(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
	defer cancel()
	return slices.DeleteFunc(r.client.PollFetches(ctx), func(f kgo.Fetch) bool {
		return ctx.Err() != nil && errors.Is(kgo.Fetches{f}.Err0(), ctx.Err()) && f.Topics[0].Topic == ""
	})
}

func (r *Reader) check(p kgo.FetchTopicPartition) error {
	next := r.next[p.Topic][p.Partition]
	_, truncated := errors.AsType[*kgo.ErrDataLoss](p.Err)
	jumped := len(p.Records) > 0 && firstOffset(p.Records[0]) > next && p.LogStartOffset > next
	if truncated || jumped || errors.Is(p.Err, kerr.OffsetOutOfRange) {
		return fmt.Errorf("%s/%d at offset %d: %w", p.Topic, p.Partition, next, errors.Join(ErrGone, p.Err))
	} else if p.Err != nil {
		return fmt.Errorf("read %s/%d: %w", p.Topic, p.Partition, p.Err)
	}
	return nil
}

func firstOffset(r *kgo.Record) int64 {
	if isCarrier(r) {
		return int64(binary.BigEndian.Uint64(r.Value))
	}
	return r.Offset
}

// Pause stops fetching partitions.
func (r *Reader) Pause(partitions map[string][]int32) { r.client.PauseFetchPartitions(partitions) }

// Resume undoes Pause.
func (r *Reader) Resume(partitions map[string][]int32) { r.client.ResumeFetchPartitions(partitions) }

// Close ends the reader.
func (r *Reader) Close() {
	r.client.Close()
	for _, a := range r.arrivals {
		if a.rest != nil {
			a.rest.close()
		}
	}
}

// Next returns the offsets that the next fetch goes on from.
func (r *Reader) Next() Offsets { return r.next }
