package kafka

import (
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/orderly/orderly/codecs"
)

// ByKey as a partition places a record by its key.
const ByKey = -1

// Outbox holds records that wait for a commit. They are packed into bytes, so that the garbage collector has
// nothing to trace and the buffers they were made from can be reused.
type Outbox struct {
	packed           []byte
	records, headers int
}

// Add copies a record in. The topic is an index into the writer's topics.
func (o *Outbox) Add(topic int, partition int32, key, value []byte, headers []codecs.Header) {
	o.packed = kbin.AppendVarint(kbin.AppendVarint(o.packed, int32(topic)), partition)
	o.packed = codecs.AppendContent(o.packed, key, value, headers)
	o.records++
	o.headers += len(headers)
}

// Append copies other's records in, after those that are there.
func (o *Outbox) Append(other *Outbox) {
	o.packed = append(o.packed, other.packed...)
	o.records += other.records
	o.headers += other.headers
}

// Size returns the bytes that the records take.
func (o *Outbox) Size() int { return len(o.packed) }

// Reset empties the outbox. It keeps the memory unless most of it went unused.
func (o *Outbox) Reset() {
	if cap(o.packed) > 4*len(o.packed)+64<<10 {
		o.packed = nil
	}
	*o = Outbox{packed: o.packed[:0]}
}

// Each unpacks the records in order. Their headers are appended to slab, which it returns.
func (o *Outbox) Each(slab []codecs.Header, visit func(topic int, partition int32, key, value []byte, headers []codecs.Header)) []codecs.Header {
	in := kbin.Reader{Src: o.packed}
	for range o.records {
		topic, partition, first := in.Varint(), in.Varint(), len(slab)
		var key, value []byte
		key, value, slab = codecs.ReadContent(&in, slab)
		visit(int(topic), partition, key, value, slab[first:])
	}
	return slab
}

// Len returns the number of records.
func (o *Outbox) Len() int { return o.records }
