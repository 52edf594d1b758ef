package apply

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sink"
)

// journal is a topic that lists what an applier has delivered to a database, in order and in the same commits.
// The input alone would not tell: events wait, and are corrected, coalesced or discarded.
//
// An event that came straight from the input is listed by its offset, with the key and headers that the applier gave
// it. Any other is stored whole, as the rows of a [formats.Entry].
type journal struct {
	topic, input string
	cluster      *kafka.Cluster
	// events converts records for the sink, which takes batch of them at once.
	events func([]codecs.Record) ([]sink.Event, error)
	batch  int
}

// reference starts the value of an event that is listed by its offset. An entry's rows start with 0 or 1.
const reference = 2

// A replay holds this much of the journal while it reads the input.
const replayEntries, replayBytes = 100_000, 16 << 20

// add lists a record that the handler has passed on for delivery.
func (j *journal) add(c *pipeline.Context, delivered *codecs.Record) {
	input := c.Record()
	if !c.Fetched() || !bytes.Equal(input.Value, delivered.Value) || len(delivered.Headers) < len(input.Headers) {
		const recordOverhead = 1 << 10
		for _, row := range (&formats.Entry{Record: *delivered}).Encode(c.Limit(j.topic) - recordOverhead) {
			c.SendInLane(j.topic, nil, row, nil)
		}
		return
	}
	key := delivered.Key
	if bytes.Equal(key, input.Key) {
		key = nil
	}
	value := [1 + binary.MaxVarintLen64]byte{reference}
	c.SendInLane(j.topic, key, binary.AppendUvarint(value[:1], uint64(input.Offset)), delivered.Headers[len(input.Headers):])
}

// listed is one event of the journal.
type listed struct {
	record codecs.Record
	// offset is where the input has the event, or negative if record is whole.
	offset int64
	// next is the journal's offset after it.
	next int64
}

// replay passes the events of a span to write, in batches, each with the journal's offset after it.
// With partial set, it passes over those that the input no longer has.
func (j *journal) replay(ctx context.Context, partition int32, span kafka.Span, partial bool, write func(batch []sink.Event, next int64) error) error {
	var oldest uint64
	if partial {
		starts, err := j.cluster.Starts(ctx, j.input)
		if err != nil {
			return err
		}
		oldest = uint64(starts[j.input][partition])
	}
	out := &replayBatch{journal: j, write: write}
	var pending []listed
	var rows [][]byte
	size := 0
	err := j.cluster.ReadChunks(ctx, j.topic, map[int32]kafka.Span{partition: span}, func(_ int32, records []*kgo.Record, _ int64) error {
		for _, r := range records {
			size += formats.Size(r.Key, r.Value, r.Headers)
			if len(r.Value) > 1 && r.Value[0] == reference {
				offset, _ := binary.Uvarint(r.Value[1:])
				if offset >= oldest {
					pending = append(pending, listed{codecs.Record{Key: r.Key, Headers: r.Headers}, int64(offset), r.Offset + 1})
				}
				continue
			}
			rows = append(rows, r.Value)
			if formats.EntryContinues(r.Value) {
				continue
			}
			entry, _, err := formats.DecodeEntry(func(n int) []byte { return rows[n] })
			if err != nil {
				return fmt.Errorf("%s/%d/%d: %w", j.topic, partition, r.Offset, err)
			}
			pending, rows = append(pending, listed{entry.Record, -1, r.Offset + 1}), nil
		}
		if len(pending) < replayEntries && size < replayBytes {
			return nil
		}
		full := pending
		pending, size = nil, 0
		return j.resolve(ctx, partition, full, out)
	})
	if err == nil {
		err = j.resolve(ctx, partition, pending, out)
	}
	if err == nil {
		err = out.flush()
	}
	return err
}

// resolve reads the input once for all the references, whose offsets rise.
func (j *journal) resolve(ctx context.Context, partition int32, events []listed, out *replayBatch) error {
	addWhole := func() error {
		for ; len(events) > 0 && events[0].offset < 0; events = events[1:] {
			if err := out.add(events[0]); err != nil {
				return err
			}
		}
		return nil
	}
	if err := addWhole(); err != nil || len(events) == 0 {
		return err
	}
	span := kafka.Span{From: events[0].offset}
	for _, e := range events {
		span.To = max(span.To, e.offset+1)
	}
	err := j.cluster.Read(ctx, j.input, map[int32]kafka.Span{partition: span}, func(r *codecs.Record) error {
		if len(events) == 0 || r.Offset != events[0].offset {
			return nil
		}
		e := events[0]
		if e.record.Key == nil {
			e.record.Key = r.Key
		}
		e.record.Value, e.record.Headers = r.Value, slices.Concat(r.Headers, e.record.Headers)
		events = events[1:]
		if err := out.add(e); err != nil {
			return err
		}
		return addWhole()
	})
	if len(events) > 0 && (err == nil || errors.Is(err, kafka.ErrGone)) {
		starts, _ := j.cluster.Starts(ctx, j.input) // only to name the range
		return errLost(j.input, partition, events[0].offset, max(starts[j.input][partition], events[0].offset+1))
	}
	return err
}

// replayBatch gathers a replay's events for the sink.
type replayBatch struct {
	journal *journal
	write   func(batch []sink.Event, next int64) error
	records []codecs.Record
	bytes   int
	next    int64
}

func (b *replayBatch) add(e listed) error {
	const batchBytes = 4 << 20
	b.records, b.bytes, b.next = append(b.records, e.record), b.bytes+len(e.record.Value), e.next
	if len(b.records) < b.journal.batch && b.bytes < batchBytes {
		return nil
	}
	return b.flush()
}

func (b *replayBatch) flush() error {
	if len(b.records) == 0 {
		return nil
	}
	batch, err := b.journal.events(b.records)
	b.records, b.bytes = nil, 0
	if err != nil {
		return err
	}
	return b.write(batch, b.next)
}
