// Package replay finds the events that `orderly replay` delivers again. The command counts them, and the applier
// delivers them, by the same rules.
package replay

import (
	"context"
	"slices"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/journal"
	"github.com/orderly/orderly/internal/topology"
)

// History is what an applier has delivered, in the sequence in which it did: its output topic, or else its journal.
// So it has the corrections, and nothing that was discarded, coalesced or a duplicate.
type History struct {
	Kind Kind
	// Topic is the output or the journal.
	Topic string

	records *topology.Catalog
	source  *topology.Source
	applier *topology.Applier
	// journal is nil for an output topic.
	journal *journal.Journal
}

// Open returns an applier's history.
func Open(ctx context.Context, records *topology.Catalog, applier *topology.Applier) (*History, error) {
	source, err := records.RequireSource()
	if err != nil {
		return nil, err
	}
	h := &History{Kind: Topic, Topic: applier.Topic, records: records, source: source, applier: applier}
	if applier.Topic == "" {
		h.Kind, h.Topic = kindOfSink(applier), topology.JournalTopic(topology.ApplyGroup(records.Name, applier.ID))
		h.journal = &journal.Journal{Cluster: records.Cluster, Topic: h.Topic, Input: h.Input()}
	}
	topic, err := records.Cluster.Describe(ctx, h.Topic)
	if err != nil {
		return nil, err
	}
	if h.journal == nil && topic.Compacted() {
		h.Kind = Compacted
	}
	return h, nil
}

// Input names the topic that the applier reads.
func (h *History) Input() string {
	if h.source.InPlace != "" {
		return h.source.Topic
	}
	return h.source.Released(h.records.Name)
}

// clockMargin is how far a producer's clock may be ahead of the applier's.
const clockMargin = time.Hour

// Spans returns the offsets at which a replay's events can be. None is delivered before its timestamp.
func (h *History) Spans(ctx context.Context, r *topology.Replay) (map[int32]kafka.Span, error) {
	from := r.Since.Add(-clockMargin)
	if from.UnixMilli() <= 0 {
		return h.records.Cluster.Spans(ctx, h.Topic)
	}
	after, err := h.records.Cluster.After(ctx, from, h.Topic)
	if err != nil {
		return nil, err
	}
	return h.records.Cluster.SpansSince(ctx, h.Topic, after[h.Topic])
}

// read visits the deliveries of a span.
func (h *History) read(ctx context.Context, partition int32, span kafka.Span, visit func(*journal.Entry) error) error {
	if h.journal != nil {
		return h.journal.Read(ctx, partition, span, visit)
	}
	return h.records.Cluster.Read(ctx, h.Topic, map[int32]kafka.Span{partition: span}, func(r *codecs.Record) error {
		e := journal.Entry{Record: codecs.Record{Key: r.Key, Value: r.Value, Headers: r.Headers}, At: r.Timestamp, Next: r.Offset + 1}
		if at := slices.Index(r.Key, '/'); at >= 0 && h.applier.OutputKey == topology.KeyTenantOrder {
			e.Record.Key = r.Key[at+1:]
		}
		return visit(&e)
	})
}
