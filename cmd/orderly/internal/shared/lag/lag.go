// Package lag measures what a reader has left of a topic, in events and in time.
package lag

import (
	"context"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/kafka"
)

// keptLooks is how many earlier ends a meter remembers.
const keptLooks = 64

// Backlog is the unfinished part of one topic, or of one partition.
type Backlog struct {
	// Events counts committed records. If Estimated, it is scaled up from the part that has been counted.
	Events    int64
	Estimated bool
	// Age is that of the oldest, by its timestamp. Producers can set any timestamp, so Waited is the same but
	// within what the meter has seen of the record's arrival.
	Age, Waited time.Duration
	// Bytes is about the most that the broker stores for one partition's backlog.
	Bytes int64
}

// Add takes in the backlog of another partition or topic.
func (b *Backlog) Add(other Backlog) {
	b.Events, b.Estimated = b.Events+other.Events, b.Estimated || other.Estimated
	b.Age, b.Waited, b.Bytes = max(b.Age, other.Age), max(b.Waited, other.Waited), max(b.Bytes, other.Bytes)
}

// Sum adds up partitions.
func Sum(partitions map[int32]Backlog) (sum Backlog) {
	for _, b := range partitions {
		sum.Add(b)
	}
	return sum
}

// Meter measures one reader of one topic, again and again. The zero value is ready.
type Meter struct {
	census  kafka.Census
	topicID [16]byte
	looks   []look
}

type look struct {
	at   time.Time
	ends map[int32]int64
}

// Measure counts the unfinished spans of each partition. ends are the stable ends, which the caller has just read.
func (m *Meter) Measure(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic, ends map[int32]int64, unfinished map[int32][]kafka.Span) (map[int32]Backlog, error) {
	now := time.Now()
	if m.topicID != topic.ID {
		m.topicID, m.looks = topic.ID, nil
	}
	m.looks = append(m.looks[max(len(m.looks)-keptLooks, 0):], look{now, ends})
	counts, err := m.census.Count(ctx, cluster, topic, unfinished)
	backlogs := map[int32]Backlog{}
	for p, count := range counts {
		b := Backlog{Events: count.Records, Estimated: count.Estimated, Bytes: count.Bytes}
		if !count.Oldest.IsZero() {
			if count.Oldest.UnixMilli() >= 0 { // -1 is no timestamp
				b.Age = max(now.Sub(count.Oldest), 0)
			}
			b.Waited = m.bound(b.Age, p, count.First, now)
		}
		backlogs[p] = b
	}
	return backlogs, err
}

// bound fits a record's age between the last look that lacked the record and the first that had it.
func (m *Meter) bound(age time.Duration, partition int32, offset int64, now time.Time) time.Duration {
	first := slices.IndexFunc(m.looks, func(l look) bool { return l.ends[partition] > offset })
	if first < 0 {
		return age
	}
	if first > 0 {
		age = min(age, now.Sub(m.looks[first-1].at))
	}
	return max(age, now.Sub(m.looks[first].at))
}
