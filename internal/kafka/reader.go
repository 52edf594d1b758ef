package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ErrGone reports records that Kafka deleted, or lost, before they were read.
var ErrGone = errors.New("unread records are gone")

const (
	// maxOpenBatches bounds the oversize batches that paused partitions keep half read.
	maxOpenBatches = 16
	// fetchWait bounds how long a resumed partition waits for a fetch of idle ones to return.
	fetchWait = 200 * time.Millisecond
)

// Reader reads committed records from given offsets, and never jumps over missing ones.
type Reader struct {
	client   *kgo.Client
	next     Offsets
	buffers  fetchBuffers
	cluster  *Cluster
	sizer    *fetchSizer
	oversize []*oversize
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
	r := &Reader{next: from, cluster: c}
	var opts []kgo.Opt
	if recycled {
		opts = append(opts, kgo.WithPools(&r.buffers))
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
		kgo.WithHooks(&r.buffers, r.sizer),
	)...)
	r.sizer.client.Store(r.client)
	return r, err
}

// Poll waits for records and appends them to dst. It may return none.
func (r *Reader) Poll(ctx context.Context, dst []Chunk) ([]Chunk, error) {
	batch := r.nextOversize()
	fetches := r.fetch(ctx, batch != nil)
	if ctx.Err() != nil {
		return dst, context.Cause(ctx)
	}
	r.sizer.polled()
	var err error
	keep := func(p kgo.FetchTopicPartition) {
		if failure := r.check(p); failure != nil {
			err = failure
		} else if len(p.Records) > 0 {
			r.next[p.Topic][p.Partition] = p.Records[len(p.Records)-1].Offset + 1
			dst = append(dst, Chunk{p.Topic, p.Partition, p.Records, p.LastStableOffset})
		}
	}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if tooLarge, ok := errors.AsType[*kgo.ErrDecompressTooLarge](p.Err); ok {
			r.oversize = append(r.oversize, &oversize{ErrDecompressTooLarge: tooLarge})
		} else if !errors.Is(p.Err, errPollFull) {
			keep(p)
		}
	})
	if batch != nil {
		keep(kgo.FetchTopicPartition{Topic: batch.Topic, FetchPartition: r.readOversize(ctx, batch)})
	}
	return dst, err
}

// fetch returns what franz-go has. It does not wait if there is other work, and only briefly while an oversize
// batch may be resumed at any time.
func (r *Reader) fetch(ctx context.Context, busy bool) kgo.Fetches {
	if busy {
		return r.client.PollFetches(nil) //nolint:staticcheck // franz-go's way to poll without waiting
	}
	if len(r.oversize) == 0 {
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
	jumped := len(p.Records) > 0 && p.Records[0].Offset > next && p.LogStartOffset > next
	if truncated || jumped || errors.Is(p.Err, kerr.OffsetOutOfRange) {
		return fmt.Errorf("%s/%d at offset %d: %w", p.Topic, p.Partition, next, errors.Join(ErrGone, p.Err))
	} else if p.Err != nil {
		return fmt.Errorf("read %s/%d: %w", p.Topic, p.Partition, p.Err)
	}
	return nil
}

// nextOversize returns the oversize batch to read on in, if one's partition is not paused. It prefers one that
// is open, since each holds a decompressor's window.
func (r *Reader) nextOversize() *oversize {
	if len(r.oversize) == 0 {
		return nil
	}
	paused := r.client.PauseFetchPartitions(nil)
	var waiting *oversize
	var idle []*oversize
	for _, o := range r.oversize {
		switch isPaused := slices.Contains(paused[o.Topic], o.Partition); {
		case !isPaused && o.isOpen():
			return o
		case !isPaused && waiting == nil:
			waiting = o
		case o.isOpen():
			idle = append(idle, o)
		}
	}
	if waiting != nil && len(idle) >= maxOpenBatches {
		idle[0].close()
	}
	return waiting
}

// readOversize returns a batch's next piece. After the last, franz-go takes the partition over again.
func (r *Reader) readOversize(ctx context.Context, o *oversize) kgo.FetchPartition {
	if !o.isOpen() {
		if err := o.open(ctx, r.cluster); err != nil {
			o.close()
			return kgo.FetchPartition{Partition: o.Partition, Err: err}
		}
	}
	next := r.next[o.Topic][o.Partition]
	piece, last := o.piece(next)
	if last && piece.Err == nil {
		if n := len(piece.Records); n > 0 {
			next = piece.Records[n-1].Offset + 1
		}
		o.close()
		r.oversize = slices.DeleteFunc(r.oversize, func(other *oversize) bool { return other == o })
		r.client.SetOffsets(map[string]map[int32]kgo.EpochOffset{o.Topic: {o.Partition: {Epoch: o.Epoch, Offset: max(o.NextOffset, next)}}})
	}
	return piece
}

// Pause stops fetching partitions.
func (r *Reader) Pause(partitions map[string][]int32) { r.client.PauseFetchPartitions(partitions) }

// Resume undoes Pause.
func (r *Reader) Resume(partitions map[string][]int32) { r.client.ResumeFetchPartitions(partitions) }

// Close ends the reader.
func (r *Reader) Close() {
	r.client.Close()
	for _, o := range r.oversize {
		o.close()
	}
}

// Next returns the offsets that Poll goes on from.
func (r *Reader) Next() Offsets { return r.next }
