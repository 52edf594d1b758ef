// Package journal is the topic that lists what an applier has delivered to a sink, in order and in the same commits.
// The input alone would not tell: events wait, and are corrected, coalesced or discarded.
//
// An event that came straight from the input is listed by its offset, with the key and headers that the applier gave
// it. Any other is stored whole, as the rows of a [formats.Entry].
package journal

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
)

// Journal is the journal of the applier that reads Input.
type Journal struct {
	Cluster      *kafka.Cluster
	Topic, Input string
}

// reference starts the value of an event that is listed by its offset. An entry's rows start with 0 or 1.
const reference = 2

// A read holds this much of the journal while it reads the input.
const heldEntries, heldBytes = 100_000, 16 << 20

// Add lists a record that the handler has passed on for delivery.
func (j *Journal) Add(c *pipeline.Context, delivered *codecs.Record) {
	input := c.Record()
	if !c.Fetched() || !bytes.Equal(input.Value, delivered.Value) || len(delivered.Headers) < len(input.Headers) {
		const recordOverhead = 1 << 10
		for _, row := range (&formats.Entry{Record: *delivered}).Encode(c.Limit(j.Topic) - recordOverhead) {
			c.SendInLane(j.Topic, nil, row, nil)
		}
		return
	}
	key := delivered.Key
	if bytes.Equal(key, input.Key) {
		key = nil
	}
	value := [1 + binary.MaxVarintLen64]byte{reference}
	c.SendInLane(j.Topic, key, binary.AppendUvarint(value[:1], uint64(input.Offset)), delivered.Headers[len(input.Headers):])
}

// Entry is one event of the journal.
type Entry struct {
	// Record is the event as it was delivered, unless Gone is set.
	Record codecs.Record
	// Offset is where the input has the event, or negative if the journal has it whole.
	Offset int64
	// Gone is true if the input no longer has the event.
	Gone bool
	// At is when it was listed, and Next the journal's offset after it.
	At   time.Time
	Next int64
}

// Read visits the events of a span. The visitor may keep their bytes.
func (j *Journal) Read(ctx context.Context, partition int32, span kafka.Span, visit func(*Entry) error) error {
	var pending []Entry
	var rows [][]byte
	size, highest := 0, int64(-1)
	flush := func() error {
		full := pending
		pending, size, highest = nil, 0, -1
		return j.resolve(ctx, partition, full, visit)
	}
	err := j.Cluster.ReadChunks(ctx, j.Topic, map[int32]kafka.Span{partition: span}, func(_ int32, records []*kgo.Record, _ int64) error {
		for _, r := range records {
			size += formats.Size(r.Key, r.Value, r.Headers)
			if len(r.Value) > 1 && r.Value[0] == reference {
				offset, _ := binary.Uvarint(r.Value[1:])
				if int64(offset) <= highest { // the applier was moved back
					if err := flush(); err != nil {
						return err
					}
				}
				highest = int64(offset)
				pending = append(pending, Entry{Record: codecs.Record{Key: r.Key, Headers: r.Headers}, Offset: highest, At: r.Timestamp, Next: r.Offset + 1})
				continue
			}
			rows = append(rows, r.Value)
			if formats.EntryContinues(r.Value) {
				continue
			}
			entry, _, err := formats.DecodeEntry(func(n int) []byte { return rows[n] })
			if err != nil {
				return fmt.Errorf("%s/%d/%d: %w", j.Topic, partition, r.Offset, err)
			}
			pending, rows = append(pending, Entry{Record: entry.Record, Offset: -1, At: r.Timestamp, Next: r.Offset + 1}), nil
		}
		if len(pending) < heldEntries && size < heldBytes {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

// resolve reads the input once for all the references, whose offsets rise.
func (j *Journal) resolve(ctx context.Context, partition int32, events []Entry, visit func(*Entry) error) error {
	// pass visits the whole events at the front, and those that the input should have had before an offset.
	pass := func(before int64) error {
		for ; len(events) > 0 && events[0].Offset < before; events = events[1:] {
			events[0].Gone = events[0].Offset >= 0
			if err := visit(&events[0]); err != nil {
				return err
			}
		}
		return nil
	}
	if err := pass(0); err != nil || len(events) == 0 {
		return err
	}
	kept, err := j.Cluster.Spans(ctx, j.Input)
	if err != nil {
		return err
	}
	span := kafka.Span{From: max(events[0].Offset, kept[partition].From)}
	for i := range events {
		span.To = max(span.To, min(events[i].Offset+1, kept[partition].To))
	}
	err = j.Cluster.Read(ctx, j.Input, map[int32]kafka.Span{partition: span}, func(r *codecs.Record) error {
		if err := pass(r.Offset); err != nil || len(events) == 0 || r.Offset != events[0].Offset {
			return err
		}
		e := events[0]
		if e.Record.Key == nil {
			e.Record.Key = r.Key
		}
		e.Record.Value, e.Record.Headers = r.Value, slices.Concat(r.Headers, e.Record.Headers)
		events = events[1:]
		return visit(&e)
	})
	if err != nil {
		return err
	}
	return pass(kafka.Forever)
}
