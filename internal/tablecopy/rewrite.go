package tablecopy

import (
	"bytes"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/state/store"
)

// Rewrite makes a table that a stopped stage has written in transactions fit for plain goka. It writes the committed
// value over each aborted one, deletes the runtime's rows, and leaves no transaction marker at the end.
func Rewrite(ctx context.Context, cluster *kafka.Cluster, table *kafka.Topic, committed []*store.Table) error {
	topic := table.Name
	spans, err := cluster.Spans(ctx, topic)
	if err != nil {
		return err
	}
	type place struct {
		partition int32
		key       string
	}
	wanted := map[place][]byte{}
	err = readAsGoka(ctx, cluster, topic, spans, func(r *kgo.Record) (err error) {
		var row []byte
		if !bytes.HasPrefix(r.Key, []byte(formats.RuntimePrefix)) {
			row, err = committed[r.Partition].Get(r.Key)
		}
		at := place{r.Partition, string(r.Key)}
		delete(wanted, at)
		if !bytes.Equal(row, r.Value) || (row == nil) != (r.Value == nil) {
			wanted[at] = bytes.Clone(row)
		}
		return err
	})
	if err != nil {
		return err
	}
	var records []*kgo.Record
	for at, row := range wanted {
		records = append(records, &kgo.Record{Topic: topic, Partition: at.partition, Key: []byte(at.key), Value: row})
	}
	for p := range spans {
		records = append(records, &kgo.Record{Topic: topic, Partition: p, Key: []byte(checkpointKey)})
	}
	client, err := newWriter(cluster, table)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return fmt.Errorf("write to %s: %w", topic, err)
	}
	return nil
}

// HasAborted reports whether plain goka would read records in these spans that were never committed.
func HasAborted(ctx context.Context, cluster *kafka.Cluster, topic string, spans map[int32]kafka.Span) (bool, error) {
	var surplus int64
	err := cluster.Read(ctx, topic, spans, func(*formats.Record) error {
		surplus--
		return nil
	})
	if err != nil {
		return false, err
	}
	err = readAsGoka(ctx, cluster, topic, spans, func(*kgo.Record) error {
		surplus++
		return nil
	})
	return surplus > 0, err
}

// readAsGoka visits the records in spans, committed or not.
func readAsGoka(ctx context.Context, cluster *kafka.Cluster, topic string, spans map[int32]kafka.Span, visit func(*kgo.Record) error) error {
	unread := map[int32]kgo.Offset{}
	for p, span := range spans {
		if span.From < span.To {
			unread[p] = kgo.NewOffset().At(span.From)
		}
	}
	left := len(unread)
	if left == 0 {
		return nil
	}
	client, err := cluster.NewClient(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: unread}), kgo.KeepControlRecords())
	if err != nil {
		return err
	}
	defer client.Close()
	for left > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read %s: %w", topic, err)
		}
		for r := range fetches.RecordsAll() {
			end := spans[r.Partition].To
			if r.Offset == end-1 {
				left--
			}
			if r.Offset >= end || r.Attrs.IsControl() {
				continue
			}
			if err := visit(r); err != nil {
				return err
			}
		}
	}
	return nil
}
