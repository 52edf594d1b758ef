package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/parallel"
)

// maxOpenBatches bounds the oversize batches that paused partitions keep half read.
const maxOpenBatches = 16

// compressed is a batch that came in a carrier.
type compressed struct {
	carrier *kgo.Record
	header  kmsg.RecordBatch
	// data is the decompressed records. wanted leaves out those before the reader's offset, and has count records.
	data, wanted []byte
	count        int
}

func (c *compressed) codec() kgo.CompressionCodecType {
	return kgo.CompressionCodecType(c.header.Attributes & codecBits)
}

func (c *compressed) release() {
	byteSlices.put(c.data)
	c.carrier.Recycle()
}

// answer returns the batch as a broker's answer, for franz-go to decode.
func (c *compressed) answer() *kmsg.FetchResponseTopicPartition {
	return &kmsg.FetchResponseTopicPartition{Partition: c.carrier.Partition, RecordBatches: c.carrier.Value}
}

// arrival is a batch that is fetched and not yet returned by a poll.
type arrival struct {
	batch *Batch
	// from is the first offset that is wanted.
	from int64
	// Unpacking sets one of these three.
	ready bool
	rest  *oversize
	err   error
}

type place struct {
	topic     string
	partition int32
}

func (a *arrival) place() place { return place{a.batch.Topic, a.batch.Partition} }

// plainRun bounds a batch of uncompressed records, so that several goroutines can prepare one partition's.
const plainRun = 1024

// receive queues what franz-go has fetched of a partition.
func (r *Reader) receive(p kgo.FetchTopicPartition) {
	from := r.next[p.Topic][p.Partition]
	for records := p.Records; len(records) > 0; {
		n := 1
		a := &arrival{from: from, batch: &Batch{Topic: p.Topic, Partition: p.Partition, Stable: p.LastStableOffset}}
		if isCarrier(records[0]) {
			a.batch.compressed = &compressed{carrier: records[0]}
			a.err = a.batch.compressed.header.ReadFrom(records[0].Value)
		} else {
			for n < min(len(records), plainRun) && !isCarrier(records[n]) {
				n++
			}
			a.batch.records = records[:n:n]
		}
		from, records = records[n-1].Offset+1, records[n:]
		r.arrivals = append(r.arrivals, a)
	}
	r.next[p.Topic][p.Partition] = from
}

// due returns the arrivals whose partitions are not paused, up to each partition's first oversize one.
func (r *Reader) due() (due []*arrival) {
	if len(r.arrivals) == 0 {
		return nil
	}
	stopped := map[place]bool{}
	for topic, partitions := range r.client.PauseFetchPartitions(nil) {
		for _, p := range partitions {
			stopped[place{topic, p}] = true
		}
	}
	for _, a := range r.arrivals {
		if len(stopped) == 0 || !stopped[a.place()] {
			due = append(due, a)
		}
		if a.rest != nil {
			stopped[a.place()] = true
		}
	}
	return due
}

// unpack decompresses and prepares about pollBytes of the arrivals at most, on several cores, and appends those that
// have nothing before them in their partitions to dst.
func (r *Reader) unpack(ctx context.Context, dst []*Batch, due []*arrival) ([]*Batch, error) {
	work := 0
	for _, a := range due {
		work += recordOverhead * len(a.batch.records)
		if c := a.batch.compressed; c != nil {
			work += r.buffers.expanded(len(c.header.Records))
		}
	}
	var unpacked atomic.Int64
	done := parallel.Each(ctx, "decoder", due, work, func(a *arrival) bool {
		return unpacked.Add(int64(r.unpackOne(a))) < pollBytes
	})

	behind := map[place]bool{}
	var large []*arrival
	for _, a := range due[:done] {
		switch {
		case len(behind) > 0 && behind[a.place()]:
		case a.err != nil:
			return dst, fmt.Errorf("read %s/%d at offset %d: %w", a.batch.Topic, a.batch.Partition, a.from, a.err)
		case a.rest != nil:
			behind[a.place()], large = true, append(large, a)
		default:
			dst, a.batch = appendBatch(dst, a.batch), nil
		}
	}
	var err error
	if len(large) > 0 {
		// Each open one holds a decompressor's window, so it goes first.
		open := slices.IndexFunc(large, func(a *arrival) bool { return a.rest.isOpen() })
		dst, err = r.appendPiece(dst, large[max(open, 0)])
	}
	r.arrivals = slices.DeleteFunc(r.arrivals, func(a *arrival) bool { return a.batch == nil })
	return dst, err
}

// appendBatch leaves out a batch that has no wanted record, as after compaction.
func appendBatch(dst []*Batch, b *Batch) []*Batch {
	if cursor := b.Cursor(); cursor.Left() == 0 {
		return dst
	}
	return append(dst, b)
}

// unpackOne returns how many bytes it has decompressed.
func (r *Reader) unpackOne(a *arrival) (size int) {
	if a.ready || a.rest != nil || a.err != nil {
		return 0
	}
	if c := a.batch.compressed; c != nil {
		size, a.err = r.decompress(a)
		if errors.Is(a.err, kgo.ErrMaxDecompress) {
			a.rest, a.err = new(oversize), nil
			r.sizer.expanded(len(c.header.Records), wholeBatchBytes)
			return wholeBatchBytes
		}
	}
	a.ready = a.err == nil
	if a.ready && r.prepare != nil {
		r.prepare(a.batch)
	}
	return size
}

func (r *Reader) decompress(a *arrival) (size int, err error) {
	c := a.batch.compressed
	data, err := r.sizer.decompressor.Decompress(c.header.Records, c.codec())
	if err != nil {
		return 0, err
	}
	r.buffers.learn(len(c.header.Records), len(data))
	if r.prepare == nil {
		size = len(data) + recordOverhead*int(c.header.NumRecords)
		r.sizer.expanded(len(c.header.Records), size)
		return size, r.decodeRecords(a, data)
	}
	size = len(data) + selectedOverhead*int(c.header.NumRecords)
	r.sizer.expanded(len(c.header.Records), size)
	c.data, c.wanted, c.count = data, data, int(c.header.NumRecords)
	for c.count > 0 {
		_, delta, _, rest, ok := cutRecord(c.wanted)
		if !ok || c.header.FirstOffset+delta >= a.from {
			break
		}
		c.wanted, c.count = rest, c.count-1
	}
	return size, nil
}

// decompressed is a decompressor whose work is done.
type decompressed []byte

func (d decompressed) Decompress([]byte, kgo.CompressionCodecType) ([]byte, error) { return d, nil }

// decodeRecords has franz-go make an object of each record.
func (r *Reader) decodeRecords(a *arrival, data []byte) error {
	b, c := a.batch, a.batch.compressed
	opts := kgo.ProcessFetchPartitionOpts{
		Topic: b.Topic, Partition: b.Partition, Offset: a.from, KeepControlRecords: true, DisableCRCValidation: true, Pools: r.pools,
	}
	decoded, next := kgo.ProcessFetchPartition(opts, c.answer(), decompressed(data), nil)
	if decoded.Err == nil && next <= c.carrier.Offset {
		return errors.New("a batch has a malformed record")
	}
	b.records, b.compressed = decoded.Records, nil
	c.release()
	return decoded.Err
}

// appendPiece appends the next records of an oversize batch.
func (r *Reader) appendPiece(dst []*Batch, a *arrival) ([]*Batch, error) {
	b := a.batch
	if !a.rest.isOpen() {
		r.limitOpenBatches()
		if err := a.rest.read(b.Topic, b.compressed.answer()); err != nil {
			return dst, fmt.Errorf("read %s/%d at offset %d: %w", b.Topic, b.Partition, a.from, err)
		}
	}
	piece, last := a.rest.piece(a.from)
	if piece.Err != nil {
		return dst, fmt.Errorf("read %s/%d: %w", b.Topic, b.Partition, piece.Err)
	}
	if last {
		a.rest.close()
		a.batch = nil
	}
	if len(piece.Records) == 0 {
		return dst, nil
	}
	a.from = piece.Records[len(piece.Records)-1].Offset + 1
	decoded := NewBatch(piece.Records, b.Stable)
	if r.prepare != nil {
		r.prepare(decoded)
	}
	return append(dst, decoded), nil
}

// limitOpenBatches makes room for one more. The one that it closes is later read again from its start.
func (r *Reader) limitOpenBatches() {
	var open []*oversize
	for _, a := range r.arrivals {
		if a.rest != nil && a.rest.isOpen() {
			open = append(open, a.rest)
		}
	}
	if len(open) >= maxOpenBatches {
		open[0].close()
	}
}
