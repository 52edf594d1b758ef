package share

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/kafka"
)

func TestRecordsArriveWholeInEveryCompression(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run()
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		var sent []*kgo.Record
		parts := [][]byte{nil, {}, bytes.Repeat([]byte("\x00é"), 40_000)}
		for i := range 9 {
			sent = append(sent, &kgo.Record{Topic: topicName, Key: parts[i%3], Value: parts[i/3]})
		}
		sent[0].Headers = []kgo.RecordHeader{{Key: "b"}, {Key: "", Value: []byte{}}, {Key: "b", Value: []byte("2")}}
		if codec != kgo.NoCompression() {
			sent = append(sent, &kgo.Record{Topic: topicName, Value: make([]byte, 2*fetchBytes)})
		}
		producer, err := r.Conn.Franz(kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(4*fetchBytes))
		r.must(err)
		r.must(producer.ProduceSync(t.Context(), sent...).FirstErr())
		producer.Close()
		for _, want := range sent {
			got := r.take()
			same := reflect.DeepEqual([][]byte{got.Key, got.Value}, [][]byte{want.Key, want.Value}) && slices.EqualFunc(got.Headers, want.Headers,
				func(a, b kgo.RecordHeader) bool { return reflect.DeepEqual(a, b) })
			if !same || got.Err != nil || got.Offset != want.Offset || got.Timestamp.UnixMilli() != want.Timestamp.UnixMilli() {
				t.Fatalf("offset %d came as %s: %.20q, %.20q, %q, %v", want.Offset, got.Position, got.Key, got.Value, got.Headers, got.Err)
			}
			got.Settle(Accept)
		}
	}
}

const controlBatch, gzipBatch = 0x30, 1

// batchAt returns a batch with a record at each offset, whose value is that offset.
func batchAt(attributes int16, offsets ...int64) []byte {
	batch := kmsg.RecordBatch{FirstOffset: offsets[0], Magic: 2, Attributes: attributes, NumRecords: int32(len(offsets))}
	for _, offset := range offsets {
		batch.LastOffsetDelta = int32(offset - offsets[0])
		record := kmsg.Record{OffsetDelta: batch.LastOffsetDelta, Key: []byte{0, 0, 0, 1}, Value: fmt.Append(nil, offset)}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		batch.Records = record.AppendTo(batch.Records)
	}
	raw := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[8:], uint32(len(raw)-12))
	binary.BigEndian.PutUint32(raw[17:], crc32.Checksum(raw[21:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}

func TestWhatBecomesOfEachAcquiredOffset(t *testing.T) {
	t.Parallel()
	damaged := batchAt(0, 2, 3)
	damaged[len(damaged)-2]++
	type offsets = kmsg.ShareFetchResponseTopicPartitionAcquiredRecord
	for _, c := range []struct {
		name     string
		batches  [][]byte
		acquired []offsets
		// want is the records' values, the acknowledgements due as first, last and type, and the offsets finished.
		want string
	}{
		{"other members' records", [][]byte{batchAt(0, 0, 1, 2, 3, 4)}, []offsets{{FirstOffset: 1, LastOffset: 1}, {FirstOffset: 3, LastOffset: 4}}, "[1 3 4] [] []"},
		{"compacted offsets", [][]byte{batchAt(0, 0, 3), batchAt(0, 5)}, []offsets{{LastOffset: 6}}, "[0 3 5] [1-2:0 4-4:0 6-6:0] []"},
		{"a transaction's marker", [][]byte{batchAt(0, 0), batchAt(controlBatch, 1), batchAt(0, 2)}, []offsets{{LastOffset: 2}}, "[0 2] [1-1:0] [{1 2}]"},
		{"a wrong checksum", [][]byte{batchAt(0, 0, 1), damaged, batchAt(0, 4, 6)}, []offsets{{LastOffset: 6}}, "[0 1 error error 4 6] [5-5:0] []"},
		{"a batch that does not decompress", [][]byte{batchAt(gzipBatch, 0, 1), batchAt(0, 2)}, []offsets{{FirstOffset: 1, LastOffset: 2}}, "[error 2] [] []"},
		{"a damaged last batch", [][]byte{batchAt(0, 0), damaged}, []offsets{{LastOffset: 3}}, "[0 error error] [1-1:0] []"},
		{"a batch that is cut off", [][]byte{batchAt(0, 0), batchAt(0, 1)[:40]}, []offsets{{LastOffset: 0}}, "[0] [] []"},
	} {
		t.Run(c.name, func(t *testing.T) {
			k := new(taker)
			s := &session{Member: &Member{topic: &kafka.Topic{Name: topicName}, taker: k}, held: map[place]*Record{}}
			var values, acks []string
			for _, r := range s.acquire(nil, &kmsg.ShareFetchResponseTopicPartition{Records: slices.Concat(c.batches...), AcquiredRecords: c.acquired}, time.Now()) {
				if r.Err != nil {
					r.Value = []byte("error")
				}
				values = append(values, string(r.Value))
			}
			for _, b := range s.ranges(s.takeDue())[0] {
				acks = append(acks, fmt.Sprintf("%d-%d:%d", b.FirstOffset, b.LastOffset, b.AcknowledgeTypes[0]))
			}
			if got := fmt.Sprint(values, acks, k.finished); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}
