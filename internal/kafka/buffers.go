package kafka

import (
	"math/bits"
	"sync"
	"sync/atomic"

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
// decoding into it does. It also learns how well the data compresses.
type fetchBuffers struct {
	ratio atomic.Int64 // of the last compressed batch
}

var (
	byteSlices   classes[byte]
	recordSlices classes[kgo.Record]
)

// GetDecompressBytes guesses the size from the last batch's, since franz-go grows a buffer that is too small.
func (b *fetchBuffers) GetDecompressBytes(compressed []byte, _ kgo.CompressionCodecType) []byte {
	return byteSlices.get(min(b.expanded(len(compressed))+len(compressed)/4+1<<10, wholeBatchBytes))
}

const ratioOne = 64

func (b *fetchBuffers) expanded(compressed int) int {
	return compressed * int(b.ratio.Load()) / ratioOne
}

func (b *fetchBuffers) learn(compressed, expanded int) {
	b.ratio.Store(int64(min(expanded*ratioOne/compressed, 32*ratioOne)))
}

func (*fetchBuffers) PutDecompressBytes(s []byte)   { byteSlices.put(s) }
func (*fetchBuffers) GetRecords(n int) []kgo.Record { return recordSlices.get(n) }
func (*fetchBuffers) PutRecords(s []kgo.Record)     { recordSlices.put(s) }
