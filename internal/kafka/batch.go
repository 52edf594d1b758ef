package kafka

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"sync"
	"time"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var compressions = map[string]kgo.CompressionCodec{
	"snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	"gzip": kgo.GzipCompression(), "none": kgo.NoCompression(),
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
	return kgo.DefaultCompressor(compressions[name])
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
	lengthAt, crcAt, batchHeader, recordFraming = 8, 17, 61, 12
	transactional, codecBits                    = 0x10, 0x07
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

var scratches = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// run is the records of one batch, not yet compressed.
type run struct {
	records []byte
	count   int32
}

// add appends a record to the last run, or starts a new one if it does not fit.
func (p *partition) add(content []byte) {
	need := recordFraming + len(content)
	if len(p.runs) == 0 || batchHeader+len(p.runs[len(p.runs)-1].records)+need > p.limit {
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

// seal makes a batch of the partition's first run.
func (w *Writer) seal(p *partition, now time.Time) {
	scratch := scratches.Get().(*bytes.Buffer)
	defer scratches.Put(scratch)
	records, n := p.runs[0].records, p.runs[0].count
	p.runs[0].records, p.usual = nil, len(records)
	defer byteSlices.put(records)
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, Attributes: transactional, LastOffsetDelta: n - 1,
		FirstTimestamp: now.UnixMilli(), MaxTimestamp: now.UnixMilli(),
		ProducerID: w.id, ProducerEpoch: w.epoch, FirstSequence: p.sequence, NumRecords: n, Records: records,
	}
	// The broker sets up a decompressor for each batch, which a few records do not earn back, unless bytes are scarce.
	if w.compressor != nil && (len(records) > 4<<10 || w.flow.underQuota()) {
		scratch.Reset()
		scratch.Grow(len(records) + len(records)/4)
		if compressed, codec := w.compressor.Compress(scratch, records); compressed != nil && len(compressed) < len(records) {
			batch.Records, batch.Attributes = compressed, transactional|int16(codec)
		}
	}
	p.batch = batch.AppendTo(byteSlices.get(batchHeader + len(batch.Records))[:0])
	binary.BigEndian.PutUint32(p.batch[lengthAt:], uint32(len(p.batch)-lengthAt-4))
	binary.BigEndian.PutUint32(p.batch[crcAt:], crc32.Checksum(p.batch[crcAt+4:], castagnoli))
}
