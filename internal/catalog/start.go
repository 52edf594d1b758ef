package catalog

import (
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

// Group returns the group that the point takes over from, if it names one.
func (p Point) Group() (group string, ok bool) { return strings.CutPrefix(string(p), "group:") }

// Keeps reports whether a stage that has run from an earlier point, and committed nothing, stays there when it is
// given p. Finding newest or a time anew would skip what came since, part of which a sink may have. A group's
// offsets are found anew, since the group has processed all that it has moved past.
func (p Point) Keeps(earlier Point) bool {
	_, takesOver := earlier.Group()
	return !takesOver && (p == "" || p == earlier)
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
