package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/orderly/orderly/internal/kafka"
)

// Point is a place in a topic: oldest, newest, group:GROUP or time:TIME.
type Point string

// Validate checks the point's form. An empty one is valid.
func (p Point) Validate() error {
	switch kind, value, _ := strings.Cut(string(p), ":"); {
	case p == "" || p == "oldest" || p == "newest" || kind == "group" && value != "":
		return nil
	case kind == "time":
		_, err := ParseTime(value)
		return err
	default:
		return fmt.Errorf("%q is not oldest, newest, group:GROUP or time:TIME", string(p))
	}
}

// ParseTime reads a time in RFC 3339, a date in UTC, or a duration that says how long ago.
func ParseTime(text string) (time.Time, error) {
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return time.Now().Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time such as 2026-05-01T12:00:00Z, a date, or a duration ago such as 90m", text)
}

// Resolve returns the point's offset in each partition.
func (p Point) Resolve(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic) (map[int32]int64, error) {
	var offsets kafka.Offsets
	err := p.Validate()
	switch kind, value, _ := strings.Cut(string(p), ":"); {
	case err != nil:
	case kind == "group":
		return groupOffsets(ctx, cluster, topic, value)
	case kind == "time":
		at, _ := ParseTime(value) // validated
		offsets, err = cluster.After(ctx, at, topic.Name)
	case kind == "newest":
		offsets, err = cluster.StableEnds(ctx, topic.Name)
	default:
		offsets, err = cluster.Starts(ctx, topic.Name)
	}
	return offsets[topic.Name], err
}

func groupOffsets(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic, group string) (map[int32]int64, error) {
	if err := cluster.RequireStopped(ctx, group); err != nil {
		return nil, err
	}
	committed, err := cluster.Committed(ctx, group, map[string][]int32{topic.Name: topic.All()}, true)
	if err != nil {
		return nil, err
	}
	offsets := committed[topic.Name]
	if len(offsets) == 0 {
		return nil, fmt.Errorf("group %s has no offsets in topic %s; check the group's name", group, topic.Name)
	}
	spans, err := cluster.Spans(ctx, topic.Name)
	for p, span := range spans {
		// A group commits nothing for a partition that it has processed nothing of.
		if next, ok := offsets[p]; ok && next < span.From {
			err = errors.Join(err, fmt.Errorf("%s/%d: offsets %d to %d were deleted before group %s read them; to accept that, "+
				"move the group to the oldest offset first", topic.Name, p, next, span.From-1, group))
		} else if !ok {
			offsets[p] = span.From
		}
	}
	return offsets, err
}

// RecordSource records a pipeline's source at its first start, and later refuses one that would misread
// its state. It returns the source that stands.
func (c Creation) RecordSource(ctx context.Context, cluster *kafka.Cluster, name string, want Source) (*Source, error) {
	topic, err := cluster.Describe(ctx, want.Topic)
	if err != nil {
		return nil, fmt.Errorf("--source: %w", err)
	}
	want.Schema = want.Schema.WithDefaults()
	change := func(recorded *Source) (*Source, error) {
		if recorded == nil {
			return firstStart(ctx, cluster, topic, want)
		}
		if err := want.follows(recorded); err != nil {
			return nil, fmt.Errorf("pipeline %q was started with other settings, which its state depends on:\n%w\n"+
				"use those, or another --name, or start over with `orderly reset`", name, err)
		}
		recorded.Schema, recorded.RouteTo = want.Schema, cmp.Or(recorded.RouteTo, want.RouteTo)
		return recorded, nil
	}
	// A first start that is refused should leave no topic behind.
	if _, err := cluster.Describe(ctx, SettingsTopic(name)); errors.Is(err, kafka.ErrNoTopic) {
		if _, err := change(nil); err != nil {
			return nil, err
		}
	}
	catalog, err := c.Open(ctx, cluster, name)
	if err != nil {
		return nil, err
	}
	return kafka.Update(ctx, catalog.Settings, sourceKey, change)
}

func (s Source) follows(recorded *Source) error {
	err := s.Schema.Follows(recorded.Schema)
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

func firstStart(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic, source Source) (*Source, error) {
	spans, err := cluster.Spans(ctx, topic.Name)
	if err != nil {
		return nil, err
	}
	var records int64
	for _, span := range spans {
		records += span.To - span.From
		source.Expired = source.Expired || span.From > 0
	}
	switch {
	case source.Start == "" && records > 0:
		return nil, fmt.Errorf("topic %s already has about %d records, so the first start needs --start: "+
			"oldest to deliver them all, group:GROUP to take over from a consumer group, or time:TIME", topic.Name, records)
	case source.Start == "" || source.Start == "oldest":
		source.Start = "oldest"
	default:
		if source.Cutoffs, err = Point(source.Start).Resolve(ctx, cluster, topic); err != nil {
			return nil, fmt.Errorf("--start: %w", err)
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
