package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/kafka"
)

// membership is a group at one moment, whichever protocol it speaks.
type membership struct {
	rebalancing bool
	// epoch is zero in a classic group, whose generation Kafka does not tell.
	epoch   int32
	members []string
	owners  map[int32]string
}

func (m *membership) add(member string, partitions []int32) {
	m.members = append(m.members, member)
	for _, p := range partitions {
		m.owners[p] = member
	}
}

// listGroups returns the consumer groups, leaving out share groups and those of Connect.
func listGroups(ctx context.Context, cluster *kafka.Cluster) (kadm.ListedGroups, error) {
	groups, err := cluster.Admin.ListGroups(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the groups: %w", err)
	}
	maps.DeleteFunc(groups, func(_ string, g kadm.ListedGroup) bool { return g.ProtocolType != "consumer" && g.ProtocolType != "" })
	return groups, nil
}

func describe(ctx context.Context, cluster *kafka.Cluster, group kadm.ListedGroup, topic *kafka.Topic) (m membership, err error) {
	m.owners = map[int32]string{}
	var state string
	if group.GroupType == "consumer" {
		state, err = m.readModern(ctx, cluster, group.Group, topic)
	} else {
		var all kadm.DescribedGroups
		all, err = cluster.Admin.DescribeGroups(ctx, group.Group)
		g := all[group.Group]
		state, err = g.State, cmp.Or(err, g.Err)
		for _, member := range g.Members {
			m.add(member.MemberID, assigned(member, topic.Name))
		}
	}
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return m, fmt.Errorf("describe group %s: %w", group.Group, err)
	}
	slices.Sort(m.members)
	m.rebalancing = slices.Contains([]string{"PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling"}, state)
	return m, nil
}

// readModern reads a group of the new protocol. It goes by the topic's id, since the embedded broker gives no names.
func (m *membership) readModern(ctx context.Context, cluster *kafka.Cluster, group string, topic *kafka.Topic) (state string, err error) {
	response, err := (&kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}}).RequestWith(ctx, cluster.Client)
	if err != nil || len(response.Groups) == 0 {
		return "", err
	}
	g := response.Groups[0]
	m.epoch = g.Epoch
	for _, member := range g.Members {
		var partitions []int32
		for _, t := range member.Assignment.TopicPartitions {
			if t.TopicID == topic.ID {
				partitions = t.Partitions
			}
		}
		m.add(member.MemberID, partitions)
	}
	return g.State, kerr.ErrorForCode(g.ErrorCode)
}

func assigned(member kadm.DescribedGroupMember, topic string) []int32 {
	if assignment, ok := member.Assigned.AsConsumer(); ok {
		for _, t := range assignment.Topics {
			if t.Topic == topic {
				return t.Partitions
			}
		}
	}
	return nil
}

// reader is a group that has offsets or partitions of the topic.
type reader struct {
	kadm.ListedGroup
	lag int64
}

// readers returns those of the groups that read the topic: the running ones first, and then by lag.
func readers(ctx context.Context, cluster *kafka.Cluster, groups kadm.ListedGroups, topic *kafka.Topic) (found []reader, err error) {
	ends, err := cluster.StableEnds(ctx, topic.Name)
	if err != nil || len(groups) == 0 {
		return nil, err
	}
	offsets := cluster.Admin.FetchManyOffsets(ctx, groups.Groups()...)
	for _, group := range groups.Sorted() {
		fetched := offsets[group.Group]
		if fetched.Err != nil && !errors.Is(fetched.Err, kerr.GroupIDNotFound) {
			return nil, fmt.Errorf("fetch the offsets of group %s: %w", group.Group, fetched.Err)
		}
		committed := positions(fetched.Fetched, topic.Name)
		reads := len(committed) > 0
		if len(fetched.Fetched) == 0 || len(groups) == 1 { // it may hang before its first commit
			m, err := describe(ctx, cluster, group, topic)
			if err != nil {
				return nil, err
			}
			reads = reads || len(m.owners) > 0 || m.rebalancing && len(groups) == 1
		}
		if reads {
			found = append(found, reader{group, kafka.Unread(ends[topic.Name], committed)})
		}
	}
	slices.SortStableFunc(found, func(a, b reader) int {
		if stopped := a.State == "Empty"; stopped == (b.State == "Empty") {
			return cmp.Compare(b.lag, a.lag)
		} else if stopped {
			return 1
		}
		return -1
	})
	return found, nil
}

func positions(fetched kadm.OffsetResponses, topic string) map[int32]int64 {
	committed := map[int32]int64{}
	for p, o := range fetched[topic] {
		if o.Err == nil && o.At >= 0 {
			committed[p] = o.At
		}
	}
	return committed
}

// chooseGroup returns the group to watch, which has no name if none reads the topic, and the other readers.
func (c Config) chooseGroup(ctx context.Context, cluster *kafka.Cluster, topic *kafka.Topic) (chosen kadm.ListedGroup, others []string, err error) {
	groups, err := listGroups(ctx, cluster)
	if err != nil {
		return chosen, nil, err
	}
	if named, ok := groups[c.Group]; ok {
		if found, err := readers(ctx, cluster, kadm.ListedGroups{c.Group: named}, topic); err != nil || len(found) > 0 {
			return named, nil, err
		}
	}
	found, err := readers(ctx, cluster, groups, topic)
	for _, r := range found {
		others = append(others, r.Group)
	}
	switch {
	case err != nil || c.Group == "" && len(found) == 0:
		return chosen, nil, err
	case c.Group != "":
		return chosen, nil, fmt.Errorf("no consumer group %q reads topic %s, as far as this user may see; for --group, its readers are %q", c.Group, c.Source, others)
	}
	return found[0].ListedGroup, others[1:], nil
}

// churn counts the rebalances in a series of memberships, and the share of the series that they took.
func churn(series []membership) (rebalances int, unstable float64) {
	var episodes, changes int
	for i, now := range series {
		if now.rebalancing {
			unstable += 1 / float64(len(series))
		}
		before := series[max(i-1, 0)]
		changed := !slices.Equal(now.members, before.members) || now.epoch != before.epoch
		if changed {
			changes++
		}
		if now.rebalancing && i == 0 || !before.rebalancing && (now.rebalancing || changed || !maps.Equal(now.owners, before.owners)) {
			episodes++
		}
	}
	return max(episodes, changes), min(unstable, 1)
}
