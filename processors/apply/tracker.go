package apply

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
)

// checkEvery is how soon an idle applier notices that its database has lost rows.
const checkEvery = 2 * time.Second

// tracker keeps a database level with what Kafka says was delivered.
//
// Each transaction counts itself in the database, per partition, and the count commits with the offset. A database
// with a lower count has lost transactions. Each also stores an offset below which the database has everything, and
// catching up goes from there.
type tracker struct {
	// database is nil for a sink that keeps no position. Only the key scope is then committed.
	database sink.Tracked
	// journal is nil with --no-topics, which catches up by reading its input again.
	journal *catchUp
	cluster *kafka.Cluster
	input   string
	keys    string
	log     *slog.Logger
	// acceptLoss lets a catch-up pass over events that are gone.
	acceptLoss bool
	stalls     *catalog.StallReporter

	behind chan struct{}
	mu     sync.Mutex
	parts  map[int32]progress
}

// progress is what the database is known to have of one partition.
type progress struct {
	sink.Position
	first int64
}

func (t *tracker) Mark(partition int32) string {
	m := topology.Mark{Keys: t.keys}
	if t.database != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		m.Claim, m.Writes, m.First = t.database.Claim().ID, t.parts[partition].Writes, t.parts[partition].first
	}
	return m.String()
}

func (t *tracker) Committed(partition int32, next int64, written func(string) int64) {
	if t.journal != nil {
		next = written(t.journal.Topic)
		if next > 0 {
			next++ // past the transaction's marker
		}
	}
	t.raise(partition, sink.Position{Safe: next})
}

func (t *tracker) raise(partition int32, to sink.Position) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p, ok := t.parts[partition]; ok {
		p.Writes, p.Safe = max(p.Writes, to.Writes), max(p.Safe, to.Safe)
		t.parts[partition] = p
	}
}

func (t *tracker) known() map[int32]progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.parts)
}

// write applies a batch together with the positions of the partitions that its records are of.
func (t *tracker) write(ctx context.Context, batch []sink.Event, records []codecs.Record) error {
	partitions := map[int32]progress{}
	t.mu.Lock()
	for i := range records {
		if i == 0 || records[i].Partition != records[i-1].Partition {
			partitions[records[i].Partition] = t.parts[records[i].Partition]
		}
	}
	t.mu.Unlock()
	return t.writeAt(ctx, batch, partitions)
}

func (t *tracker) writeAt(ctx context.Context, batch []sink.Event, partitions map[int32]progress) error {
	at := make(map[string]sink.Position, len(partitions))
	for partition, p := range partitions {
		at[topology.PartName(partition)] = p.Position
	}
	writes, err := t.database.WriteAt(ctx, batch, at)
	if errors.Is(err, sink.ErrBehind) {
		select {
		case t.behind <- struct{}{}:
		default:
		}
	}
	for partition := range partitions {
		t.raise(partition, sink.Position{Writes: writes[topology.PartName(partition)]})
	}
	return err
}

func (t *tracker) Watch(ctx context.Context) error {
	if t.database == nil {
		<-ctx.Done()
		return ctx.Err()
	}
	tick := time.NewTicker(checkEvery)
	defer tick.Stop()
	for before := t.known(); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-t.behind:
		case <-tick.C:
		}
		now := t.known()
		if err := t.check(ctx, before, now); err != nil {
			return err
		}
		before = now
	}
}

// check compares the database with what is known. A database that does not answer is left to the deliveries.
func (t *tracker) check(ctx context.Context, before, now map[int32]progress) error {
	stored, err := t.positions(ctx)
	if fault.IsFatal(err) {
		return err
	} else if err != nil {
		return nil
	}
	idle := map[int32]progress{}
	for partition, p := range now {
		switch has := stored[topology.PartName(partition)]; {
		case has.Writes < p.Writes:
			return sink.ErrBehind
		case has.Safe < p.Safe && p.Writes > 0 && p.Writes == before[partition].Writes:
			idle[partition] = p
		}
	}
	// A backup of an idle database should not need the last events again.
	if len(idle) > 0 {
		_ = t.writeAt(ctx, nil, idle) // the next check tries again
	}
	return nil
}

// positions reads the database's. The error is fatal if the destination stays gone.
func (t *tracker) positions(ctx context.Context) (map[string]sink.Position, error) {
	stored, err := t.database.Positions(ctx)
	if errors.Is(err, sink.ErrVanished) && t.stillGone(ctx) {
		return nil, fault.Fatal(err)
	}
	return stored, err
}

// stillGone gives a table that is being swapped or restored the time to come back.
func (t *tracker) stillGone(ctx context.Context) bool {
	for range 5 {
		_ = wait.Sleep(ctx, checkEvery) // the next call sees the end
		if _, err := t.database.Positions(ctx); !errors.Is(err, sink.ErrVanished) {
			return false
		}
	}
	return true
}

func (t *tracker) Resume(ctx context.Context, committed map[int32]pipeline.Checkpoint) (map[int32]int64, error) {
	if t.database == nil {
		return nil, nil
	}
	stored, err := t.awaitPositions(ctx)
	if err != nil {
		return nil, err
	}
	topic := t.input
	if t.journal != nil {
		topic = t.journal.Topic
	}
	spans, err := t.cluster.Spans(ctx, topic)
	if err != nil {
		return nil, err
	}
	parts, rewound := map[int32]progress{}, map[int32]int64{}
	for partition, checkpoint := range committed {
		m, marked := topology.ParseMark(checkpoint.Mark)
		if marked && m.Claim != t.database.Claim().ID {
			return nil, fault.Fatal(errors.New("another instance of this applier delivers to another database; give all of them the same --sink"))
		}
		has := stored[topology.PartName(partition)]
		if t.journal != nil {
			parts[partition], err = t.replayJournal(ctx, partition, has, m, marked, spans[partition])
		} else {
			parts[partition], err = t.rewind(partition, has, m, checkpoint.Offset, spans[partition], rewound)
		}
		if err != nil {
			return nil, err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.parts = parts
	return rewound, nil
}

// awaitPositions waits for a database that is down, since leaving the group would only move the wait.
func (t *tracker) awaitPositions(ctx context.Context) (map[string]sink.Position, error) {
	for {
		stored, err := t.positions(ctx)
		if err == nil || fault.IsFatal(err) || ctx.Err() != nil {
			return stored, err
		}
		t.log.Warn("waiting for the sink", "error", err)
		t.stalls.Report(ctx, err)
		if err := wait.Sleep(ctx, time.Second); err != nil {
			return nil, err
		}
	}
}

// replayJournal delivers again what the database lacks. Without a mark nothing shows that it is whole, so it gets
// what follows its position, which is little and does no harm.
func (t *tracker) replayJournal(ctx context.Context, partition int32, has sink.Position, m topology.Mark, marked bool, kept kafka.Span) (progress, error) {
	whole := progress{Position: sink.Position{Writes: max(has.Writes, m.Writes), Safe: kept.To}}
	behind := has.Writes < m.Writes
	switch {
	case marked && !behind, !marked && has.Safe >= kept.To:
		return whole, nil
	case has.Safe < kept.From && behind && !t.acceptLoss:
		return whole, errLost(t.journal.Topic, partition, has.Safe, kept.From)
	case behind && t.acceptLoss:
		t.log.Warn("the database has lost rows, and gets those whose events Kafka still has", "partition", partition, "transactions", m.Writes-has.Writes)
	case behind:
		t.log.Warn("the database has lost rows, and is being caught up", "partition", partition, "transactions", m.Writes-has.Writes)
	}
	stored := has.Safe
	refill := func(batch []sink.Event, to sink.Position) error {
		err := t.database.Refill(ctx, batch, topology.PartName(partition), stored, to)
		stored = max(stored, to.Safe)
		return err
	}
	err := t.journal.deliver(ctx, partition, kept.Since(has.Safe), t.acceptLoss || !behind, func(batch []sink.Event, next int64) error {
		return refill(batch, sink.Position{Safe: next})
	})
	if err == nil {
		err = refill(nil, whole.Position)
	}
	if err != nil {
		return whole, fmt.Errorf("catch the database up: %w", err)
	}
	if behind {
		t.log.Info("the database has caught up", "partition", partition)
	}
	return whole, nil
}

// rewind moves a partition of --no-topics back to what the database has.
func (t *tracker) rewind(partition int32, has sink.Position, m topology.Mark, offset int64, kept kafka.Span, rewound map[int32]int64) (progress, error) {
	if m.Writes == 0 {
		m.First = offset
	}
	if has.Writes < m.Writes {
		offset = min(offset, max(has.Safe, m.First))
		if offset < kept.From && !t.acceptLoss {
			return progress{}, errLost(t.input, partition, offset, kept.From)
		}
		offset = max(offset, kept.From)
		t.log.Warn("the database has lost rows, and is being caught up", "partition", partition, "from", offset)
		rewound[partition] = offset
	}
	return progress{sink.Position{Writes: has.Writes, Safe: offset}, m.First}, nil
}

func errLost(topic string, partition int32, from, to int64) error {
	return fault.Fatal(fmt.Errorf("%w, and cannot be caught up: offsets %d to %d of %s/%d are gone. Restore a newer backup. "+
		"To go on without those events instead, start once with --accept-loss",
		sink.ErrBehind, from, to-1, topic, partition))
}
