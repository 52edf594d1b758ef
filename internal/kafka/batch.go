package kafka

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/parallel"
)

var compressions = map[string]struct {
	codec kgo.CompressionCodec
	code  kgo.CompressionCodecType
}{
	"snappy": {kgo.SnappyCompression(), kgo.CodecSnappy}, "lz4": {kgo.Lz4Compression(), kgo.CodecLz4},
	"zstd": {kgo.ZstdCompression(), kgo.CodecZstd}, "gzip": {kgo.GzipCompression(), kgo.CodecGzip},
	"none": {kgo.NoCompression(), kgo.CodecNone},
}

// CheckCompression refuses an unknown name.
func CheckCompression(name string) error {
	if _, ok := compressions[name]; !ok {
		return fmt.Errorf("--compression is %q, and must be snappy, lz4, zstd, gzip or none", name)
	}
	return nil
}

func newCompressor(name string) (kgo.Compressor, error) {
	if name == "snappy" {
		return framedSnappy{}, nil
	}
	return kgo.DefaultCompressor(compressions[name].codec)
}

// framedSnappy writes small blocks, as Java's producer does. A broker checks those in a buffer that it reuses,
// while for franz-go's single block it must allocate the whole batch.
type framedSnappy struct{}

func (framedSnappy) Compress(dst *bytes.Buffer, src []byte, _ ...kgo.CompressFlag) ([]byte, kgo.CompressionCodecType) {
	return xerial.Encode(dst.AvailableBuffer(), src), kgo.CodecSnappy
}

const (
	// batchBytes bounds a batch of several records, so that a reader can bound its memory.
	batchBytes = 1 << 20
	// A batch starts with its offset and length, and has its checksum at crcAt. A record's framing is at most
	// its length, attributes, timestamp and offset.
	lengthAt, magicAt, crcAt, lastDeltaAt   = 8, 16, 17, 23
	batchHeader, recordFraming              = 61, 12
	transactional, logAppendTime, codecBits = 0x10, 0x08, 0x07
	// forwardBytes is the size from which a batch is always worth a place of its own in a request.
	forwardBytes = 128 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// scratch is the room in which a batch is made.
type scratch struct {
	records    []byte
	compressed bytes.Buffer
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// run is the records of one batch. It has contents or forwarded until it is sealed, and then batch.
type run struct {
	// contents are in the outboxes. size is the most that they take as records.
	contents  [][]byte
	size      int
	forwarded *Batch
	batch     []byte
	// count is the number of records, and sequence that of the first.
	count, sequence int32
}

var contentSlices classes[[]byte]

// add appends a record to the last run, or starts a new one if it does not fit.
func (p *partition) add(content []byte) {
	need, last := recordFraming+len(content), len(p.runs)-1
	if last < 0 || p.runs[last].forwarded != nil || batchHeader+p.runs[last].size+need > p.limit {
		p.runs, last = append(p.runs, run{contents: contentSlices.get(p.usual + p.usual/4)[:0]}), last+1
	}
	r := &p.runs[last]
	r.contents, r.size, r.count = append(r.contents, content), r.size+need, r.count+1
}

// appendRecords encodes the run's records. Doing that only now leaves them in the cache for the compressor.
func (r *run) appendRecords(dst []byte) []byte {
	for i, content := range r.contents {
		dst = kbin.AppendVarint(dst, int32(2+kbin.VarintLen(int32(i))+len(content)))
		dst = append(kbin.AppendVarint(append(dst, 0, 0), int32(i)), content...)
	}
	return dst
}

// forward adds a fetched batch's records, and keeps their compression where that is a gain. A request has one batch
// for each partition, so many small batches would take more round trips than compressing them as one takes time.
func (w *Writer) forward(p *partition, b *Batch) {
	c := b.compressed
	worthwhile := len(c.data) >= forwardBytes || len(p.runs) < maxInFlight-1
	if worthwhile && c.codec() == w.codec && batchHeader+max(len(c.data), len(c.header.Records)) <= p.limit && w.flow.proven() {
		p.runs = append(p.runs, run{forwarded: b, count: c.header.NumRecords})
		return
	}
	b.eachContent(p.add)
}

// seal makes a batch of each of the partitions' runs, on several cores.
func (w *Writer) seal(partitions []*partition, now time.Time) {
	var runs []*run
	size := 0
	for _, p := range partitions {
		p.usual = 0
		for i := range p.runs {
			r := &p.runs[i]
			r.sequence, p.sequence = p.sequence, (p.sequence+r.count)&math.MaxInt32
			runs, size, p.usual = append(runs, r), size+r.size, max(p.usual, len(r.contents))
		}
	}
	parallel.Each(w.labels, "compressor", runs, size, func(r *run) bool {
		w.sealRun(r, now)
		return true
	})
}

func (w *Writer) sealRun(r *run, now time.Time) {
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, Attributes: transactional, LastOffsetDelta: r.count - 1,
		FirstTimestamp: now.UnixMilli(), MaxTimestamp: now.UnixMilli(),
		ProducerID: w.id, ProducerEpoch: w.epoch, FirstSequence: r.sequence, NumRecords: r.count,
	}
	if r.forwarded != nil {
		batch.Records, batch.Attributes = r.forwarded.compressed.header.Records, transactional|int16(w.codec)
	} else {
		s := scratches.Get().(*scratch)
		defer scratches.Put(s)
		s.records = r.appendRecords(slices.Grow(s.records[:0], r.size))
		records, codec := w.compress(s)
		batch.Records, batch.Attributes = records, transactional|int16(codec)
	}
	r.batch = batch.AppendTo(byteSlices.get(batchHeader + len(batch.Records))[:0])
	binary.BigEndian.PutUint32(r.batch[lengthAt:], uint32(len(r.batch)-lengthAt-4))
	binary.BigEndian.PutUint32(r.batch[crcAt:], crc32.Checksum(r.batch[crcAt+4:], castagnoli))
	clear(r.contents)
	contentSlices.put(r.contents)
	r.contents, r.forwarded = nil, nil
}

// compress returns a scratch's records, compressed if that is a gain.
func (w *Writer) compress(s *scratch) ([]byte, kgo.CompressionCodecType) {
	// The broker sets up a decompressor for each batch, which a few records do not earn back, unless bytes are scarce.
	if w.compressor == nil || len(s.records) <= 4<<10 && !w.flow.underQuota() {
		return s.records, kgo.CodecNone
	}
	s.compressed.Reset()
	s.compressed.Grow(len(s.records) + len(s.records)/4)
	compressed, codec := w.compressor.Compress(&s.compressed, s.records)
	if compressed == nil || len(compressed) >= len(s.records) {
		return s.records, kgo.CodecNone
	}
	return compressed, codec
}
