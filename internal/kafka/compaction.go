package kafka

import (
	"context"
	"strings"
)

// LosesToCompaction reports whether compaction may remove a record that retention would still keep.
func (t *Topic) LosesToCompaction() bool {
	retention := t.number("retention.ms")
	expiresFirst := strings.Contains(t.Config["cleanup.policy"], "delete") && retention > 0 && t.number("min.compaction.lag.ms") >= retention
	return t.Compacted() && !expiresFirst
}

// NewestSpans returns up to the last n offsets of each partition that can be read without waiting for a transaction.
func (c *Cluster) NewestSpans(ctx context.Context, topic string, n int64) (map[int32]Span, error) {
	starts, err := c.Starts(ctx, topic)
	if err != nil {
		return nil, err
	}
	ends, err := c.StableEnds(ctx, topic)
	spans := map[int32]Span{}
	for p, end := range ends[topic] {
		spans[p] = Span{max(starts[topic][p], end-n), end}
	}
	return spans, err
}
