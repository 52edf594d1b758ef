package kafka

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/formats"
)

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	return data
}

func text(n int) []byte { return bytes.Repeat([]byte("0123456789"), n/10+1)[:n] }

func numbered(n, size int) (records []formats.Record) {
	for i := range n {
		records = append(records, formats.Record{Key: fmt.Append(nil, i), Value: text(size)})
	}
	return records
}

// edgeRecords has each mix of null, empty and filled parts, and values on both sides of a longer length prefix.
func edgeRecords() (records []formats.Record) {
	parts := [][]byte{nil, {}, []byte("\x00\xffé")}
	headers := [][]formats.Header{nil, {{Key: "", Value: nil}}, {{Key: "b", Value: []byte{}}, {Key: "a", Value: text(200)}, {Key: "b", Value: []byte("2")}}}
	for i := range 27 {
		records = append(records, formats.Record{Key: parts[i%3], Value: parts[i/3%3], Headers: headers[i/9]})
	}
	for _, around := range []int{64, 8192} {
		for size := around - 12; size <= around; size++ {
			records = append(records, formats.Record{Value: text(size)})
		}
	}
	return records
}

func sameBytes(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

func expectRecords(t *testing.T, got []*kgo.Record, want []formats.Record) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("read %d records of %d", len(got), len(want))
	}
	for i, r := range got {
		headers := slices.EqualFunc(r.Headers, want[i].Headers, func(a, b formats.Header) bool { return a.Key == b.Key && sameBytes(a.Value, b.Value) })
		if !sameBytes(r.Key, want[i].Key) || !sameBytes(r.Value, want[i].Value) || !headers {
			t.Fatalf("record %d is %.40q, %.40q, %.40q; want %.40q, %.40q, %.40q", i, r.Key, r.Value, r.Headers, want[i].Key, want[i].Value, want[i].Headers)
		}
	}
}

var sealedAt = time.UnixMilli(1_700_000_000_123)

// sealAll makes the batches of one partition, and checks each against franz-go's decoder, which checks its checksum.
func sealAll(t *testing.T, compression string, limit int, sequence int32, records []formats.Record) (batches []kmsg.RecordBatch) {
	t.Helper()
	producer, err := newProducer([]*Topic{{Partitions: 1, Config: map[string]string{"max.message.bytes": fmt.Sprint(limit)}}}, Murmur2, compression)
	if err != nil {
		t.Fatal(err)
	}
	w := &Writer{labels: t.Context(), producer: producer, flow: NewFlow(0), id: 1 << 40, epoch: 7}
	p := &w.partitions[0][0]
	p.sequence = sequence
	for _, r := range records {
		p.add(formats.AppendContent(nil, r.Key, r.Value, r.Headers))
	}
	w.seal([]*partition{p}, sealedAt)
	for rest := records; len(rest) > 0 || len(p.runs) > 0; p.runs = p.runs[1:] {
		raw := p.runs[0].batch

		var batch kmsg.RecordBatch
		if err := batch.ReadFrom(raw); err != nil {
			t.Fatal(err)
		}
		decoded, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &kmsg.FetchResponseTopicPartition{RecordBatches: raw}, kgo.DefaultDecompressor(), nil)
		if decoded.Err != nil || next != int64(batch.NumRecords) {
			t.Fatalf("a batch of %d records ends at offset %d: %v", batch.NumRecords, next, decoded.Err)
		}
		expectRecords(t, decoded.Records, rest[:batch.NumRecords])
		for i, r := range decoded.Records {
			if r.Offset != int64(i) || !r.Timestamp.Equal(sealedAt) || !r.Attrs.IsTransactional() || r.Attrs.IsControl() || r.ProducerID != w.id || r.ProducerEpoch != w.epoch {
				t.Fatalf("record %d has offset %d, time %v, attributes %v and producer %d/%d", i, r.Offset, r.Timestamp, r.Attrs, r.ProducerID, r.ProducerEpoch)
			}
		}
		// A lone record may pass the limit, but not the size that handlers check it by.
		bound := min(limit, batchBytes)
		if batch.NumRecords == 1 {
			bound = formats.Size(rest[0].Key, rest[0].Value, rest[0].Headers)
		}
		if len(raw) > bound {
			t.Errorf("a batch of %d records has %d bytes, over %d", batch.NumRecords, len(raw), bound)
		}
		rest, batches = rest[batch.NumRecords:], append(batches, batch)
	}
	return batches
}

func TestBatchesDecodeInEveryCompression(t *testing.T) {
	t.Parallel()
	codes := map[string]kgo.CompressionCodecType{"none": kgo.CodecNone, "gzip": kgo.CodecGzip, "snappy": kgo.CodecSnappy, "lz4": kgo.CodecLz4, "zstd": kgo.CodecZstd}
	for _, c := range []struct {
		name           string
		records        []formats.Record
		limit, batches int
		compressed     bool
	}{
		{"edges", edgeRecords(), 1 << 20, 1, true},
		{"too few bytes to compress", edgeRecords()[:27], 1 << 20, 1, false},
		{"bytes that do not shrink", []formats.Record{{Value: noise(100 << 10)}}, 1 << 20, 1, false},
		{"offsets of three bytes", numbered(9000, 10), 1 << 20, 1, true},
		{"a low limit", numbered(100, 1000), 10_500, 10, true},
		{"a high limit", numbered(30, 100_000), 64 << 20, 3, true},
		{"large records", numbered(2, 3<<20), 4 << 20, 2, true},
	} {
		for _, compression := range slices.Sorted(maps.Keys(compressions)) {
			t.Run(c.name+"/"+compression, func(t *testing.T) {
				batches := sealAll(t, compression, c.limit, 0, c.records)
				if len(batches) != c.batches {
					t.Errorf("made %d batches, want %d", len(batches), c.batches)
				}
				want := kgo.CodecNone
				if c.compressed {
					want = codes[compression]
				}
				for i, batch := range batches {
					if got := kgo.CompressionCodecType(batch.Attributes & codecBits); got != want {
						t.Errorf("batch %d has codec %v, want %v", i, got, want)
					}
				}
			})
		}
	}
}

func TestNoBatchPassesTheLimitByAByte(t *testing.T) {
	t.Parallel()
	for limit := 1000; limit < 1150; limit++ {
		sealAll(t, "none", limit, 0, append(numbered(200, 1), numbered(20, 130)...))
	}
}

func TestSequencesWrapToZero(t *testing.T) {
	t.Parallel()
	for first, want := range map[int32][]int32{
		0:                 {0, 2, 4},
		math.MaxInt32 - 1: {math.MaxInt32 - 1, 0, 2},
		math.MaxInt32:     {math.MaxInt32, 1, 3},
	} {
		var got []int32
		for _, batch := range sealAll(t, "none", 2500, first, numbered(6, 1000)) {
			got = append(got, batch.FirstSequence)
		}
		if !slices.Equal(got, want) {
			t.Errorf("the batches start at %v, want %v", got, want)
		}
	}
}
