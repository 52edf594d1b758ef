package work

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/internal/stages/worktopics"
)

// subscription is a topic with jobs, and the share group that reads it.
type subscription struct {
	group string
	topic *kafka.Topic
	baseline
}

// baseline is what is recorded of a topic before its first delivery.
type baseline struct {
	receipts.Baseline
	// Start is the --start that it came from, if any.
	Start Point `json:"start,omitempty"`
}

func newBaseline(topic *kafka.Topic, starts map[int32]int64) *baseline {
	o := &baseline{Baseline: receipts.Baseline{TopicID: fmt.Sprintf("%x", topic.ID), Life: rand.Text()[:10], Excused: map[int32]receipts.Set{}}}
	for p, start := range starts {
		o.Excused[p] = receipts.Set{}.With(receipts.Span{To: start})
	}
	return o
}

func (t Team) baselineKey(topic string) string { return receipts.BaselineKey(t.Stage(), topic) }

func (t Team) receiptsTopic() string { return worktopics.Receipts(t.Stage()) }

func (t Team) groupOf(topic *kafka.Topic) string {
	if topic.Name == catalog.RepairTopic(t.Stage()) {
		return t.Stage()
	}
	return t.Group
}

func (f *subscription) page(partition int32) receipts.Page {
	return receipts.Page{Topic: f.topic.Name, Life: f.Life, Partition: partition}
}

// settled returns the offsets that are done, quarantined, copied, no jobs or excused.
func (f *subscription) settled(log *receipts.Log, partition int32) receipts.Set {
	return f.Settled(log, f.topic.Name, partition)
}

// recordedSubscription returns nil if no worker has started on the topic. A topic that was created again
// is due from its first offset.
func (t Team) recordedSubscription(settings *kafka.Settings, topic *kafka.Topic) (*subscription, error) {
	recorded, err := kafka.Setting[baseline](settings, t.baselineKey(topic.Name))
	if recorded == nil {
		return nil, err
	}
	return &subscription{t.groupOf(topic), topic, *recorded.in(topic)}, nil
}

func (o *baseline) in(topic *kafka.Topic) *baseline {
	if recreated := newBaseline(topic, nil); recreated.TopicID != o.TopicID {
		return recreated
	}
	return o
}

// openSubscription records the baseline at the team's first start on a topic, unless --start has: the oldest record, or for a
// group that other programs have used, where they left it.
func (r *runner) openSubscription(ctx context.Context, topic *kafka.Topic) (*subscription, error) {
	group, key := r.groupOf(topic), r.baselineKey(topic.Name)
	var first *baseline
	if !r.records.Settings.Has(key) {
		at, err := locate(ctx, r.cluster, group, topic.Name)
		if err != nil {
			return nil, err
		}
		first = newBaseline(topic, at.passed)
	}
	stands, err := kafka.Update(ctx, r.records.Settings, key, func(old *baseline) (*baseline, error) {
		old = cmp.Or(old, first)
		if old == nil {
			return nil, errors.New("the workers were reset during this start; start again")
		}
		now := old.in(topic)
		if now != old {
			r.Logger.Warn("the topic was created again; jobs that were unfinished in the old one are gone", "topic", topic.Name)
		}
		return now, nil
	})
	if err != nil {
		return nil, err
	}
	return &subscription{group, topic, *stands}, nil
}

func moveGroup(ctx context.Context, cluster *kafka.Cluster, group string, topic *kafka.Topic, offsets map[int32]int64) error {
	altered, err := cluster.Admin.AlterShareGroupOffsets(ctx, group, kafka.Offsets{topic.Name: offsets}.Admin())
	if err == nil {
		err = altered.Error()
	}
	if err != nil {
		return fmt.Errorf("move group %s, in which no worker may be running: %w", group, err)
	}
	return nil
}

// groupOffsets is a share group's place in a topic.
type groupOffsets struct {
	// kept is what the topic holds.
	kept map[int32]kafka.Span
	// passed is the offset before which the broker will deliver nothing more.
	passed  map[int32]int64
	started bool
}

func locate(ctx context.Context, cluster *kafka.Cluster, group, topic string) (at groupOffsets, err error) {
	// First, so that a lag of zero covers every offset before these ends.
	if at.kept, err = cluster.Spans(ctx, topic); err != nil {
		return at, err
	}
	described, err := cluster.Admin.DescribeShareGroupOffsets(ctx, group)
	if err == nil {
		err = errors.Join(described.Error(), described[group].Offsets.Error())
	}
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return at, fmt.Errorf("describe the offsets of share group %s: %w", group, err)
	}
	at.passed = map[int32]int64{}
	for p, span := range at.kept {
		at.passed[p] = span.From
		if state, ok := described[group].Offsets.Lookup(topic, p); ok && state.StartOffset >= 0 {
			at.started, at.passed[p] = true, min(max(span.From, state.StartOffset), span.To)
			// Kafka stores a start offset only with the next change, so an idle partition's stays behind.
			if state.Lag == 0 {
				at.passed[p] = span.To
			}
		}
	}
	return at, nil
}

// backlog is the offsets of a topic that have no receipt.
type backlog struct {
	waiting, deleted int64
	// unfinished has those that wait, by partition.
	unfinished map[int32]receipts.Set
}

// backlogOf is empty for a topic on which no worker has started.
func (t Team) backlogOf(ctx context.Context, records *catalog.Catalog, name string) (left backlog, err error) {
	topic, err := records.Cluster.Describe(ctx, name)
	if err != nil {
		return left, err
	}
	f, err := t.recordedSubscription(records.Settings, topic)
	if f == nil {
		return left, err
	}
	kept, err := records.Cluster.Spans(ctx, name)
	log := receipts.New(records.Cluster, t.receiptsTopic())
	if err = errors.Join(err, log.Refresh(ctx)); err != nil {
		return left, err
	}
	left.unfinished = map[int32]receipts.Set{}
	for p, span := range kept {
		settled := f.settled(log, p)
		left.unfinished[p] = settled.Missing(span.From, span.To)
		left.waiting += left.unfinished[p].Count()
		left.deleted += settled.Missing(0, span.From).Count()
	}
	return left, nil
}
