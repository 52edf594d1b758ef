package topology

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// Candidate is a stage that wants a topic as its output: an applier, or the sequencer.
type Candidate struct {
	Group, Topic string
	// Key is --output-key as given, and Share is --share.
	Key   string
	Share bool
	Log   *slog.Logger
}

// AdmitOutput refuses an output topic that is the pipeline's own, or that another stage writes or has written.
// It must run before the stage's destination is recorded. It reports whether a stage that is new to the topic has
// it to itself.
func (c *Catalog) AdmitOutput(ctx context.Context, stage Candidate) (alone bool, err error) {
	source, err := c.RequireSource()
	if err != nil {
		return false, err
	}
	if err := c.checkOutputName(stage, source); err != nil {
		return false, err
	}
	topic, err := c.Cluster.Describe(ctx, stage.Topic)
	switch {
	case errors.Is(err, kafka.ErrNoTopic):
	case err != nil:
		return false, err
	case topic.Compacted() && stage.Key == "":
		return false, fmt.Errorf("topic %s is compacted, so orders of two tenants with one id would replace each other; "+
			"choose --output-key tenant-order, or --output-key order if ids are unique", stage.Topic)
	}
	recorded, err := c.isRecorded(stage)
	if err != nil || recorded {
		return false, err
	}
	if err := c.ClaimOutput(ctx, stage.Group, stage.Topic); err != nil {
		return false, err
	}
	alone, refusal := c.checkOwners(ctx, stage, source, topic != nil)
	if refusal == nil {
		return alone, nil
	}
	// Another instance of this stage may have come first, and written the records that were found.
	if err := c.Settings.Refresh(ctx); err != nil {
		return false, errors.Join(refusal, err)
	}
	if recorded, err := c.isRecorded(stage); err != nil || recorded {
		return false, err
	}
	return false, errors.Join(refusal, c.DropClaim(ctx, stage.Group))
}

func (c *Catalog) checkOutputName(stage Candidate, source *Source) error {
	if stage.Group != SequenceGroup(c.Name) && source.Output != nil && source.Output.Topic == stage.Topic {
		return fmt.Errorf("the rekey writes every event to topic %s already, with its own --to-topic; choose another, or run no applier", stage.Topic)
	}
	stages, err := c.Stages()
	if err != nil {
		return err
	}
	taken := source.Topics()
	for _, group := range []string{stage.Group, RekeyGroup(c.Name)} {
		taken = append(taken, catalog.TableTopic(group), catalog.RepairTopic(group))
	}
	if slices.ContainsFunc(stages, func(s *catalog.Stage) bool { return s.Topics[stage.Topic].Own }) {
		taken = append(taken, stage.Topic)
	}
	return CheckOutput(c.Name, stage.Topic, taken)
}

func (c *Catalog) isRecorded(stage Candidate) (bool, error) {
	groups, err := c.deliverers(stage.Topic)
	return slices.Contains(groups, stage.Group), err
}

const shareAdvice = "Choose another --to-topic, or give --share if it should get this stage's events too, even those that it already has"

func (c *Catalog) checkOwners(ctx context.Context, stage Candidate, source *Source, exists bool) (alone bool, err error) {
	writers, err := Writers(ctx, c.Cluster, stage.Topic, stage.Log)
	if err != nil {
		return false, err
	}
	succeeds := false
	for _, w := range writers {
		switch {
		case w.Group == stage.Group:
		case w.Pipeline != c.Name && SameTakeOver(source, w.Source) && !w.ReadsBack:
			succeeds = true
		case w.ReadsBack:
			return false, fmt.Errorf("topic %s is the output of %s, and later stages of pipeline %q read it, which would take this stage's events "+
				"for their own. Choose another --to-topic", stage.Topic, w.Group, w.Pipeline)
		case !stage.Share:
			return false, fmt.Errorf("topic %s is the output of %s, in pipeline %q. %s", stage.Topic, w.Group, w.Pipeline, shareAdvice)
		}
	}
	if exists && !stage.Share {
		err = c.checkRecords(ctx, stage.Topic, source, succeeds)
	}
	return !succeeds && !stage.Share, err
}

// SameTakeOver reports whether two pipelines took one source over from one group, as a relief and its cure do.
func SameTakeOver(a, b *Source) bool {
	_, tookOver := catalog.Point(a.Start).Group()
	return tookOver && b != nil && a.Start == b.Start && a.Original() == b.Original()
}

// checkRecords looks among the topic's newest records for Orderly's. A pipeline that succeeds another expects
// some, but only of events from before its own start.
func (c *Catalog) checkRecords(ctx context.Context, topic string, source *Source, succeeds bool) error {
	const sampleRecords, sampleBytes = 1000, 16 << 20
	spans, err := c.Cluster.NewestSpans(ctx, topic, sampleRecords)
	if err != nil {
		return err
	}
	delivered, repeated := false, false
	_, err = c.Cluster.Sample(ctx, topic, spans, sampleBytes, func(r *codecs.Record) {
		origin, err := formats.ParseOrigin(r.Header(codecs.HeaderOrigin))
		if err == nil {
			delivered = true
			_, original := source.Slot(origin.Topic, origin.Partition)
			repeated = repeated || original && source.Seed(&origin) == ""
		}
	})
	if kafka.Denied(err) {
		// With no right to read them, any record may be Orderly's.
		for _, span := range spans {
			delivered = delivered || span.To > span.From
		}
	} else if err != nil {
		return err
	}
	switch {
	case succeeds && repeated:
		return fmt.Errorf("topic %s already has events from after this pipeline's start, so they would be repeated. If the pipeline that wrote them has "+
			"not been handed back, run `orderly handback` on it, reset this one, and take over again. %s", topic, shareAdvice)
	case delivered && !succeeds:
		return fmt.Errorf("topic %s already has records that this stage has no record of writing: from before an `orderly reset`, or another writer's. %s",
			topic, shareAdvice)
	}
	return nil
}

// RequireSoleWriter refuses a new reader of the sequencer's output if another stage has come to share that topic.
func (c *Catalog) RequireSoleWriter(ctx context.Context, topic string, log *slog.Logger) error {
	writers, err := Writers(ctx, c.Cluster, topic, log)
	for _, w := range writers {
		if w.Group != SequenceGroup(c.Name) {
			return fmt.Errorf("an applier of pipeline %q reads the rekey's output topic %s, and would also deliver what %s writes there; "+
				"read the source with a pipeline of another --name", c.Name, topic, w.Group)
		}
	}
	return err
}
