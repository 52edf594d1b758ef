package erase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// withMargin allows for the time that a trim or a compaction itself takes.
func withMargin(d time.Duration) time.Duration { return d + max(d/50, 10*time.Second) }

// forecast says when each of the pipeline's topics will have lost its last copy.
func (j *job) forecast(ctx, patience context.Context, retain map[string]time.Duration) error {
	topics, err := j.ownTopics(ctx)
	if err != nil {
		return err
	}
	now, pause := time.Now().UTC(), j.cleanerPause(ctx)
	for _, topic := range topics {
		writer := j.stages[slices.IndexFunc(j.stages, func(s *catalog.Stage) bool { return s.Topics[topic.Name].Own })]
		var within time.Duration
		stream := Stream{Topic: topic.Name}
		switch {
		case retain[writer.Group] == 0: // which is pending already
			j.report.Streams = append(j.report.Streams, Stream{Topic: topic.Name, Because: "stage " + writer.Group + " has not confirmed"})
			continue
		case topic.Compacted():
			table := topics[slices.IndexFunc(topics, func(t *kafka.Topic) bool { return t.Name == writer.Table })]
			within, stream.Because = compacted(topic, table, pause)
		default:
			within, stream.Because, err = j.trimmed(ctx, patience, topic, retain[writer.Group])
		}
		if err != nil {
			return err
		}
		if within == 0 {
			j.pending("no time can be given for %s: %s", topic.Name, stream.Because)
		} else {
			stream.GoneBy = now.Add(withMargin(within)).Truncate(time.Second)
		}
		if roll, ok := topic.Duration("segment.ms"); ok && within > 0 && !topic.Compacted() {
			stream.SegmentsBy = stream.GoneBy.Add(roll)
		}
		j.report.Streams = append(j.report.Streams, stream)
	}
	j.report.Done = len(j.report.Pending) == 0
	if j.report.Done && len(topics) > 0 {
		j.report.GoneBy = slices.MaxFunc(j.report.Streams, func(a, b Stream) int { return a.GoneBy.Compare(b.GoneBy) }).GoneBy
	}
	return nil
}

func compacted(topic, table *kafka.Topic, cleanerPause time.Duration) (time.Duration, string) {
	within, bounded := erasure.CompactedWithin(topic, erasure.TouchEvery(table), cleanerPause)
	if !bounded {
		return 0, "its max.compaction.lag.ms or delete.retention.ms means never"
	}
	lag, _ := topic.Duration(erasure.MaxLag)
	tombstones, _ := topic.Duration("delete.retention.ms")
	return within, fmt.Sprintf("two compactions, with max.compaction.lag.ms %v, and delete.retention.ms %v between them", lag, tombstones)
}

// trimmed follows the rules of [catalog.Catalog.Trim].
func (j *job) trimmed(ctx, patience context.Context, topic *kafka.Topic, retain time.Duration) (time.Duration, string, error) {
	if trims, err := j.records.Trims(topic.Name); !trims {
		return 0, "no stage reads it yet, so it is not trimmed; start an applier", err
	}
	readers, err := j.records.Cluster.Readers(ctx, topic)
	if err != nil {
		return 0, "", err
	}
	starts, err := j.records.Cluster.Starts(ctx, topic.Name)
	if err != nil {
		return 0, "", err
	}
	ends, err := j.records.Cluster.Ends(ctx, topic.Name)
	if err != nil {
		return 0, "", err
	}
	for _, group := range slices.Sorted(maps.Keys(readers)) {
		behind := slices.ContainsFunc(topic.All(), func(p int32) bool {
			return max(readers[group][p], starts[topic.Name][p]) < ends[topic.Name][p]
		})
		if behind && j.records.Cluster.RequireStopped(ctx, group) == nil {
			return 0, fmt.Sprintf("trimming waits for group %s, which has unread records and no members; start it, or delete it", group), nil
		}
	}
	var why string
	err = poll.Until(ctx, func() (_ bool, err error) {
		why, err = j.heldByShareGroup(ctx, topic)
		return why == "" || patience.Err() != nil, err
	})
	if why != "" || err != nil {
		return 0, why, err
	}
	// A rebalance can cost one round.
	return retain + 2*catalog.TrimEvery(retain), fmt.Sprintf("trimmed after --retain %v, once every group has read it", retain), nil
}

// heldByShareGroup says which share group's start is not yet past the target's records. Kafka may leave it before
// finished jobs until newer ones come, and so hold up trimming for as long as the topic is idle.
func (j *job) heldByShareGroup(ctx context.Context, topic *kafka.Topic) (why string, err error) {
	cluster := j.records.Cluster
	groups, errGroups := cluster.Admin.ListGroups(ctx)
	readers, errReaders := cluster.Readers(ctx, topic)
	whole, errSpans := cluster.Spans(ctx, topic.Name)
	if err := cmp.Or(errGroups, errReaders, errSpans); err != nil {
		return "", err
	}
	errHeld := errors.New("held")
	for _, group := range slices.Sorted(maps.Keys(readers)) {
		if groups[group].ProtocolType != "share" {
			continue
		}
		spans := map[int32]kafka.Span{}
		for p, span := range whole {
			spans[p] = span.Since(readers[group][p])
		}
		err := cluster.Read(ctx, topic.Name, spans, func(r *formats.Record) error {
			if j.target.Record(r) {
				return errHeld
			}
			return nil
		})
		if errors.Is(err, errHeld) || errors.Is(err, kafka.ErrGone) {
			return fmt.Sprintf("trimming waits for share group %s, whose start Kafka moves only when its workers finish newer jobs", group), nil
		} else if err != nil {
			return "", err
		}
	}
	return "", nil
}

// cleanerPause returns the brokers' longest log.cleaner.backoff.ms, or Kafka's default if they do not tell.
func (j *job) cleanerPause(ctx context.Context) (pause time.Duration) {
	admin := j.records.Cluster.Admin
	brokers, _ := admin.ListBrokers(ctx)
	configs, _ := admin.DescribeBrokerConfigs(ctx, brokers.NodeIDs()...)
	for _, broker := range configs {
		for _, config := range broker.Configs {
			if millis, err := strconv.Atoi(config.MaybeValue()); err == nil && config.Key == "log.cleaner.backoff.ms" {
				pause = max(pause, time.Duration(millis)*time.Millisecond)
			}
		}
	}
	return cmp.Or(pause, 15*time.Second)
}
