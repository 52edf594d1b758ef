package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/topology"
)

// checkTopic refuses an output topic that is the pipeline's own, or that another applier writes or has written.
// It must run before the applier's destination is recorded.
func (c Config) checkTopic(ctx context.Context, records *topology.Catalog, source *ingest.Source) error {
	stages, err := records.Stages()
	if err != nil {
		return err
	}
	name := records.Name
	taken := source.Topics()
	if slices.ContainsFunc(stages, func(s *catalog.Stage) bool { return s.Topics[c.ToTopic].Own }) {
		taken = append(taken, c.ToTopic)
	}
	if err := topology.CheckOutput(name, c.ToTopic, taken); err != nil {
		return err
	}
	topic, err := records.Cluster.Describe(ctx, c.ToTopic)
	switch {
	case errors.Is(err, kafka.ErrNoTopic):
	case err != nil:
		return err
	case topic.Compacted() && c.OutputKey == "":
		return fmt.Errorf("topic %s is compacted, so orders of two tenants with one id would replace each other; "+
			"choose --output-key tenant-order, or --output-key order if ids are unique", c.ToTopic)
	}
	recorded, err := c.isRecorded(records)
	if err != nil || recorded || c.Sink.Share {
		return err
	}
	group := topology.ApplyGroup(name, c.id())
	if err := records.ClaimOutput(ctx, group, c.ToTopic); err != nil {
		return err
	}
	refusal := c.checkOwners(ctx, records, topic != nil)
	if refusal == nil {
		return nil
	}
	// Another instance of this applier may have come first, and written the records that were found.
	if err := records.Settings.Refresh(ctx); err != nil {
		return errors.Join(refusal, err)
	}
	if recorded, err := c.isRecorded(records); err != nil || recorded {
		return err
	}
	return errors.Join(refusal, records.DropClaim(ctx, group))
}

func (c Config) isRecorded(records *topology.Catalog) (bool, error) {
	appliers, err := records.Appliers()
	return slices.ContainsFunc(appliers, func(a topology.Applier) bool { return a.ID == c.id() && a.Topic == c.ToTopic }), err
}

const shareAdvice = "Choose another --to-topic, or give --share if it should get this applier's events too, even those that it already has"

func (c Config) checkOwners(ctx context.Context, records *topology.Catalog, exists bool) error {
	source, err := records.RequireSource()
	if err != nil {
		return err
	}
	writers, err := topology.Writers(ctx, records.Cluster, c.ToTopic, c.logger())
	if err != nil {
		return err
	}
	succeeds := false
	for _, w := range writers {
		switch {
		case w.Group == topology.ApplyGroup(records.Name, c.id()):
		case w.Pipeline != records.Name && sameTakeOver(source, w.Source):
			succeeds = true
		default:
			return fmt.Errorf("topic %s is the output of %s, in pipeline %q. %s", c.ToTopic, w.Group, w.Pipeline, shareAdvice)
		}
	}
	if !exists {
		return nil
	}
	return c.checkRecords(ctx, records.Cluster, source, succeeds)
}

// sameTakeOver reports whether two pipelines took one source over from one group, as a relief and its cure do.
func sameTakeOver(a, b *topology.Source) bool {
	_, tookOver := catalog.Point(a.Start).Group()
	return tookOver && b != nil && a.Start == b.Start && a.Original() == b.Original()
}

// checkRecords looks among the topic's newest records for an applier's. A pipeline that succeeds another expects
// some, but only of events from before its own start.
func (c Config) checkRecords(ctx context.Context, cluster *kafka.Cluster, source *topology.Source, succeeds bool) error {
	const sampleRecords, sampleBytes = 1000, 16 << 20
	spans, err := cluster.NewestSpans(ctx, c.ToTopic, sampleRecords)
	if err != nil {
		return err
	}
	delivered, repeated := false, false
	_, err = cluster.Sample(ctx, c.ToTopic, spans, sampleBytes, func(r *codecs.Record) {
		origin, err := formats.ParseOrigin(r.Header(codecs.HeaderOrigin))
		if err == nil {
			delivered = true
			repeated = repeated || origin.Topic == source.Original() && source.Seed(&origin) == ""
		}
	})
	if kafka.Denied(err) {
		// With no right to read them, any record may be an applier's.
		for _, span := range spans {
			delivered = delivered || span.To > span.From
		}
	} else if err != nil {
		return err
	}
	switch {
	case succeeds && repeated:
		return fmt.Errorf("topic %s already has events from after this pipeline's start, so they would be repeated. If the pipeline that wrote them has "+
			"not been handed back, run `orderly handback` on it, reset this one, and take over again. %s", c.ToTopic, shareAdvice)
	case delivered && !succeeds:
		return fmt.Errorf("topic %s already has records that this applier has no record of writing: from before an `orderly reset`, or another writer's. %s",
			c.ToTopic, shareAdvice)
	}
	return nil
}
