package kafka

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"hash/crc32"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
)

// franz-go decompresses and decodes all that a broker sends on one goroutine, and sends the next fetch only then. It
// has no option to pass batches on as they are. So in place of a compressed batch's records, its decompressor is
// made to return one record, a carrier, whose value is the batch and whose offset is the batch's last. franz-go
// still checks the checksum, drops aborted transactions, follows leaders and notices truncation.

// carrierKey tells a carrier from a user's record.
var carrierKey = []byte(rand.Text())

func isCarrier(r *kgo.Record) bool {
	return r.Attrs.CompressionType() != 0 && bytes.Equal(r.Key, carrierKey)
}

// enclosingBatch returns the batch whose records these are. It returns nil for the value of a message from before
// Kafka 0.11.
//
// A decompressor is given only the records, but they are a part of the broker's answer, in which the header stands
// right before them. Whatever the format, an answer has more than a header's length before its first records.
func enclosingBatch(records []byte) []byte {
	if len(records) == 0 {
		return nil
	}
	start := (*byte)(unsafe.Add(unsafe.Pointer(&records[0]), -batchHeader))
	batch := unsafe.Slice(start, batchHeader+len(records))
	if batch[magicAt] != 2 || int(binary.BigEndian.Uint32(batch[lengthAt:])) != len(batch)-lengthAt-4 ||
		binary.BigEndian.Uint32(batch[crcAt:]) != crc32.Checksum(batch[crcAt+4:], castagnoli) {
		return nil
	}
	return batch
}

// carrierOverhead is the most that a carrier takes beside its batch.
const carrierOverhead = 64

// appendCarrier appends the encoded record that carries a batch.
func appendCarrier(dst, batch []byte) []byte {
	var scratch [carrierOverhead]byte
	head := append(scratch[:0], 0, 0) // attributes and timestamp
	head = kbin.AppendVarint(head, int32(binary.BigEndian.Uint32(batch[lastDeltaAt:])))
	head = kbin.AppendVarint(kbin.AppendVarintBytes(head, carrierKey), int32(len(batch)))
	dst = kbin.AppendVarint(dst, int32(len(head)+len(batch)+1))
	return append(append(append(dst, head...), batch...), 0) // no headers
}
