package sharegroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/lag"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/internal/stages/worktopics"
)

// Readers returns the share groups that have offsets in a topic, sorted.
func Readers(ctx context.Context, cluster *kafka.Cluster, topic string) (readers []string, err error) {
	groups, err := cluster.Admin.ListGroups(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the groups: %w", err)
	}
	for _, g := range groups.Sorted() {
		if g.ProtocolType != "share" {
			continue
		}
		described, err := cluster.Admin.DescribeShareGroupOffsets(ctx, g.Group)
		if err != nil && !kafka.Denied(err) {
			return nil, fmt.Errorf("describe the offsets of share group %s: %w", g.Group, err)
		}
		if len(described[g.Group].Offsets[topic]) > 0 {
			readers = append(readers, g.Group)
		}
	}
	return readers, nil
}

// Pipeline returns the records of the pipeline whose workers read a topic in a group. It is nil if the group is
// another program's, or if this client may not read those records.
func Pipeline(ctx context.Context, cluster *kafka.Cluster, group, topic string) (*catalog.Catalog, error) {
	topics, err := cluster.Admin.ListTopics(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the topics: %w", err)
	}
	for _, receiptsTopic := range slices.Sorted(slices.Values(topics.Names())) {
		name, found := strings.CutSuffix(receiptsTopic, worktopics.Receipts(worktopics.Stage("", group)))
		if !found {
			continue
		}
		records, err := catalog.Open(ctx, cluster, name)
		switch {
		case kafka.Denied(err) || errors.Is(err, catalog.ErrNoPipeline):
		case err != nil:
			return nil, err
		case records.Settings.Has(receipts.BaselineKey(worktopics.Stage(name, group), topic)):
			return records, nil
		}
	}
	return nil, nil
}

// ReadBroker returns what the broker alone tells of any share group: its members, and its backlog in one topic.
func ReadBroker(ctx context.Context, cluster *kafka.Cluster, group string, topic *kafka.Topic, meter *lag.Meter) (*Snapshot, error) {
	members, errMembers := Members(ctx, cluster, group)
	starts, errStarts := cluster.Starts(ctx, topic.Name)
	ends, errEnds := cluster.StableEnds(ctx, topic.Name)
	if err := cmp.Or(errMembers, errStarts, errEnds); err != nil {
		return nil, err
	}
	described, err := cluster.Admin.DescribeShareGroupOffsets(ctx, group)
	err = cmp.Or(err, described.Error(), described[group].Offsets.Error())
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("describe the offsets of share group %s: %w", group, err)
	}
	unfinished, lags := map[int32][]kafka.Span{}, map[int32]int64{}
	for p, end := range ends[topic.Name] {
		span := kafka.Span{From: starts[topic.Name][p], To: end}
		lags[p] = -1
		if state, ok := described[group].Offsets.Lookup(topic.Name, p); ok && state.StartOffset >= 0 {
			span, lags[p] = span.Since(state.StartOffset), state.Lag
		}
		// Kafka stores a start offset only with the next change, so an idle partition's stays behind.
		if span.From < span.To && lags[p] != 0 {
			unfinished[p] = []kafka.Span{span}
		}
	}
	partitions, err := meter.Measure(ctx, cluster, topic, ends[topic.Name], unfinished)
	for p, b := range partitions {
		// The broker's lag has markers, and the count has the jobs that were finished out of turn.
		if lags[p] > 0 {
			b.Events = min(b.Events, lags[p])
			partitions[p] = b
		}
	}
	return &Snapshot{Jobs: Jobs{ShareGroup: group}, Members: members, Topics: []Topic{{Topic: topic, Ends: ends[topic.Name], Partitions: partitions}}}, err
}
