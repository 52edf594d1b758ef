package kafka

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/progress"
)

// Forever is a [Span] end that is never reached.
const Forever = math.MaxInt64

// Span is the offsets from From up to, and without, To.
type Span struct{ From, To int64 }

// Since returns the part of the span from an offset on.
func (s Span) Since(offset int64) Span { return Span{max(s.From, offset), s.To} }

// ChunkVisitor gets committed records of one partition, with no markers, and the offset that follows them.
type ChunkVisitor func(partition int32, records []*kgo.Record, next int64) error

// ReadChunks gives visit what each partition has within its span. It returns when every span is read.
func (c *Cluster) ReadChunks(ctx context.Context, topic string, spans map[int32]Span, visit ChunkVisitor) error {
	return c.readChunks(ctx, topic, spans, false, visit)
}

// LendChunks is a faster [Cluster.ReadChunks], for a visitor that leaves the slice as it is, and keeps neither
// the records nor their bytes.
func (c *Cluster) LendChunks(ctx context.Context, topic string, spans map[int32]Span, visit ChunkVisitor) error {
	return c.readChunks(ctx, topic, spans, true, visit)
}

func (c *Cluster) readChunks(ctx context.Context, topic string, spans map[int32]Span, recycled bool, visit ChunkVisitor) error {
	from := Offsets{}
	for p, span := range spans {
		if span.From < span.To {
			from.Set(topic, p, span.From)
		}
	}
	left := len(from[topic])
	if left == 0 {
		return nil
	}
	r, err := c.newReader(from, recycled)
	if err != nil {
		return err
	}
	defer r.Close()
	shown, reached := showRead(ctx, topic, spans), maps.Clone(from[topic])
	defer shown.End()
	for left > 0 {
		chunks, err := r.Poll(ctx, nil)
		if err != nil {
			return err
		}
		for _, chunk := range chunks {
			to := spans[chunk.Partition].To
			next := min(chunk.Records[len(chunk.Records)-1].Offset+1, to)
			data := slices.DeleteFunc(chunk.Records, func(r *kgo.Record) bool { return r.Offset >= to || r.Attrs.IsControl() })
			if err := visit(chunk.Partition, data, next); err != nil {
				return err
			}
			for i := 0; recycled && i < len(data); i++ {
				data[i].Recycle()
			}
			shown.Add(next - reached[chunk.Partition])
			reached[chunk.Partition] = next
			if next == to {
				left--
				r.Pause(map[string][]int32{topic: {chunk.Partition}})
			}
		}
	}
	return nil
}

// showRead shows a read on the command's progress line, unless it has no end.
func showRead(ctx context.Context, topic string, spans map[int32]Span) *progress.Read {
	var offsets int64
	for _, span := range spans {
		if span.To == Forever {
			return nil
		}
		offsets += max(span.To-span.From, 0)
	}
	return progress.BeginRead(ctx, topic, offsets)
}

// Read is [Cluster.ReadChunks], one record at a time. The record's bytes may be kept, but not the record.
func (c *Cluster) Read(ctx context.Context, topic string, spans map[int32]Span, visit func(*formats.Record) error) error {
	var record formats.Record
	return c.ReadChunks(ctx, topic, spans, func(_ int32, records []*kgo.Record, _ int64) error {
		for _, r := range records {
			record = formats.FromKafka(r)
			if err := visit(&record); err != nil {
				return err
			}
		}
		return nil
	})
}

// Spans returns what each partition of a topic holds now, open transactions included.
func (c *Cluster) Spans(ctx context.Context, topic string) (map[int32]Span, error) {
	starts, err := c.Starts(ctx, topic)
	if err != nil {
		return nil, err
	}
	ends, err := c.Ends(ctx, topic)
	spans := map[int32]Span{}
	for p, end := range ends[topic] {
		spans[p] = Span{starts[topic][p], end}
	}
	return spans, err
}

// ReadAll reads all that a topic holds now.
func (c *Cluster) ReadAll(ctx context.Context, topic string, visit func(*formats.Record) error) error {
	spans, err := c.Spans(ctx, topic)
	if err != nil {
		return err
	}
	return c.Read(ctx, topic, spans, visit)
}
