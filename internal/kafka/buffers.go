package kafka

import (
	"math/bits"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/twmb/franz-go/pkg/kgo"
)

// classes reuses slices by size, in steps of a quarter, so that little of one goes unused.
type classes[T any] [4 * 32]sync.Pool

func class(n int) (index, size int) {
	shift := max(bits.Len(uint(n-1))-3, 0)
	steps := (n-1)>>shift + 1
	return 4*shift + steps, steps << shift
}

func (c *classes[T]) get(n int) []T {
	index, size := class(max(n, 8))
	if reused, ok := c[index].Get().(*[]T); ok {
		return *reused
	}
	return make([]T, size)
}

func (c *classes[T]) put(s []T) {
	if index, size := class(max(cap(s), 8)); size == cap(s) {
		c[index].Put(&s)
	}
}

// fetchBuffers lets franz-go reuse the memory of recycled records. Fresh memory costs more than
// decoding into it does.
type fetchBuffers struct {
	bytes   classes[byte]
	records classes[kgo.Record]
}

var buffers fetchBuffers

func (b *fetchBuffers) GetDecompressBytes(compressed []byte, codec kgo.CompressionCodecType) []byte {
	size := 4 * len(compressed)
	if exact, err := s2.DecodedLen(compressed); codec == kgo.CodecSnappy && err == nil && exact > len(compressed) && exact < 32*len(compressed) {
		size = exact
	}
	return b.bytes.get(min(size, MaxRecordBytes))
}

func (b *fetchBuffers) PutDecompressBytes(s []byte)   { b.bytes.put(s) }
func (b *fetchBuffers) GetRecords(n int) []kgo.Record { return b.records.get(n) }
func (b *fetchBuffers) PutRecords(s []kgo.Record)     { b.records.put(s) }
