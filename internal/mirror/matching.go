package mirror

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// LoadMatching is [Mirror.Restore] for only the rows whose keys keep accepts. The files are then no copy of the table,
// so the mirror must be new, and end with [Mirror.Discard].
func (m *Mirror) LoadMatching(ctx context.Context, partitions []int32, keep func(key []byte) bool) error {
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
