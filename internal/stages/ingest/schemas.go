package ingest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/panics"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/conn"
)

// retryIfTransient ends the work on a record whose schema the registry did not give, and the runtime comes back to it.
// So no stage can take that for a fault of the record, or for a missing field.
func retryIfTransient(refusal *codecs.Refusal) {
	if refusal != nil && refusal.Transient {
		panic(panics.Retry{Err: refusal.Err()})
	}
}

// Type is [codecs.Parser.Type] for a stage.
func (s *Source) Type(r *codecs.Record) []byte {
	kind, err := s.ReadType(r)
	if err != nil {
		panic(panics.Retry{Err: err})
	}
	return kind
}

// identify is [codecs.Parser.Identify] for a stage.
func (s *Source) identify(r *codecs.Record) (order, tenant []byte) {
	var e codecs.Event
	retryIfTransient(s.Parser.Parse(r, &e))
	return e.Order, e.Tenant
}

// misplaced refuses a record in place whose schema the registry learnt of only after the record got its ordering key.
// Its handler has another order's row.
func (s *Source) misplaced(c *pipeline.Context, e *codecs.Event) *codecs.Refusal {
	if s.recorded.InPlace == "" || c.Record().Selected != nil || !s.Decoder().HasSchemas() {
		return nil
	}
	if bytes.Equal(c.OrderingKey(), orderkey.Append(nil, e.Order, e.Tenant)) {
		return nil
	}
	return &codecs.Refusal{Reason: payloads.ReasonUnknown, Message: "the registry did not have its schema when it was read, but has it now; replay it"}
}

// Unrecorded returns the reader for a source that no pipeline records, with the schemas that the flags name.
func Unrecorded(topic string, schema codecs.Schema, c conn.Config) (*Source, error) {
	source := &topology.Source{Topic: topic, Schema: schema, DecodesKeys: true}
	if err := source.Bind(c); err != nil {
		return nil, err
	}
	return Of(source)
}

// chooseSchemas adds to want the schemas that the flags name, or else those that the pipeline has recorded.
func chooseSchemas(ctx context.Context, cluster *kafka.Cluster, stage pipeline.Config, want *topology.Source) (err error) {
	want.Schemas, err = payloads.Load(stage.Registry)
	if err != nil {
		return err
	}
	var recorded *topology.Source
	records, err := topology.Open(ctx, cluster, stage.Pipeline())
	if err == nil {
		recorded, err = records.Source()
	}
	if err != nil && !errors.Is(err, catalog.ErrNoPipeline) {
		return err
	}
	want.DecodesKeys = recorded == nil || recorded.DecodesKeys
	if recorded != nil && want.Schemas.IsZero() {
		want.Schemas = recorded.Schemas
	}
	if err := want.Bind(stage.Config); err != nil || recorded != nil {
		return err
	}
	return checkReadable(ctx, cluster, want)
}

const (
	// The newest records of each partition, within a budget, show whether a source can be read at all.
	schemaSampleRecords, schemaSampleBytes, schemaSampleTime = 5, 1 << 20, 5 * time.Second
	// fewStrays are too few to say what a topic is like.
	fewStrays = 2
)

// checkReadable refuses a first start that would quarantine a whole source for want of the right schemas.
func checkReadable(ctx context.Context, cluster *kafka.Cluster, source *topology.Source) error {
	parser, err := source.Schema.Parser()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, schemaSampleTime)
	defer cancel()
	reasons := []string{payloads.ReasonNoRegistry, payloads.ReasonUnknown, payloads.ReasonInvalid, payloads.ReasonUndecodable}
	var last *codecs.Refusal
	refused, others := 0, 0
	for _, topic := range source.Topics() {
		spans, err := cluster.NewestSpans(ctx, topic, schemaSampleRecords)
		if err == nil {
			_, err = cluster.Sample(ctx, topic, spans, schemaSampleBytes, func(r *codecs.Record) {
				if r.Value == nil || others > 0 {
					return
				}
				last = parser.Parse(r, new(codecs.Event))
				if last != nil && slices.Contains(reasons, last.Reason) {
					refused++
				} else {
					others++
					cancel()
				}
			})
		}
		if err != nil {
			return nil // the stage reports what is wrong with a topic, or waits
		}
	}
	if others > 0 || refused <= fewStrays {
		return nil
	}
	return fmt.Errorf("none of the newest %d records of %s can be read, so nothing was started: %s", refused, source.Topic, last.Message)
}
