package kafka

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/test/testenv"
)

// encodeBatch makes a batch at offset 100 as another producer would, or with step above 1 as compaction leaves it.
func encodeBatch(t *testing.T, compression string, records []formats.Record, step int, millis func() int64, attributes int16) []byte {
	t.Helper()
	var data []byte
	for i, r := range records {
		record := kmsg.Record{OffsetDelta: int32(i * step), TimestampDelta64: millis(), Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, kmsg.Header{Key: h.Key, Value: h.Value})
		}
		encoded := record.AppendTo(nil)[1:]
		data = append(binary.AppendVarint(data, int64(len(encoded))), encoded...)
	}
	compressor, err := newCompressor(compression)
	if err != nil {
		t.Fatal(err)
	}
	data, codec := compressor.Compress(new(bytes.Buffer), data)
	return stamp((&kmsg.RecordBatch{
		FirstOffset: 100, Magic: 2, Attributes: int16(codec) | attributes, LastOffsetDelta: int32(len(records)*step - 1),
		FirstTimestamp: sealedAt.UnixMilli(), MaxTimestamp: sealedAt.UnixMilli() + 5000, NumRecords: int32(len(records)), Records: data,
	}).AppendTo(nil))
}

func stamp(batch []byte) []byte {
	binary.BigEndian.PutUint32(batch[lengthAt:], uint32(len(batch)-lengthAt-4))
	binary.BigEndian.PutUint32(batch[crcAt:], crc32.Checksum(batch[crcAt+4:], castagnoli))
	return batch
}

func sameTime() int64 { return 0 }

// fetchRaw returns what a reader makes of a broker's answer, and the offset that franz-go would fetch next.
func fetchRaw(t *testing.T, raw []byte, from int64) ([]*Batch, int64) {
	t.Helper()
	sizer, err := newFetchSizer()
	if err != nil {
		t.Fatal(err)
	}
	answer := &kmsg.FetchResponseTopicPartition{RecordBatches: append(make([]byte, batchHeader), raw...)[batchHeader:]}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Topic: "t", Offset: from}, answer, sizer, nil)
	r := &Reader{next: Offsets{"t": {0: from}}, sizer: sizer, prepare: func(*Batch) {}}
	r.receive(kgo.FetchTopicPartition{Topic: "t", FetchPartition: fetched})
	batches, err := r.unpack(t.Context(), nil, r.arrivals)
	if err != nil || fetched.Err != nil {
		t.Fatal(err, fetched.Err)
	}
	return batches, next
}

func readAll(b *Batch) (records []formats.Record, end Cursor, err error) {
	for end = b.Cursor(); end.Left() > 0 && err == nil; {
		var r formats.Record
		_, err = end.Next(&r, new([]formats.Header))
		records = append(records, r)
	}
	return records, end, err
}

func TestACursorReadsWhatFranzGoDecodes(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		compression := []string{"snappy", "lz4", "zstd", "gzip"}[random.IntN(4)]
		step, spread, attributes := 1+random.IntN(2), random.Int64N(2)<<40, int16(random.IntN(2)*logAppendTime)
		records := edgeRecords()[random.IntN(20) : 22+random.IntN(20)]
		from := 100 + random.Int64N(2)*random.Int64N(int64(len(records)*step))
		raw := encodeBatch(t, compression, records, step, func() int64 { return random.Int64N(2*spread+1) - spread }, attributes)

		decoded, wantNext := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Topic: "t", Offset: from},
			&kmsg.FetchResponseTopicPartition{RecordBatches: raw}, kgo.DefaultDecompressor(), nil)
		var got, want []formats.Record
		for _, r := range decoded.Records {
			want = append(want, formats.FromKafka(r))
		}
		batches, next := fetchRaw(t, raw, from)
		for _, b := range batches {
			var end Cursor
			var err error
			got, end, err = readAll(b)
			if plain := step == 1 && spread == 0 && from == 100; err != nil || b.compressed == nil || end.Forwardable() != plain {
				t.Fatalf("step %d, spread %d, from %d: forwardable is %v, error %v", step, spread, from, end.Forwardable(), err)
			}
		}
		if next != wantNext || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s, step %d, from %d: got %d records up to %d, want %d up to %d", compression, step, from, len(got), next, len(want), wantNext)
		}
	}
}

func TestAMalformedRecordIsAnError(t *testing.T) {
	t.Parallel()
	raw := encodeBatch(t, "snappy", numbered(3, 10), 1, sameTime, 0)
	raw[batchHeader-1]++ // the count of records
	batches, _ := fetchRaw(t, stamp(raw), 0)
	if _, _, err := readAll(batches[0]); err == nil || !strings.Contains(err.Error(), "t/0: the batch at offset 100") {
		t.Errorf("got %v", err)
	}
}

func TestACompressedMessageSetOfAnOldFormatIsRead(t *testing.T) {
	t.Parallel()
	encode := func(m kmsg.MessageV1) []byte {
		m.Magic = 1
		raw := m.AppendTo(nil)
		binary.BigEndian.PutUint32(raw[lengthAt:], uint32(len(raw)-lengthAt-4))
		binary.BigEndian.PutUint32(raw[lengthAt+4:], crc32.ChecksumIEEE(raw[magicAt:]))
		return raw
	}
	inner := append(encode(kmsg.MessageV1{Value: []byte("a")}), encode(kmsg.MessageV1{Offset: 1, Value: []byte("b")})...)
	value, codec := framedSnappy{}.Compress(new(bytes.Buffer), inner)
	batches, next := fetchRaw(t, encode(kmsg.MessageV1{Offset: 8, Attributes: int8(codec), Value: value}), 7)
	got, _, err := readAll(batches[0])
	if err != nil || next != 9 || len(got) != 2 || got[0].Offset != 7 || string(got[1].Value) != "b" {
		t.Errorf("got %v up to %d, and %v", got, next, err)
	}
}

func TestSelectedGoesWithItsRecordUnlessSelectPanics(t *testing.T) {
	t.Parallel()
	for _, panics := range []bool{false, true} {
		batches, _ := fetchRaw(t, encodeBatch(t, "snappy", numbered(500, 10), 1, sameTime, 0), 110)
		batches[0].Select(func(dst []byte, r *formats.Record) []byte {
			if panics && r.Offset == 300 {
				panic("planted")
			}
			return append(dst, bytes.Repeat(r.Key, int(r.Offset%3)*100)...)
		})
		got, _, _ := readAll(batches[0])
		for _, r := range got {
			var want []byte
			if !panics && r.Offset%3 > 0 {
				want = bytes.Repeat(r.Key, int(r.Offset%3)*100)
			}
			if !sameBytes(r.Selected, want) {
				t.Fatalf("offset %d has %.20q", r.Offset, r.Selected)
			}
		}
	}
}

func TestForwardedBatchesKeepTheirPlaceAmongRecords(t *testing.T) {
	t.Parallel()
	r := newWriterRig(t, testenv.Kafka(t))
	r.flow.allowance.Store(maxAllowance)
	w := r.writer()
	var want []formats.Record
	o := new(Outbox)
	// Those in another codec, and small ones behind many others, are compressed again.
	for i, compression := range []string{"snappy", "snappy", "lz4", "snappy", "snappy", "snappy", "snappy", "snappy"} {
		records := append(numbered(10+i/7*2000, 100), formats.Record{Key: fmt.Append(nil, i), Headers: edgeRecords()[26].Headers})
		batches, _ := fetchRaw(t, encodeBatch(t, compression, records, 1, sameTime, 0), 0)
		o.Forward(0, 1, batches[0])
		want = append(want, records...)
		if i%3 == 1 {
			var p Packed
			p.Add(0, 1, nil, nil, nil)
			o.Append(&p)
			want = append(want, formats.Record{})
		}
	}
	began := time.Now().Truncate(time.Millisecond)
	r.must(w.Write(t.Context(), []*Outbox{o}))
	r.must(r.commit(w, 1))
	got := r.Read(r.topic.Name)
	expectRecords(t, got, want)
	for _, record := range got {
		if record.Timestamp.Before(began) || !record.Attrs.IsTransactional() {
			t.Fatalf("offset %d has the time %v and the attributes %v", record.Offset, record.Timestamp, record.Attrs)
		}
	}
}
