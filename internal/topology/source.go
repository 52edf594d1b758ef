package topology

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
)

// RecordSource records a pipeline's source. Until the pipeline has committed a record, each start may replace it.
// After that it refuses one that would misread the state. It returns the source that is then recorded.
func RecordSource(ctx context.Context, creation catalog.Creation, cluster *kafka.Cluster, name string, want Source) (*Source, error) {
	if err := want.CheckTopics(); err != nil {
		return nil, err
	}
	names := SplitTopics(want.Topic)
	var topics []*kafka.Topic
	for _, name := range names {
		topic, err := cluster.Describe(ctx, name)
		if err != nil {
			return nil, fmt.Errorf("--source: %w", err)
		}
		topics = append(topics, topic)
	}
	want.Topic, want.Schema = strings.Join(names, ","), want.Schema.WithDefaults()
	// A first start that is refused should leave no topic behind.
	if _, err := cluster.Describe(ctx, catalog.SettingsTopic(name)); errors.Is(err, kafka.ErrNoTopic) {
		if _, err := firstStart(ctx, cluster, topics, want); err != nil {
			return nil, err
		}
	}
	records, err := wrap(creation.Open(ctx, cluster, name))
	if err != nil {
		return nil, err
	}
	return kafka.Update(ctx, records.Settings, sourceKey, func(recorded *Source) (next *Source, err error) {
		switch {
		case recorded == nil:
			next, err = firstStart(ctx, cluster, topics, want)
		case recorded.Trial == nil:
			next, err = records.continued(want, recorded)
		default:
			next, err = records.retried(ctx, topics, want, recorded)
		}
		if err != nil {
			return nil, err
		}
		next.markOldKeys()
		return next, nil
	})
}

// markOldKeys tells every reader of the schema on which topic the selectors find the key in a header.
func (s *Source) markOldKeys() {
	s.Schema.OldKeyTopic = ""
	if routes := s.Routes(); !s.Several() && len(routes) > 1 && s.Schema.NeedsOldKey() {
		s.Schema.OldKeyTopic = routes[1]
	}
}

// continued returns the record for a start that keeps the recorded start point.
func (c *Catalog) continued(want Source, recorded *Source) (*Source, error) {
	if err := want.follows(recorded); err != nil {
		return nil, fmt.Errorf("pipeline %q was started with other settings, which its state depends on:\n%w\n"+
			"use those, or another --name, or start over with `orderly reset --name %[1]s`", c.Name, err)
	}
	recorded.Schema, recorded.Schemas = want.Schema, want.Schemas
	recorded.RouteTo = cmp.Or(recorded.RouteTo, want.RouteTo)
	recorded.Output = want.outputAfter(recorded)
	return recorded, nil
}

// retried returns the record for a start that follows one which may have committed nothing.
func (c *Catalog) retried(ctx context.Context, topics []*kafka.Topic, want Source, recorded *Source) (*Source, error) {
	// Members are asked for first: with none, the offsets that are read next are final.
	running := c.Cluster.RequireStopped(ctx, recorded.Group(c.Name))
	if running != nil && !errors.Is(running, kafka.ErrMembers) {
		return nil, running
	}
	done, err := c.progress(ctx, recorded, running == nil)
	if err != nil {
		return nil, err
	}
	start, earlier, conflict := catalog.Point(want.Start), catalog.Point(recorded.Start), want.follows(recorded)
	_, takesOver := earlier.Group()
	switch {
	case done == delivering:
		recorded.Trial = nil
		return c.continued(want, recorded)
	case done == seeding && (conflict != nil || !takesOver || start != "" && start != earlier):
		return c.continued(want, recorded)
	case recorded.Trial.Sessions == 0 && running == nil, want.Topic != recorded.Topic:
	case start.Keeps(earlier) && conflict == nil:
		return c.continued(want, recorded)
	default:
		want.Start = cmp.Or(want.Start, recorded.Start)
	}
	next, err := firstStart(ctx, c.Cluster, topics, want)
	if err != nil {
		return nil, err
	}
	next.Output = want.outputAfter(recorded)
	if conflict == nil {
		next.RouteTo = cmp.Or(recorded.RouteTo, want.RouteTo)
	}
	if recorded.Trial.Sessions > 0 && want.Topic == recorded.Topic && start.Keeps(earlier) {
		next.Cutoffs, next.Trial = recorded.Cutoffs, recorded.Trial
	}
	if done == seeding {
		// What has seeded its order can no longer be delivered.
		for p, cutoff := range recorded.Cutoffs {
			next.Cutoffs[p] = max(next.Cutoffs[p], cutoff)
		}
		next.Expired, next.Trial = recorded.Expired, recorded.Trial
	}
	switch {
	case conflict == nil && next.Start == recorded.Start && maps.Equal(next.Cutoffs, recorded.Cutoffs):
		return c.continued(want, recorded)
	case conflict != nil:
		err = c.requireUnused(ctx, recorded, next)
	default:
		err = running
	}
	if err != nil {
		return nil, fmt.Errorf("pipeline %q has delivered nothing yet, so its start and its source's settings may change, but not now:\n%w",
			c.Name, errors.Join(conflict, err))
	}
	return next, nil
}

// requireUnused refuses to replace a source's settings under a stage that has read them.
func (c *Catalog) requireUnused(ctx context.Context, recorded, next *Source) error {
	stages, err := c.Stages()
	if err != nil {
		return err
	}
	for _, stage := range stages {
		if recorded.InPlace != next.InPlace {
			return fmt.Errorf("stage %s already has its topics; remove them with `orderly reset --name %s`", stage.Group, c.Name)
		}
		if err := c.Cluster.RequireStopped(ctx, stage.Group); err != nil {
			return err
		}
	}
	return nil
}

// progress is how far the stage that reads the source has committed.
type progress int

const (
	untouched  progress = iota
	seeding             // only records from before the start
	delivering          // or anything else that the start must not move under
)

func (c *Catalog) progress(ctx context.Context, source *Source, stable bool) (progress, error) {
	group := source.Group(c.Name)
	if source.Retired != "" || c.Settings.Has(catalog.StandbyKey(group)) {
		return delivering, nil
	}
	found, err := c.Cluster.Find(ctx, source.Topics()...)
	if err != nil {
		return 0, err
	}
	done := untouched
	for _, name := range source.Topics() {
		began, err := c.Began(group, name)
		if err != nil {
			return 0, err
		}
		topic := found[name]
		if topic == nil || c.replaced(group, topic) {
			// Its offsets went with it, so only a stage that never read it is known to have done nothing.
			if source.Trial.Sessions > 0 {
				return delivering, nil
			}
			continue
		}
		advanced, err := c.AdvancedPast(ctx, group, topic, began, nil, stable)
		if err != nil {
			return 0, err
		} else if !advanced {
			continue
		}
		cutoffs := source.CutoffsIn(name)
		if cutoffs == nil {
			return delivering, nil
		}
		advanced, err = c.AdvancedPast(ctx, group, topic, began, cutoffs, stable)
		if err != nil || advanced {
			return delivering, err
		}
		done = seeding
	}
	return done, nil
}

// replaced reports whether a topic is another than the one that a stage has recorded under its name.
func (c *Catalog) replaced(group string, topic *kafka.Topic) bool {
	stage, err := c.Stage(group)
	return err != nil || stage != nil && !topic.HasID(stage.Topics[topic.Name].ID)
}

// ErrSourceChanged reports that another start has replaced the source's settings since this one read them.
var ErrSourceChanged = errors.New("another start has changed the settings of the pipeline's source, before its first commit; start this stage again")

// EnterSource notes that a member of a stage's group is about to read by the settings in used, and returns the
// current record. If two instances started at once, that may have other cutoffs than used.
func (c *Catalog) EnterSource(ctx context.Context, used *Source, readsSource bool) (*Source, error) {
	return kafka.Update(ctx, c.Settings, sourceKey, func(recorded *Source) (*Source, error) {
		if recorded == nil || recorded.Schema.Follows(used.Schema) != nil && used.Schema.Follows(recorded.Schema) != nil ||
			recorded.InPlace != used.InPlace || recorded.TenantWide != used.TenantWide || readsSource && recorded.Original() != used.Original() ||
			!sameOutput(recorded.settledOutput(), used.settledOutput()) {
			return nil, ErrSourceChanged
		}
		if recorded.Trial == nil {
			return recorded, nil
		}
		done, err := c.progress(ctx, recorded, false)
		if !readsSource && kafka.Denied(err) {
			done, err = untouched, nil // a follower has no rights on the source, and leaves the trial to its reader
		}
		switch {
		case done == delivering:
			recorded.Trial = nil
		case readsSource:
			recorded.Trial.Sessions++
		default:
			recorded.Trial.Followers++
		}
		return recorded, err
	})
}

func (s Source) follows(recorded *Source) error {
	err := errors.Join(s.Schema.Follows(recorded.Schema), s.outputFollows(recorded))
	if s.Topic != recorded.Topic {
		err = errors.Join(err, fmt.Errorf("--source is %q, but was %q", s.Topic, recorded.Topic))
	}
	if s.RouteTo != "" && (recorded.Retired != "" || recorded.RouteTo != "" && s.RouteTo != recorded.RouteTo) {
		err = errors.Join(err, fmt.Errorf("--route-to is %q, but producers were moved to %q", s.RouteTo, cmp.Or(recorded.RouteTo, recorded.Topic)))
	}
	if s.TenantWide != recorded.TenantWide {
		err = errors.Join(err, errors.New("--ordering has changed"))
	}
	if s.InPlace != recorded.InPlace {
		err = errors.Join(err, fmt.Errorf("the source is read by group %s", recorded.Group("NAME")))
	}
	return err
}

func firstStart(ctx context.Context, cluster *kafka.Cluster, topics []*kafka.Topic, source Source) (*Source, error) {
	source.Trial = new(catalog.Trial)
	for _, topic := range topics {
		spans, err := cluster.Spans(ctx, topic.Name)
		if err != nil {
			return nil, err
		}
		var records int64
		for _, span := range spans {
			records += span.To - span.From
			source.Expired = source.Expired || span.From > 0
		}
		if source.Start == "" && records > 0 {
			return nil, fmt.Errorf("topic %s already has about %d records, so the first start needs --start: "+
				"oldest to deliver them all, group:GROUP to take over from a consumer group, or time:TIME", topic.Name, records)
		}
	}
	source.Start = cmp.Or(source.Start, "oldest")
	if source.Start == "oldest" {
		return &source, nil
	}
	source.Cutoffs = map[int32]int64{}
	for _, topic := range topics {
		offsets, err := catalog.Point(source.Start).Resolve(ctx, cluster, topic)
		if err != nil {
			return nil, fmt.Errorf("--start: %w", err)
		}
		for partition, offset := range offsets {
			slot, _ := source.Slot(topic.Name, partition)
			source.Cutoffs[slot] = offset
		}
	}
	return &source, nil
}

// ChangeSource changes the record of a pipeline that has a source.
func (c *Catalog) ChangeSource(ctx context.Context, change func(*Source)) error {
	_, err := kafka.Update(ctx, c.Settings, sourceKey, func(source *Source) (*Source, error) {
		change(source)
		return source, nil
	})
	return err
}
