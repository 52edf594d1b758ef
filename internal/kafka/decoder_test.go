package kafka

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"runtime"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// gzipBatch has n records of size bytes, from an offset on.
func gzipBatch(t *testing.T, first int64, n int32, size int) []byte {
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	value := make([]byte, size)
	for i := range n {
		record := kmsg.Record{OffsetDelta: i, Value: value}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		_, _ = w.Write(record.AppendTo(nil)) // Close reports it
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	batch := kmsg.RecordBatch{
		FirstOffset: first, Length: int32(batchHeader + compressed.Len() - lengthAt - 4), Magic: 2, ProducerID: -1,
		Attributes: int16(kgo.CodecGzip), LastOffsetDelta: n - 1, NumRecords: n, Records: compressed.Bytes(),
	}
	raw := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[crcAt:], crc32.Checksum(raw[crcAt+4:], castagnoli))
	return raw
}

func TestADecoderExpandsOnlyWhatIsAskedFor(t *testing.T) {
	const size = 128 << 10
	batches := bytes.Join([][]byte{gzipBatch(t, 0, 10, size), gzipBatch(t, 10, 1000, size), gzipBatch(t, 1010, 10, size)}, nil)
	var d Decoder
	defer d.Close()
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	for _, want := range [][2]int64{{2, 3}, {8, 12}, {13, 40}, {500, 501}, {20, 20}, {1005, 1012}, {1005, 1009}, {1019, 1019}, {600, 600}} {
		records, damaged := d.Range("t", 0, batches, want[0], want[1])
		if damaged != nil || int64(len(records)) != want[1]-want[0]+1 {
			t.Fatalf("%v has %d records (%v)", want, len(records), damaged)
		}
		for i, r := range records {
			if r.Offset != want[0]+int64(i) || len(r.Value) != size || r.Topic != "t" {
				t.Fatalf("%v has offset %d in place %d, with %d bytes", want, r.Offset, i, len(r.Value))
			}
		}
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	if held := int64(after.HeapAlloc) - int64(before.HeapAlloc); held > 64<<20 {
		t.Errorf("%d MiB are held", held>>20)
	}
}
