package kafka

import (
	"context"

	"github.com/orderly/orderly/internal/formats"
)

// SpansSince returns what each partition of a topic holds now from its offset in next on, or all of it if it has none there.
func (c *Cluster) SpansSince(ctx context.Context, topic string, next map[int32]int64) (map[int32]Span, error) {
	spans, err := c.Spans(ctx, topic)
	for p, span := range spans {
		spans[p] = span.Since(next[p])
	}
	return spans, err
}

// Tail reads a topic again and again, each time from where it stopped. It passes over what was deleted meanwhile.
type Tail struct {
	Topic string
	// Only, unless nil, has the partitions to read.
	Only map[int32]bool

	next map[int32]int64
}

// ReadOn visits what is new, or with a nil visit passes over it. After an error it goes on behind the last record
// that it visited.
func (t *Tail) ReadOn(ctx context.Context, c *Cluster, visit func(*formats.Record) error) error {
	spans, err := c.SpansSince(ctx, t.Topic, t.next)
	if err != nil {
		return err
	}
	if t.next == nil {
		t.next = map[int32]int64{}
	}
	for p := range spans {
		if t.Only != nil && !t.Only[p] {
			delete(spans, p)
		}
	}
	if visit != nil {
		err := c.Read(ctx, t.Topic, spans, func(r *formats.Record) error {
			t.next[r.Partition] = r.Offset + 1
			return visit(r)
		})
		if err != nil {
			return err
		}
	}
	for p, span := range spans {
		t.next[p] = span.To
	}
	return nil
}
