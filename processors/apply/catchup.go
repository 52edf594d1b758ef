package apply

import (
	"bytes"
	"context"
	"errors"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/journal"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/sink"
)

// catchUp reads a journal for a database that has lost rows.
type catchUp struct {
	journal.Journal
	// events converts records for the sink, which takes batch of them at once.
	events func([]codecs.Record) ([]sink.Event, error)
	batch  int
	// pipeline is the one whose applier wrote the journal.
	pipeline string
}

func (t *target) catchUpFrom(cluster *kafka.Cluster, pipeline, applier, input string) *catchUp {
	topic := topology.JournalTopic(topology.ApplyGroup(pipeline, applier))
	return &catchUp{journal.Journal{Cluster: cluster, Topic: topic, Input: input}, t.events, max(t.Batch, 1), pipeline}
}

// erased returns what the pipeline has erased. An earlier pipeline's settings may be gone, or closed to this applier.
func (j *catchUp) erased(ctx context.Context) (*erasure.Set, error) {
	records, err := catalog.Open(ctx, j.Cluster, j.pipeline)
	if errors.Is(err, catalog.ErrNoPipeline) || kafka.Denied(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return erasure.Load(records.Settings)
}

// deliver passes the events of a span to write, in batches, each with the journal's offset after it.
// It passes over the erased ones, and with partial set those that the input no longer has.
func (j *catchUp) deliver(ctx context.Context, partition int32, span kafka.Span, partial bool, write func(batch []sink.Event, next int64) error) error {
	erased, err := j.erased(ctx)
	if err != nil {
		return err
	}
	out := &catchUpBatch{catchUp: j, write: write}
	err = j.Read(ctx, partition, span, func(e *journal.Entry) error {
		if !e.Gone && !erased.Record(&e.Record) {
			return out.add(e)
		} else if !e.Gone || partial {
			return nil
		}
		starts, _ := j.Cluster.Starts(ctx, j.Input) // only to name the range
		return errLost(j.Input, partition, e.Offset, max(starts[j.Input][partition], e.Offset+1))
	})
	if err != nil {
		return err
	}
	return out.flush()
}

// catchUpBatch gathers events for the sink.
type catchUpBatch struct {
	*catchUp
	write   func(batch []sink.Event, next int64) error
	records []codecs.Record
	bytes   int
	next    int64
}

func (b *catchUpBatch) add(e *journal.Entry) error {
	if len(b.records) > 0 && b.endsBefore(&e.Record) {
		if err := b.flush(); err != nil {
			return err
		}
	}
	b.records, b.bytes, b.next = append(b.records, e.Record), b.bytes+len(e.Record.Value), e.Next
	return nil
}

// endsBefore keeps each replay's events apart from all others, and those of one order together, as the replay did.
func (b *catchUpBatch) endsBefore(next *codecs.Record) bool {
	const batchBytes = 4 << 20
	last := &b.records[len(b.records)-1]
	replay := codecs.Redelivery(last)
	if !bytes.Equal(replay, codecs.Redelivery(next)) {
		return true
	}
	full := len(b.records) >= b.batch || b.bytes >= batchBytes
	return full && (replay == nil || !bytes.Equal(last.Key, next.Key))
}

func (b *catchUpBatch) flush() error {
	if len(b.records) == 0 {
		return nil
	}
	batch, err := b.events(b.records)
	b.records, b.bytes = nil, 0
	if err != nil {
		return err
	}
	return b.write(batch, b.next)
}
