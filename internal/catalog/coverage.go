package catalog

import (
	"context"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/kafka"
)

// clockSkew is how far the clocks of two stages' machines may differ.
const clockSkew = time.Minute

// Coverage says which of the offsets that a stage is past it has really read.
type Coverage struct {
	// gaps were never read: the stage began after them, or was moved over them.
	gaps map[int32][]kafka.Span
	// Below doubtful, the topic may have been trimmed before a stage began that did not record its start, or the
	// stage was moved after its offset had expired.
	doubtful map[int32]int64
	// A record that was written after whole is in neither.
	whole time.Time
}

// Partial reports whether the stage is known to have missed records.
func (c Coverage) Partial() bool { return len(c.gaps) > 0 }

// Has reports whether the stage reads every record that was written to a partition at that time.
func (c Coverage) Has(partition int32, written time.Time) bool {
	return len(c.gaps[partition]) == 0 && c.doubtful[partition] == 0 || written.After(c.whole)
}

// Reads reports whether the stage reads all of these offsets.
func (c Coverage) Reads(partition int32, offsets kafka.Span) bool {
	overlaps := func(gap kafka.Span) bool { return gap.From < offsets.To && offsets.From < gap.To }
	return offsets.From >= c.doubtful[partition] && !slices.ContainsFunc(c.gaps[partition], overlaps)
}

// Misses reports whether the stage has read none of these offsets.
func (c Coverage) Misses(partition int32, offsets kafka.Span) bool {
	return slices.ContainsFunc(c.gaps[partition], func(gap kafka.Span) bool { return gap.From <= offsets.From && offsets.To <= gap.To })
}

func missedKey(group, topic string) string { return StageKey(group, "missed/"+topic) }

// missed is what a stage has not read, or may not have, by partition.
type missed struct {
	Gaps map[int32][]kafka.Span `json:"gaps"`
	// Doubtful is where the stage was moved to from an unknown place.
	Doubtful map[int32]int64 `json:"doubtful"`
}

// missed returns what the last seek has recorded, or else the offsets before the stage's start.
func (c *Catalog) missed(group, topic string) (*missed, error) {
	recorded, err := kafka.Setting[missed](c.Settings, missedKey(group, topic))
	if recorded != nil || err != nil {
		return recorded, err
	}
	m := &missed{Gaps: map[int32][]kafka.Span{}, Doubtful: map[int32]int64{}}
	began, err := c.Began(group, topic)
	if began == nil {
		return m, err
	}
	for p, first := range began.Offsets {
		if first > 0 {
			m.Gaps[p] = []kafka.Span{{To: first}}
		}
	}
	return m, nil
}

// RecordSeek notes that a stopped stage's offsets are about to be moved, so that no query takes what it skips
// for delivered. from lacks the partitions where nobody knows how far the stage had read.
func (c *Catalog) RecordSeek(ctx context.Context, group, topic string, from, to map[int32]int64) error {
	_, err := kafka.Update(ctx, c.Settings, missedKey(group, topic), func(*missed) (*missed, error) {
		m, err := c.missed(group, topic)
		if err != nil {
			return nil, err
		}
		for p, next := range to {
			was, known := from[p]
			m.move(p, was, known, next)
		}
		return m, nil
	})
	return err
}

func (m *missed) move(p int32, was int64, known bool, next int64) {
	var gaps []kafka.Span
	for _, gap := range m.Gaps[p] {
		if gap.From < next {
			gaps = append(gaps, kafka.Span{From: gap.From, To: min(gap.To, next)})
		}
	}
	m.Doubtful[p] = min(m.Doubtful[p], next)
	if !known {
		m.Doubtful[p] = next
	} else if was < next {
		gaps = appendGap(gaps, kafka.Span{From: was, To: next})
	}
	m.Gaps[p] = gaps
	if len(gaps) == 0 {
		delete(m.Gaps, p)
	}
}

func appendGap(gaps []kafka.Span, gap kafka.Span) []kafka.Span {
	if last := len(gaps) - 1; last >= 0 && gaps[last].To >= gap.From {
		gaps[last].To = gap.To
		return gaps
	}
	return append(gaps, gap)
}

// Coverage returns what a stage has read of a topic that only Orderly trims.
func (c *Catalog) Coverage(ctx context.Context, group, topic string) (Coverage, error) {
	m, err := c.missed(group, topic)
	if err != nil {
		return Coverage{}, err
	}
	_, begun := c.Settings.Written(beganKey(group, topic))
	_, moved := c.Settings.Written(missedKey(group, topic))
	coverage := Coverage{gaps: m.Gaps, doubtful: m.Doubtful, whole: slices.MaxFunc([]time.Time{begun, moved}, time.Time.Compare).Add(clockSkew)}
	if c.Settings.Has(beganKey(group, topic)) {
		return coverage, nil
	}
	// Trimming waits for a stage from the moment that it is recorded, and for the first of them.
	recorded, _ := c.Settings.Written(stagePrefix + group)
	readers, err := c.Readers(topic)
	if err != nil {
		return coverage, err
	}
	earlier := func(other *Stage) bool {
		at, _ := c.Settings.Written(stagePrefix + other.Group)
		return other.Group != group && !at.After(recorded)
	}
	if !slices.ContainsFunc(readers, earlier) && len(c.Settings.Keys(resetPrefix)) == 0 {
		return coverage, nil
	}
	oldest, err := c.Cluster.Starts(ctx, topic)
	for p, offset := range oldest[topic] {
		coverage.doubtful[p] = max(coverage.doubtful[p], offset)
	}
	if recorded.After(coverage.whole) {
		coverage.whole = recorded
	}
	return coverage, err
}
