package kafka

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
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

var scratches = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// run is the records of one batch. It has one of records and forwarded until it is sealed, and then batch.
type run struct {
	records   []byte
	forwarded *Batch
	batch     []byte
	// count is the number of records, and sequence that of the first.
	count, sequence int32
}

// add appends a record to the last run, or starts a new one if it does not fit.
func (p *partition) add(content []byte) {
	need, last := recordFraming+len(content), len(p.runs)-1
	if last < 0 || p.runs[last].forwarded != nil || batchHeader+len(p.runs[last].records)+need > p.limit {
		p.runs = append(p.runs, run{})
	}
	r := &p.runs[len(p.runs)-1]
	need += len(r.records)
	if need > cap(r.records) {
		old := r.records
		r.records = append(byteSlices.get(max(need, min(max(2*len(old), p.usual+p.usual/4), p.limit)))[:0], old...)
		byteSlices.put(old)
	}
	records := kbin.AppendVarint(r.records, int32(2+kbin.VarintLen(r.count)+len(content)))
	r.records = append(kbin.AppendVarint(append(records, 0, 0), r.count), content...)
	r.count++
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
	b.Release()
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
			runs, size, p.usual = append(runs, r), size+len(r.records), max(p.usual, len(r.records))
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
		ProducerID: w.id, ProducerEpoch: w.epoch, FirstSequence: r.sequence, NumRecords: r.count, Records: r.records,
	}
	if r.forwarded != nil {
		defer r.forwarded.Release()
		batch.Records, batch.Attributes = r.forwarded.compressed.header.Records, transactional|int16(w.codec)
	} else if w.compressor != nil && (len(r.records) > 4<<10 || w.flow.underQuota()) {
		// The broker sets up a decompressor for each batch, which a few records do not earn back, unless bytes are scarce.
		scratch := scratches.Get().(*bytes.Buffer)
		defer scratches.Put(scratch)
		scratch.Reset()
		scratch.Grow(len(r.records) + len(r.records)/4)
		if compressed, codec := w.compressor.Compress(scratch, r.records); compressed != nil && len(compressed) < len(r.records) {
			batch.Records, batch.Attributes = compressed, transactional|int16(codec)
		}
	}
	r.batch = batch.AppendTo(byteSlices.get(batchHeader + len(batch.Records))[:0])
	binary.BigEndian.PutUint32(r.batch[lengthAt:], uint32(len(r.batch)-lengthAt-4))
	binary.BigEndian.PutUint32(r.batch[crcAt:], crc32.Checksum(r.batch[crcAt+4:], castagnoli))
	byteSlices.put(r.records)
	r.records, r.forwarded = nil, nil
}
