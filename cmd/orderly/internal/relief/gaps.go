package relief

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/versions"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/state/store"
)

// maxOrdersAhead bounds the memory of a search.
const maxOrdersAhead = 500_000

// gaps plays the source ahead of the pipeline, to find in each partition the first offset at which none of its events is held.
// It only forecasts: the tables are checked again once the pipeline is there.
type gaps struct {
	source *topology.Source
	parser *codecs.Parser
	// tables are the orders as of where the pipeline stood by.
	tables []*store.Table
	orders map[string]*forecast
	// next is how far each partition has been played, and held how many of its events are held there.
	next map[int32]int64
	held map[int32]int
}

// forecast is an order's next dense version, and the source partition of each later one that it holds.
type forecast struct {
	next uint64
	held map[uint64]int32
}

// seedPartition stands for events from before the start, which the old group has had.
const seedPartition = -1

// closeGaps runs the pipeline on to a point at which no event is held.
func (d *drain) closeGaps(ctx context.Context, waits *waiting, reached map[int32]int64, end time.Time) error {
	parser, err := d.source.Schema.Parser()
	if err != nil {
		return err
	}
	g := &gaps{source: d.source, parser: parser, orders: map[string]*forecast{}, next: maps.Clone(reached), held: map[int32]int{}}
	table := catalog.TableTopic(d.source.OrderGroup(d.records.Name))
	err = mirror.Whole(ctx, d.records.Cluster, table, func(tables []*store.Table) error {
		if err := g.load(tables); err != nil {
			return err
		}
		return d.follow(ctx, g, waits, end)
	})
	if err != nil {
		return err
	}
	return d.runTo(ctx, g.next)
}

// follow plays the source as it grows. The pipeline comes along, so that a long search delays no event.
func (d *drain) follow(ctx context.Context, g *gaps, waits *waiting, end time.Time) error {
	d.streams.Progress("looking for a point at which no event is held")
	cluster := d.records.Cluster
	for grew := time.Now(); ; {
		switch {
		case time.Now().After(end) || len(g.orders) >= maxOrdersAhead:
			return waits.refusal("some event was held at every offset of a partition, for as long as --search allowed")
		case time.Since(grew) > stillness:
			return waits.refusal("their missing versions do not come")
		}
		ends, err := cluster.StableEnds(ctx, d.source.Topic)
		if err != nil {
			return err
		}
		spans := g.unplayed(ends[d.source.Topic])
		if len(spans) > 0 {
			grew = time.Now()
		}
		if err := cluster.LendChunks(ctx, d.source.Topic, spans, g.play); err != nil {
			return err
		}
		if g.closed() {
			return nil
		}
		if err := errors.Join(d.allow(ctx, g.next), wait.Sleep(ctx, time.Second)); err != nil {
			return err
		}
	}
}

func (g *gaps) load(tables []*store.Table) (failed error) {
	g.tables = tables
	for _, t := range tables {
		err := mirror.Entries(t, formats.Held, nil, func(_ uint64, entry formats.Entry) bool {
			failed = g.offer(&entry.Record)
			return failed == nil
		})
		if err = errors.Join(err, failed); err != nil {
			return err
		}
	}
	return nil
}

// unplayed returns the next stretch of each partition that still has a held event.
func (g *gaps) unplayed(ends map[int32]int64) map[int32]kafka.Span {
	spans := map[int32]kafka.Span{}
	for partition, end := range ends {
		if from := g.next[partition]; g.held[partition] > 0 && from < end {
			spans[partition] = kafka.Span{From: from, To: min(end, from+maxOrdersAhead/int64(len(ends)))}
		}
	}
	return spans
}

func (g *gaps) closed() bool {
	for partition, held := range g.held {
		if held > 0 && partition != seedPartition {
			return false
		}
	}
	return true
}

func (g *gaps) play(partition int32, records []*kgo.Record, next int64) error {
	for _, r := range records {
		if g.held[partition] == 0 {
			return nil
		}
		record := formats.FromKafka(r)
		if err := g.offer(&record); err != nil {
			return err
		}
		g.next[partition] = r.Offset + 1
	}
	if g.held[partition] > 0 {
		g.next[partition] = next
	}
	return nil
}

// offer takes a record of the source, or a held one, as the sequencer would.
func (g *gaps) offer(r *codecs.Record) error {
	var e codecs.Event
	var refusal *codecs.Refusal
	if r.Topic == g.source.Topic {
		refusal = g.parser.Parse(r, &e)
	}
	if refusal != nil && refusal.Transient {
		return refusal.Err()
	} else if refusal != nil || r.Topic != g.source.Topic && !e.Read(r) {
		return nil // it is quarantined
	}
	at, counts := originOf(g.source, r)
	f, err := g.forecastOf(&e, at.Partition)
	if err != nil {
		return err
	}
	if !counts {
		at.Partition = seedPartition
	}
	version := versions.Number(e.Version)
	if _, again := f.held[version]; again || version < f.next {
		return nil
	}
	if version > f.next {
		if f.held == nil {
			f.held = map[uint64]int32{}
		}
		f.held[version] = at.Partition
		g.held[at.Partition]++
		return nil
	}
	for f.next++; ; f.next++ {
		partition, holds := f.held[f.next]
		if !holds {
			return nil
		}
		delete(f.held, f.next)
		g.held[partition]--
	}
}

func (g *gaps) forecastOf(e *codecs.Event, partition int32) (*forecast, error) {
	key := orderkey.Append(nil, e.Order, e.Tenant)
	if f := g.orders[string(key)]; f != nil {
		return f, nil
	}
	if g.source.InPlace == "" {
		partition = kafka.Murmur2.Partition(e.Order, int32(len(g.tables)))
	}
	var state order.State
	row, err := g.tables[int(partition)%len(g.tables)].Get(key)
	if err = errors.Join(err, state.Decode(row)); err != nil {
		return nil, err
	}
	f := &forecast{next: g.source.Schema.Rules().Next(&state)}
	g.orders[string(key)] = f
	return f, nil
}
