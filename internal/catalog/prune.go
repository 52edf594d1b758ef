package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
)

// Kafka deletes only from the start of a topic that is not compacted. So the quarantine and the repair topics are
// pruned in two steps: what stays is copied to the end, and then all before the copies is deleted. Until then, or after
// a crash, a record is there twice, and its id tells.

// ErrUnread reports repairs that their stage has yet to carry out.
var ErrUnread = errors.New("has repairs that its stage has not read")

// pruning reads some spans of a topic. It passes what stays to keep, and returns the partitions that have anything else.
type pruning func(spans map[int32]kafka.Span, keep func(partition int32, r formats.Record, at time.Time) error) (dirty map[int32]bool, err error)

// PruneQuarantine replaces each entry and note with what change returns: itself, another, or nil. Change sees each
// more than once. With all set it rewrites every partition, which also removes the records of aborted transactions.
// It reports whether it has deleted anything.
func (c *Catalog) PruneQuarantine(ctx context.Context, all bool, change func(*formats.Quarantined) (*formats.Quarantined, error)) (bool, error) {
	topic, err := c.Cluster.Describe(ctx, QuarantineTopic(c.Name))
	if err != nil {
		return false, err
	}
	return c.prune(ctx, topic, all, func(spans map[int32]kafka.Span, keep func(int32, formats.Record, time.Time) error) (map[int32]bool, error) {
		dirty := map[int32]bool{}
		var ledger Ledger
		err := c.readWhole(ctx, spans, func(q *formats.Quarantined, void bool) (err error) {
			var kept *formats.Quarantined
			if !void && ledger.Add(q) {
				if kept, err = change(q); err != nil {
					return err
				}
			}
			if kept != q {
				dirty[q.Kept.Partition] = true
			}
			if kept == nil {
				return nil
			}
			for _, r := range kept.Encode(topic.MaxBytes() - formats.WrittenAtRoom) {
				err = errors.Join(err, keep(q.Kept.Partition, r, q.At))
			}
			return err
		})
		return dirty, err
	})
}

// readWhole visits the entries that begin within spans, even if they end after them. One is void if its stage was reset.
func (c *Catalog) readWhole(ctx context.Context, spans map[int32]kafka.Span, visit func(q *formats.Quarantined, void bool) error) error {
	if err := c.Settings.Refresh(ctx); err != nil {
		return err
	}
	resets, err := c.resets(ctx)
	if err != nil {
		return err
	}
	var reader formats.QuarantineReader
	read := func(r *formats.Record) error {
		q, err := reader.Read(r)
		if q == nil || err != nil || q.Kept.First >= spans[r.Partition].To {
			return err
		}
		return visit(q, r.Offset < resets[q.Stage][r.Partition])
	}
	name := QuarantineTopic(c.Name)
	if err := c.Cluster.Read(ctx, name, spans, read); err != nil || !reader.Unfinished() {
		return err
	}
	// A transaction has ended by now. A worker has none, and is given time for its other parts.
	const workerPatience = 2 * time.Second
	if err := wait.Sleep(ctx, workerPatience); err != nil {
		return err
	}
	ends, err := c.Cluster.Ends(ctx, name)
	if err != nil {
		return err
	}
	rest := map[int32]kafka.Span{}
	for p, span := range spans {
		rest[p] = kafka.Span{From: span.To, To: ends[name][p]}
	}
	return c.Cluster.Read(ctx, name, rest, read)
}

// PruneRepairs deletes the repairs that drop accepts from a stage's topic. Of the others it copies only the replays, which
// say how a record was corrected. It fails with [ErrUnread] unless the stage has read them all.
func (c *Catalog) PruneRepairs(ctx context.Context, group string, all bool, drop func(r *formats.Repair, at time.Time) (bool, error)) (bool, error) {
	topic, err := c.Cluster.Describe(ctx, RepairTopic(group))
	if err != nil {
		return false, err
	}
	return c.prune(ctx, topic, all, func(spans map[int32]kafka.Span, keep func(int32, formats.Record, time.Time) error) (map[int32]bool, error) {
		committed, err := c.Cluster.CommittedIn(ctx, group, topic)
		if err != nil {
			return nil, err
		}
		dirty, seen := map[int32]bool{}, map[string]bool{}
		for p, span := range spans {
			if span.From < span.To && committed[p] < span.To {
				return nil, fmt.Errorf("topic %s %w", topic.Name, ErrUnread)
			}
		}
		return dirty, c.Cluster.Read(ctx, topic.Name, spans, func(record *formats.Record) error {
			r, err := formats.DecodeRepair(record.Value)
			if err != nil {
				return err
			}
			at := formats.WrittenAt(record)
			dropped, err := drop(&r, at)
			first := !seen[r.ID] // a stage carries out only that one
			seen[r.ID] = true
			if dropped {
				dirty[record.Partition] = true
			}
			if err != nil || dropped || !first || r.Action != formats.Replay {
				return err
			}
			return keep(record.Partition, formats.Record{Value: record.Value}, at)
		})
	})
}

func (c *Catalog) prune(ctx context.Context, topic *kafka.Topic, all bool, read pruning) (bool, error) {
	var dirty map[int32]bool
	if !all {
		spans, err := c.Cluster.Spans(ctx, topic.Name)
		if err == nil {
			dirty, err = read(spans, func(int32, formats.Record, time.Time) error { return nil })
		}
		if err != nil || len(dirty) == 0 {
			return false, err
		}
	}
	// One transactional id for the topic fences any other process that prunes it.
	id := topic.Name + ".prune"
	client, err := c.Cluster.NewClient(kgo.TransactionalID(id), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(int32(topic.MaxBytes())), kgo.TransactionTimeout(10*time.Second))
	if err != nil {
		return false, err
	}
	defer client.Close()
	if _, _, err := client.ProducerID(ctx); err != nil {
		return false, fmt.Errorf("use the transactional id %s: %w", id, err)
	}
	spans, err := c.Cluster.Spans(ctx, topic.Name)
	maps.DeleteFunc(spans, func(p int32, span kafka.Span) bool { return span.To == 0 || !all && !dirty[p] })
	if err != nil || len(spans) == 0 {
		return false, err
	}
	copies := copier{client: client, topic: topic.Name}
	_, err = read(spans, func(partition int32, r formats.Record, at time.Time) error { return copies.add(ctx, partition, r, at) })
	if err == nil {
		err = copies.commit(ctx)
	}
	if err == nil && all {
		err = copies.closeSegments(ctx, spans)
	}
	if err != nil {
		return false, err
	}
	cuts := kafka.Offsets{}
	for p, span := range spans {
		cuts.Set(topic.Name, p, span.To)
	}
	return true, c.deleteBefore(ctx, topic.Name, cuts)
}

// copier writes records to the end of their partitions, a transaction's worth at a time.
type copier struct {
	client  *kgo.Client
	topic   string
	records []*kgo.Record
	bytes   int
}

func (c *copier) add(ctx context.Context, partition int32, r formats.Record, at time.Time) error {
	c.records = append(c.records, &kgo.Record{Topic: c.topic, Partition: partition, Key: r.Key, Value: r.Value, Headers: formats.WithWrittenAt(r.Headers, at)})
	c.bytes += formats.Size(r.Key, r.Value, r.Headers)
	if c.bytes < 1<<20 {
		return nil
	}
	return c.commit(ctx)
}

// closeSegments writes an aborted record to each partition. A broker deletes only closed segments, and closes one that is
// older than segment.ms only on a write.
func (c *copier) closeSegments(ctx context.Context, spans map[int32]kafka.Span) error {
	for p := range spans {
		c.records = append(c.records, &kgo.Record{Topic: c.topic, Partition: p})
	}
	return c.end(ctx, kgo.TryAbort)
}

func (c *copier) commit(ctx context.Context) error { return c.end(ctx, kgo.TryCommit) }

func (c *copier) end(ctx context.Context, how kgo.TransactionEndTry) error {
	if len(c.records) == 0 {
		return nil
	}
	err := c.client.BeginTransaction()
	if err == nil {
		err = c.client.ProduceSync(ctx, c.records...).FirstErr()
	}
	if err == nil {
		err = c.client.EndTransaction(ctx, how)
	}
	if err != nil {
		return fmt.Errorf("copy what stays in %s: %w", c.topic, err)
	}
	c.records, c.bytes = nil, 0
	return nil
}
