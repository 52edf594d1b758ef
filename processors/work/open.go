package work

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/internal/stages/worktopics"
	"github.com/orderly/orderly/processors/sink"
)

// headroom is for what the quarantine, a retry or a copy adds to a record.
const headroom = kafka.Headroom

// noticeSilenceWithin is to a worker's connections what the session timeout is to a stage's.
const noticeSilenceWithin = 10 * time.Second

// open checks the cluster, makes the topics and opens the sink.
func (c Config) open(ctx context.Context, path Path) (_ *runner, err error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	r := &runner{Config: c.withDefaults(), id: rand.Text()}
	r.health.log = r.Logger
	if r.cluster, err = kafka.NewMonitor(r.Logger, noticeSilenceWithin).Dial(ctx, c.Config); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			r.Close()
		}
	}()
	if err := r.require(ctx, r.cluster); err != nil {
		return nil, err
	}
	if err := r.openTopics(ctx); err != nil {
		return nil, err
	}
	if err := r.loadErasures(); err != nil {
		return nil, err
	}
	if r.fields, err = newFields(r.Config); err != nil {
		return nil, err
	}
	if r.metrics, err = newMetrics(r.Meter, r.Group); err != nil {
		return nil, err
	}
	if r.sink, err = r.newSink(); err != nil {
		return nil, err
	}
	if r.expected, err = r.checkBoundary(ctx); err != nil {
		return nil, err
	}
	if err := r.checkRules(ctx, r.migration, path); err != nil {
		return nil, err
	}
	stream := sink.Stream{
		Pipeline: r.Pipeline(), Applier: r.Group, JSON: !r.Binary, Workers: r.Workers,
		Jobs: true, JobTime: r.MaxJobTime, QuotedKeys: r.expected.QuotedKeys,
	}
	if stream.Owner, err = r.owner(ctx); err != nil {
		return nil, err
	}
	if r.limits, err = sink.Await(ctx, r.sink, stream, r.Logger); err != nil {
		return nil, err
	}
	r.limits = sink.Limits{Batch: max(r.limits.Batch, 1), Workers: max(r.limits.Workers, 1)}
	if database, ok := r.sink.(sink.Tracked); ok {
		r.position = &position{database: database, receipts: r.receipts, process: r.id, sent: map[receipts.Page]receipts.Span{}}
	}
	return r, nil
}

func (r *runner) openTopics(ctx context.Context) (err error) {
	if r.source, err = r.cluster.Describe(ctx, r.Source); err != nil {
		return err
	}
	if r.records, err = catalog.Creation(r.Creation).Open(ctx, r.cluster, r.Pipeline()); err != nil {
		return err
	}
	var own []*kafka.Topic
	for _, need := range worktopics.Needs(r.Pipeline(), r.Stage(), r.source)[1:] {
		topic, err := catalog.Creation(r.Creation).Ensure(ctx, r.cluster, need.Need)
		if err != nil {
			return err
		}
		own = append(own, topic)
	}
	r.quarantine, r.repairs, r.receipts = own[0], own[1], receipts.New(r.cluster, r.receiptsTopic())
	for _, topic := range []*kafka.Topic{r.quarantine, r.repairs} {
		if topic.MaxBytes() < headroom {
			return fmt.Errorf("topic %s needs a max.message.bytes of at least %d", topic.Name, headroom)
		}
	}
	if r.migration, err = kafka.Setting[Migration](r.records.Settings, r.migrationKey()); err != nil {
		return err
	}
	return r.records.UpdateStage(ctx, r.Stage(), func(*catalog.Stage) (*catalog.Stage, error) {
		stage := &catalog.Stage{Group: r.Stage(), Placement: "murmur2", Table: catalog.TableTopic(r.Stage()), Topics: map[string]catalog.Topic{}}
		for _, t := range own {
			stage.Topics[t.Name] = catalog.Topic{ID: fmt.Sprintf("%x", t.ID), Partitions: t.Partitions, Own: true}
		}
		return stage, nil
	})
}
