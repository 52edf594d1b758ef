package mirror

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/kafka"
)

// Sift is [Mirror.Hold] for only the rows whose keys keep accepts. The files are then no copy of the table,
// so the mirror must be new, and end with [Mirror.Discard].
func (m *Mirror) Sift(ctx context.Context, partitions []int32, keep func(key []byte) bool) error {
	spans, err := m.cluster.Spans(ctx, m.Topic.Name)
	if err != nil {
		return err
	}
	for _, p := range partitions {
		if err := m.open(p, spans[p]); err != nil {
			return err
		}
	}
	m.narrow(spans)
	return m.cluster.ReadChunks(ctx, m.Topic.Name, spans, func(p int32, records []*kgo.Record, next int64) error {
		return m.load(p, slices.DeleteFunc(records, func(r *kgo.Record) bool { return !keep(r.Key) }), next, time.Now())
	})
}

// Tap is [Mirror.Follow] that shows records to see before any reader can find them in a table.
func (m *Mirror) Tap(ctx context.Context, see func(partition int32, records []*kgo.Record)) error {
	spans, err := m.cluster.Spans(ctx, m.Topic.Name)
	if err != nil {
		return err
	}
	for p, span := range spans {
		spans[p] = kafka.Span{From: span.From, To: kafka.Forever}
	}
	m.narrow(spans)
	return m.cluster.ReadChunks(ctx, m.Topic.Name, spans, func(p int32, records []*kgo.Record, next int64) error {
		see(p, records)
		return m.load(p, records, next, time.Now())
	})
}
