package kafka

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// wholeBatchBytes is the most that a batch may expand to in one piece. A broker limits only its compressed size.
	wholeBatchBytes = 8 << 20
	pieceBytes      = 1 << 20
	// longestRecord guards against a corrupt length. A record is always held whole.
	longestRecord = 1 << 30
)

// oversize is a batch that is decompressed a piece at a time. The zero value is closed.
type oversize struct {
	topic   string
	fetched *kmsg.FetchResponseTopicPartition
	batch   kmsg.RecordBatch
	// records is nil if the batch's format cannot be read in pieces.
	records    *bufio.Reader
	unread     int32
	closeCodec func()
}

func (o *oversize) isOpen() bool { return o.fetched != nil }

func (o *oversize) close() {
	if o.closeCodec != nil {
		o.closeCodec()
	}
	*o = oversize{}
}

// read opens the batch with which an answer starts.
func (o *oversize) read(topic string, fetched *kmsg.FetchResponseTopicPartition) (err error) {
	o.topic, o.fetched = topic, fetched
	raw := fetched.RecordBatches
	if raw[magicAt] != 2 {
		return nil // a message set from before Kafka 0.11
	}
	if err := o.batch.ReadFrom(raw); err != nil {
		return err
	}
	if crc32.Checksum(raw[crcAt+4:lengthAt+4+o.batch.Length], castagnoli) != uint32(o.batch.CRC) {
		return kerr.CorruptMessage
	}
	var records io.Reader
	switch compressed := bytes.NewReader(o.batch.Records); kgo.CompressionCodecType(o.batch.Attributes & codecBits) {
	case kgo.CodecGzip:
		records, err = gzip.NewReader(compressed)
	case kgo.CodecLz4:
		records = lz4.NewReader(compressed)
	case kgo.CodecZstd:
		var decoder *zstd.Decoder
		decoder, err = zstd.NewReader(compressed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true))
		records, o.closeCodec = decoder, decoder.Close
	default:
		return nil // snappy expands about twenty times at most
	}
	o.records, o.unread = bufio.NewReader(records), o.batch.NumRecords
	return err
}

// piece returns the batch's next records, without those before from, and whether they were its last.
// It hands them to franz-go as an uncompressed batch, which then drops an aborted transaction's as usual.
func (o *oversize) piece(from int64) (piece kgo.FetchPartition, last bool) {
	opts := kgo.ProcessFetchPartitionOpts{
		Topic: o.topic, Partition: o.fetched.Partition, Offset: from,
		IsolationLevel: kgo.ReadCommitted(), KeepControlRecords: true, DisableCRCValidation: o.records != nil,
	}
	answer := *o.fetched
	if o.records != nil {
		batch, err := o.nextRecords(from)
		if err != nil {
			return kgo.FetchPartition{Partition: o.fetched.Partition, Err: fmt.Errorf("the batch at offset %d: %w", o.batch.FirstOffset, err)}, false
		}
		answer.RecordBatches = batch
	}
	piece, _ = kgo.ProcessFetchPartition(opts, &answer, kgo.DefaultDecompressor(), nil)
	return piece, o.unread == 0
}

// nextRecords returns a batch with about pieceBytes of records from an offset on.
func (o *oversize) nextRecords(from int64) ([]byte, error) {
	batch := o.batch
	batch.Attributes, batch.NumRecords, batch.Records = batch.Attributes&^codecBits, 0, nil
	data := bytes.NewBuffer(make([]byte, batchHeader, pieceBytes+pieceBytes/8))
	for ; o.unread > 0 && data.Len()+recordOverhead*int(batch.NumRecords) < pieceBytes; o.unread-- {
		length, err := binary.ReadVarint(o.records)
		if err != nil {
			return nil, err
		} else if length < 1 || length > longestRecord {
			return nil, fmt.Errorf("a record has %d bytes", length)
		}
		start := data.Len()
		data.Write(binary.AppendVarint(data.AvailableBuffer(), length))
		data.Grow(int(length))
		record := data.AvailableBuffer()[:length]
		if _, err := io.ReadFull(o.records, record); err != nil {
			return nil, err
		}
		fields := kbin.Reader{Src: record[1:]} // after the attributes
		fields.Varlong()                       // the timestamp
		if batch.FirstOffset+int64(fields.Varint()) < from {
			data.Truncate(start)
			continue
		}
		data.Write(record)
		batch.NumRecords++
	}
	batch.Length = int32(data.Len() - lengthAt - 4)
	batch.AppendTo(data.Bytes()[:0]) // the header, in the room that was left for it
	return data.Bytes(), nil
}
