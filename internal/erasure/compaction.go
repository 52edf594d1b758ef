package erasure

import (
	"time"

	"github.com/orderly/orderly/internal/kafka"
)

// MaxLag is the topic setting without which Kafka promises no time for a compaction.
const MaxLag = "max.compaction.lag.ms"

// TouchEvery returns how often a stage writes to each partition of its table once anything is erased.
func TouchEvery(table *kafka.Topic) time.Duration {
	lag, bounded := table.Duration(MaxLag)
	if !bounded {
		lag = time.Hour
	}
	return min(max(lag/4, 250*time.Millisecond), 10*time.Minute)
}

// CompactedWithin returns the longest time from a row's deletion until a compacted topic has neither the row nor its
// key, given how often the topic is written to, and the pause of the brokers' cleaner. It reports false if the topic's
// settings give no bound.
//
// It takes two compactions: one removes the values, and another, after delete.retention.ms, the deletion itself. Each
// needs a write to compact, a later write that closes its segment, and a turn of the cleaner.
func CompactedWithin(topic *kafka.Topic, touchEvery, cleanerPause time.Duration) (time.Duration, bool) {
	lag, bounded := topic.Duration(MaxLag)
	tombstones, expire := topic.Duration("delete.retention.ms")
	least, _ := topic.Duration("min.compaction.lag.ms")
	return 2*(lag+least+2*touchEvery+cleanerPause) + tombstones, bounded && expire
}
