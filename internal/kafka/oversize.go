package kafka

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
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

// oversize is a batch that franz-go has stopped at. It is fetched again, and decompressed a piece at a time.
type oversize struct {
	*kgo.ErrDecompressTooLarge

	// The rest is set while it is open.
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
	*o = oversize{ErrDecompressTooLarge: o.ErrDecompressTooLarge}
}

func (o *oversize) open(ctx context.Context, c *Cluster) error {
	fetched, err := c.fetchBatch(ctx, o.Topic, o.Partition, o.Offset)
	if err != nil {
		return err
	}
	return o.read(fetched)
}

// read opens the batch with which an answer starts.
func (o *oversize) read(fetched *kmsg.FetchResponseTopicPartition) (err error) {
	o.fetched = fetched
	raw := fetched.RecordBatches
	if raw[crcAt-1] != 2 {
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

// fetchBatch returns an answer that starts with the batch that holds an offset.
func (c *Cluster) fetchBatch(ctx context.Context, topic string, partition int32, offset int64) (fetched *kmsg.FetchResponseTopicPartition, err error) {
	err = retry(ctx, func() error {
		found, err := c.Find(ctx, topic)
		if err != nil {
			return err
		}
		t := found[topic]
		if t == nil || partition >= t.Partitions || t.Leaders[partition] < 0 {
			return kerr.LeaderNotAvailable
		}
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = partition, offset, 1 // the first batch always comes whole
		req := kmsg.NewPtrFetchRequest()
		req.IsolationLevel = 1
		req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: t.ID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
		resp, err := req.RequestWith(ctx, c.Client.Broker(int(t.Leaders[partition])))
		if err != nil {
			return errors.Join(err, kerr.NetworkException)
		}
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return err
		}
		if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
			return kerr.ThrottlingQuotaExceeded
		}
		fetched = &resp.Topics[0].Partitions[0]
		if fetched.ErrorCode == 0 && len(fetched.RecordBatches) < crcAt {
			return kerr.OffsetNotAvailable
		}
		return kerr.ErrorForCode(fetched.ErrorCode)
	})
	return fetched, err
}

// piece returns the batch's next records, without those before from, and whether they were its last.
// It hands them to franz-go as an uncompressed batch, which then drops an aborted transaction's as usual.
func (o *oversize) piece(from int64) (piece kgo.FetchPartition, last bool) {
	opts := kgo.ProcessFetchPartitionOpts{
		Topic: o.Topic, Partition: o.Partition, Offset: from,
		IsolationLevel: kgo.ReadCommitted(), KeepControlRecords: true, DisableCRCValidation: o.records != nil,
	}
	answer := *o.fetched
	if o.records != nil {
		batch, err := o.nextRecords(from)
		if err != nil {
			return kgo.FetchPartition{Partition: o.Partition, Err: fmt.Errorf("the batch at offset %d: %w", o.Offset, err)}, false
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
