// Package ingest turns a source's records into events, for the stage that reads the source.
package ingest

import (
	"context"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/intake"
)

// Source reads the records of a pipeline's source.
type Source struct {
	*codecs.Parser
	// quick never waits for the schema registry.
	quick    *codecs.Parser
	recorded *topology.Source
	// Cluster has the source. It is set by [Open].
	Cluster *kafka.Cluster
}

// Open records the source at the pipeline's first start, and later checks it against that record.
// How the source is read, beyond c, is in want.
func Open(ctx context.Context, c intake.Config, cluster *kafka.Cluster, stage pipeline.Config, want topology.Source) (*Source, error) {
	want.Topic, want.Schema, want.Start = c.Source, c.Schema, c.Start
	if err := chooseSchemas(ctx, cluster, stage, &want); err != nil {
		return nil, err
	}
	c.Schema = want.Schema
	if err := checkTopics(ctx, c, cluster, want.Topics()); err != nil {
		return nil, err
	}
	recorded, err := topology.RecordSource(ctx, catalog.Creation(stage.Creation), cluster, stage.Pipeline(), want)
	if err != nil {
		return nil, err
	}
	if recorded.DecodesKeys != want.DecodesKeys {
		return nil, topology.ErrSourceChanged
	}
	recorded.Schema = recorded.Schema.Using(want.Schema.Decoder())
	warnOfIgnoredStart(stage.Logger, c.Start, recorded)
	source, err := Of(recorded)
	source.Cluster = cluster
	return source, err
}

// Of returns the reader for a recorded source.
func Of(recorded *topology.Source) (*Source, error) {
	parser, err := recorded.Schema.Parser()
	quick, _ := recorded.Schema.Using(recorded.Schema.Decoder().WithoutFetching()).Parser() // it has the same error
	return &Source{Parser: parser, quick: quick, recorded: recorded}, err
}

// Recorded returns the pipeline's record of the source.
func (s *Source) Recorded() *topology.Source { return s.recorded }

// Topic returns the source's name.
func (s *Source) Topic() string { return s.recorded.Topic }

// Topics returns the source's name, and during a migration also the order-keyed topic's.
func (s *Source) Topics() []string { return s.recorded.Topics() }

// Parse fills e from a record of the source, or says why it cannot.
func (s *Source) Parse(r *codecs.Record, e *codecs.Event) *codecs.Refusal {
	refusal := s.parse(r, e)
	retryIfTransient(refusal)
	if s.recorded.RouteTo != "" {
		e.NewRoute, e.Handover = r.Topic == s.recorded.RouteTo, r.Header(codecs.HeaderHandover) != nil
	} else if s.recorded.Retired != "" {
		e.NewRoute, e.Handover = true, true // an order that was given up on the old route may come back
	}
	e.MakeSeed(s.recorded.Seed(&r.Position))
	return refusal
}

// Early reports whether a record is of the source, from before the pipeline's start.
func (s *Source) Early(r *codecs.Record) bool { return s.recorded.Seed(&r.Position) != "" }

// Read fills e from the task's record. It reports false when it has quarantined or passed over the record.
func (s *Source) Read(c *pipeline.Context, e *codecs.Event) bool {
	refusal := s.Parse(c.Record(), e)
	if refusal == nil {
		refusal = s.misplaced(c, e)
	}
	if refusal != nil {
		s.Refuse(c, refusal.Reason, refusal.Message)
	}
	return refusal == nil
}

// Refuse quarantines the task's record, unless the user has said to pass over it.
func (s *Source) Refuse(c *pipeline.Context, reason, message string) {
	switch {
	case s.Early(c.Record()):
		c.Count(CountBeforeStart)
	case s.Skips(reason):
		c.Count(intake.CountTombstones)
	default:
		c.Quarantine(reason, message)
	}
}

// Skips reports whether the user has said to pass over records that are refused for a reason.
func (s *Source) Skips(reason string) bool {
	return reason == reasons.Tombstone && s.Tombstones == "skip"
}

// CountBeforeStart counts records from before the start that were passed over.
const CountBeforeStart = "before_start"

// OrderOf appends the table key of the order that a source record belongs to, as far as that can be read.
func (s *Source) OrderOf(dst []byte, r *codecs.Record) []byte {
	order, tenant := s.Identify(r)
	return orderkey.Append(dst, order, tenant)
}
