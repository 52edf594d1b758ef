package kafka

import (
	"context"

	"github.com/orderly/orderly/internal/formats"
)

// Sample is [Cluster.Read] within a budget. It leaves a partition once it has had that partition's equal part of
// maxBytes, or one record at least. It returns the partitions that it read to the end of their spans, with an
// error too.
func (c *Cluster) Sample(ctx context.Context, topic string, spans map[int32]Span, maxBytes int, visit func(*formats.Record)) (whole map[int32]bool, err error) {
	from, budgets, whole := Offsets{}, map[int32]int{}, map[int32]bool{}
	for p, span := range spans {
		whole[p] = span.From >= span.To
		if !whole[p] {
			from.Set(topic, p, span.From)
		}
	}
	if len(from) == 0 {
		return whole, nil
	}
	for p := range from[topic] {
		budgets[p] = max(maxBytes/len(from[topic]), 1)
	}
	r, err := c.NewReader(from)
	if err != nil {
		return whole, err
	}
	defer r.Close()
	for len(budgets) > 0 {
		chunks, err := r.Poll(ctx, nil)
		if err != nil {
			return whole, err
		}
		for _, chunk := range chunks {
			p, to := chunk.Partition, spans[chunk.Partition].To
			for _, fetched := range chunk.Records {
				if budgets[p] <= 0 || whole[p] {
					break
				}
				if fetched.Offset < to && !fetched.Attrs.IsControl() {
					record := formats.FromKafka(fetched)
					budgets[p] -= 1 + formats.Size(record.Key, record.Value, record.Headers)
					visit(&record)
				}
				whole[p] = fetched.Offset+1 >= to
			}
			if budgets[p] <= 0 || whole[p] {
				delete(budgets, p)
				r.Pause(map[string][]int32{topic: {p}})
			}
		}
	}
	return whole, nil
}
