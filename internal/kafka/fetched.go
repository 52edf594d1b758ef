package kafka

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
)

// Batch is a run of fetched records of one partition, with its transaction markers. The records of a compressed batch
// stay encoded until a [Cursor] reads them, so that they take no object each.
type Batch struct {
	Topic     string
	Partition int32
	// Stable is the offset up to which the partition could be read at the time.
	Stable int64

	// Either records is set, or compressed.
	records    []*kgo.Record
	compressed *compressed
	// selected has what Select made of each record, behind its length.
	selected []byte
	kept     bool
}

// NewBatch returns a batch of one or more records that are decoded already.
func NewBatch(records []*kgo.Record, stable int64) *Batch {
	return &Batch{Topic: records[0].Topic, Partition: records[0].Partition, Stable: stable, records: records}
}

// Size returns about how much memory the batch holds.
func (b *Batch) Size() int {
	size := len(b.selected)
	if b.compressed != nil {
		return size + len(b.compressed.carrier.Value) + len(b.compressed.data)
	}
	for _, r := range b.records {
		size += formats.Size(r.Key, r.Value, r.Headers)
	}
	return size
}

// Keep makes Release do nothing, since a record's bytes may be in use for any time.
func (b *Batch) Keep() { b.kept = true }

// Release lets the batch's memory be reused. No record that was read from it may be used afterwards.
func (b *Batch) Release() {
	if b.kept {
		return
	}
	for _, r := range b.records {
		r.Recycle()
	}
	if b.compressed != nil {
		b.compressed.release()
	}
	byteSlices.put(b.selected)
	b.records, b.compressed, b.selected = nil, nil, nil
}

// Select has read append what it finds in each record, which cursors then give as the record's Selected. If read
// panics, no record has any, and the panic is left to whoever reads the record next.
func (b *Batch) Select(read func(dst []byte, r *formats.Record) []byte) {
	defer func() { _ = recover() }()
	const usual = 128
	cursor := b.Cursor()
	selected := byteSlices.get(usual * min(cursor.left, 1<<16))[:0]
	var record formats.Record
	var headers []formats.Header
	for cursor.left > 0 {
		marker, err := cursor.Next(&record, &headers)
		if err != nil {
			return // the next cursor reports it
		}
		start := len(selected)
		selected = append(selected, 0, 0, 0, 0)
		if !marker {
			selected = read(selected, &record)
		}
		binary.LittleEndian.PutUint32(selected[start:], uint32(len(selected)-start-4))
	}
	b.selected = selected
}

// Cursor is a place in a batch. A copy keeps that place.
type Cursor struct {
	batch          *Batch
	left           int
	data, selected []byte
	// irregular is true once a record had a timestamp of its own, or an offset that skips one.
	irregular bool
}

// Cursor returns the place of the batch's first record.
func (b *Batch) Cursor() Cursor {
	if c := b.compressed; c != nil {
		return Cursor{batch: b, left: c.count, data: c.wanted, selected: b.selected}
	}
	return Cursor{batch: b, left: len(b.records), selected: b.selected}
}

// Left returns how many records are still to read.
func (c *Cursor) Left() int { return c.left }

// Next reads a record into r, and reports whether it is a transaction marker. The record's headers may be kept
// in spare, which a caller should give again once it is done with them.
func (c *Cursor) Next(r *formats.Record, spare *[]formats.Header) (marker bool, err error) {
	if records := c.batch.records; records != nil {
		fetched := records[len(records)-c.left]
		*r, marker = formats.FromKafka(fetched), fetched.Attrs.IsControl()
	} else if !c.decode(r, spare) {
		return false, fmt.Errorf("read %s/%d: the batch at offset %d has a malformed record", c.batch.Topic, c.batch.Partition, c.batch.compressed.header.FirstOffset)
	}
	c.left--
	r.Selected = nil
	if len(c.selected) > 0 {
		end := 4 + binary.LittleEndian.Uint32(c.selected)
		if end > 4 {
			r.Selected = c.selected[4:end:end]
		}
		c.selected = c.selected[end:]
	}
	return marker, nil
}

func (c *Cursor) decode(r *formats.Record, spare *[]formats.Header) (ok bool) {
	header := &c.batch.compressed.header
	timeDelta, offsetDelta, content, rest, ok := cutRecord(c.data)
	if !ok {
		return false
	}
	c.data = rest
	c.irregular = c.irregular || timeDelta != 0 || int(offsetDelta) != int(header.NumRecords)-c.left
	millis := header.FirstTimestamp + timeDelta
	if header.Attributes&logAppendTime != 0 {
		millis = header.MaxTimestamp
	}
	r.Topic, r.Partition, r.Offset, r.Timestamp = c.batch.Topic, c.batch.Partition, header.FirstOffset+offsetDelta, time.UnixMilli(millis)

	key, at := cutBytes(content, 0)
	value, at := cutBytes(content, at)
	n, at := varint(content, at)
	r.Key, r.Value, r.Headers = key, value, nil
	if n <= 0 {
		return at != malformed
	}
	if n > int64(len(content)-at)/2 {
		return false
	}
	if n > int64(len(*spare)) {
		*spare = make([]formats.Header, n)
	}
	r.Headers = (*spare)[:n:n]
	for i := range r.Headers {
		// A name is a copy, since callers keep strings. Most records have the names of the one before.
		h := &r.Headers[i]
		key, at = cutBytes(content, at)
		if h.Key != string(key) {
			h.Key = string(key)
		}
		h.Value, at = cutBytes(content, at)
	}
	return at != malformed
}

// cutRecord takes the first record off a batch's data. Its content is its key, value and headers.
func cutRecord(data []byte) (timeDelta, offsetDelta int64, content, rest []byte, ok bool) {
	record, end := cutBytes(data, 0)
	timeDelta, at := varint(record, 1) // after the attributes, of which there are none
	offsetDelta, at = varint(record, at)
	if at == malformed {
		return 0, 0, nil, nil, false
	}
	return timeDelta, offsetDelta, record[at:], data[end:], true
}

// malformed is the index after a field that cannot be read, and after every later one.
const malformed = math.MaxInt

// varint returns the number at an index, and the index after it. Nearly all have one or two bytes.
func varint(data []byte, at int) (n int64, next int) {
	if at >= len(data) {
		return 0, malformed
	}
	zigzag := int64(data[at])
	switch {
	case zigzag < 0x80:
		next = at + 1
	case at+1 < len(data) && data[at+1] < 0x80:
		zigzag, next = zigzag&0x7F|int64(data[at+1])<<7, at+2
	default:
		n, size := binary.Varint(data[at:])
		if size <= 0 {
			return 0, malformed
		}
		return n, at + size
	}
	return zigzag>>1 ^ -(zigzag & 1), next
}

// cutBytes returns the bytes that follow their length at an index, and the index after them.
func cutBytes(data []byte, at int) (field []byte, next int) {
	n, at := varint(data, at)
	switch {
	case n < 0:
		return nil, at
	case n > int64(len(data)-at):
		return nil, malformed
	}
	return data[at : at+int(n) : at+int(n)], at + int(n)
}

// Forwardable reports whether the cursor has read the whole of a batch that [Outbox.Forward] takes: one whose
// compressed records would stay as they are in a new batch.
func (c *Cursor) Forwardable() bool {
	return c.batch.Whole() && c.left == 0 && len(c.data) == 0 && !c.irregular
}

// Whole reports whether the batch has all of one compressed batch of Kafka's.
func (b *Batch) Whole() bool {
	c := b.compressed
	return c != nil && c.count == int(c.header.NumRecords)
}
