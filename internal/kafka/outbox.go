package kafka

import (
	"bytes"
	"encoding/binary"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/orderly/orderly/internal/formats"
)

// ByKey as a partition places a record by its key.
const ByKey = -1

// Packed is a few records as bytes. The garbage collector has nothing to trace in them, and the buffers that
// they were made from can be reused.
type Packed struct {
	bytes []byte
}

// packedPrefix is a record's topic, partition and size. Its content follows, as Kafka encodes it.
const packedPrefix = 12

// Add copies a record in. The topic is an index into the writer's topics.
func (p *Packed) Add(topic int, partition int32, key, value []byte, headers []formats.Header) {
	start := len(p.bytes)
	p.bytes = formats.AppendContent(append(p.bytes, make([]byte, packedPrefix)...), key, value, headers)
	binary.LittleEndian.PutUint32(p.bytes[start:], uint32(topic))
	binary.LittleEndian.PutUint32(p.bytes[start+4:], uint32(partition))
	binary.LittleEndian.PutUint32(p.bytes[start+8:], uint32(len(p.bytes)-start-packedPrefix))
}

// Each unpacks the records in order.
func (p *Packed) Each(visit func(topic int, r formats.Record)) {
	eachPacked(p.bytes, func(topic int, _ int32, content []byte) { visit(topic, unpack(content)) })
}

func unpack(content []byte) (r formats.Record) {
	r.Key, r.Value, r.Headers = formats.ReadContent(&kbin.Reader{Src: bytes.Clone(content)}, nil)
	return r
}

// OverridesKeys reports whether a record that has a key was given its partition.
func (p *Packed) OverridesKeys() (found bool) {
	eachPacked(p.bytes, func(_ int, partition int32, content []byte) {
		found = found || partition != ByKey && (&kbin.Reader{Src: content}).VarintBytes() != nil
	})
	return found
}

// Size returns the bytes that the records take.
func (p *Packed) Size() int { return len(p.bytes) }

// Reset drops the records, and keeps the memory unless that is large.
func (p *Packed) Reset() {
	if cap(p.bytes) > pageSize {
		p.bytes = nil
	}
	p.bytes = p.bytes[:0]
}

const pageSize = 64 << 10

var pages = sync.Pool{New: func() any { return new([pageSize]byte) }}

// Outbox holds the records that wait for a commit. Its pages are shared by all lanes, so memory follows
// the stage's backlog and not each lane's largest.
type Outbox struct {
	// Weight is what the records count for against the flow's allowance.
	Weight int64

	pages [][]byte
	// forwarded has a batch for each record with no content, which holds its place.
	forwarded []*Batch
}

// Forward adds all the records of a batch that was found [Cursor.Forwardable], and takes the batch over.
func (o *Outbox) Forward(topic int, partition int32, b *Batch) {
	var place [packedPrefix]byte
	binary.LittleEndian.PutUint32(place[:], uint32(topic))
	binary.LittleEndian.PutUint32(place[4:], uint32(partition))
	o.Append(&Packed{place[:]})
	o.forwarded = append(o.forwarded, b)
}

// eachContent visits the records of a batch that was found [Cursor.Forwardable].
func (b *Batch) eachContent(visit func(content []byte)) {
	for data := b.compressed.data; len(data) > 0; {
		_, _, content, rest, _ := cutRecord(data)
		visit(content)
		data = rest
	}
}

// Append copies records in, after those that are there.
func (o *Outbox) Append(p *Packed) {
	last := len(o.pages) - 1
	switch {
	case len(p.bytes) == 0:
	case last >= 0 && len(p.bytes) <= cap(o.pages[last])-len(o.pages[last]):
		o.pages[last] = append(o.pages[last], p.bytes...)
	case len(p.bytes) > pageSize:
		o.pages = append(o.pages, append([]byte(nil), p.bytes...))
	default:
		o.pages = append(o.pages, append(pages.Get().(*[pageSize]byte)[:0], p.bytes...))
	}
}

// Drain unpacks the records in order, and empties the outbox. It is for writers that stand in for Kafka.
func (o *Outbox) Drain(visit func(topic int, partition int32, r formats.Record)) {
	one := func(topic int, partition int32, content []byte) { visit(topic, partition, unpack(content)) }
	o.each(one, func(topic int, partition int32, b *Batch) {
		b.eachContent(func(content []byte) { one(topic, partition, content) })
	})
	o.release()
}

func (o *Outbox) release() {
	for _, page := range o.pages {
		if cap(page) == pageSize {
			pages.Put((*[pageSize]byte)(page[:pageSize]))
		}
	}
	for _, b := range o.forwarded {
		b.Release()
	}
	*o = Outbox{}
}

func (o *Outbox) each(record func(topic int, partition int32, content []byte), batch func(topic int, partition int32, b *Batch)) {
	forwarded := o.forwarded
	for _, page := range o.pages {
		eachPacked(page, func(topic int, partition int32, content []byte) {
			if len(content) > 0 {
				record(topic, partition, content)
				return
			}
			batch(topic, partition, forwarded[0])
			forwarded = forwarded[1:]
		})
	}
}

func eachPacked(page []byte, visit func(topic int, partition int32, content []byte)) {
	for len(page) > 0 {
		end := packedPrefix + binary.LittleEndian.Uint32(page[8:])
		visit(int(binary.LittleEndian.Uint32(page)), int32(binary.LittleEndian.Uint32(page[4:])), page[packedPrefix:end])
		page = page[end:]
	}
}
