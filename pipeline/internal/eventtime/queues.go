package eventtime

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// queues follows another stage's table, and keeps only which of its queues exist.
type queues struct {
	reader *kafka.Reader
	// heads has each queue's key by the table key of its head. keys has them as a set, and is nil after a change.
	heads map[string]string
	keys  map[string]bool
}

// waitingIn returns the keys that have a queue in a stage's table now. It reads only the session's partitions, if
// those are the table's.
func (u *Upstream) waitingIn(ctx context.Context, holder, own *catalog.Stage) (map[string]bool, error) {
	table, partitions := holder.Table, u.Partitions
	if n := holder.Topics[table].Partitions; n != own.Topics[own.Table].Partitions {
		partitions = (&kafka.Topic{Partitions: n}).All()
	}
	spans, err := u.Cluster.Spans(ctx, table)
	if err != nil {
		return nil, err
	}
	if u.queues == nil {
		from := kafka.Offsets{}
		for _, p := range partitions {
			from.Set(table, p, spans[p].From)
		}
		reader, err := u.Cluster.NewReader(from)
		if err != nil {
			return nil, err
		}
		u.queues = &queues{reader: reader, heads: map[string]string{}}
	}
	q := u.queues
	behind := func(p int32) bool { return q.reader.Next()[table][p] < spans[p].To }
	for slices.ContainsFunc(partitions, behind) {
		chunks, err := q.reader.Poll(ctx, nil)
		if err != nil {
			return nil, err
		}
		for _, chunk := range chunks {
			for _, r := range chunk.Records {
				q.apply(r)
				r.Recycle()
			}
		}
	}
	if q.keys == nil {
		q.keys = make(map[string]bool, len(q.heads))
		for _, key := range q.heads {
			q.keys[key] = true
		}
	}
	return q.keys, nil
}

func (q *queues) apply(r *kgo.Record) {
	kind, key, isHead := formats.QueueOf(r.Key)
	if !isHead || kind == formats.Deferred {
		return
	}
	q.keys = nil
	if r.Value == nil {
		delete(q.heads, string(r.Key))
	} else {
		q.heads[string(r.Key)] = string(key)
	}
}
