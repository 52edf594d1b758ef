package work

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/worktopics"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
)

func grant(operation, kind, name string) string { return kafka.Grant([]string{operation}, kind, name) }

func (in *inspection) topics(ctx context.Context) error {
	exists, err := in.topicAccess(ctx, in.Source, "Read", "DescribeConfigs")
	source := &kafka.Topic{Partitions: 1}
	if errors.Is(err, kafka.ErrNoTopic) {
		in.add("topic "+in.Source, false, Problem, "it does not exist", "check --source, or create it")
	} else if exists {
		if source, err = in.cluster.Describe(ctx, in.Source); err != nil {
			return err
		}
		if source.LosesToCompaction() && !in.keyedByRecord(ctx) {
			in.add("topic "+in.Source, false, Problem, compacted,
				"set cleanup.policy=delete; or, for a new group whose records with one key are one job, give --key-field @key")
		}
	} else if err != nil {
		return err
	}
	for _, need := range worktopics.Needs(in.Pipeline(), in.Stage(), source) {
		if _, err := in.topicAccess(ctx, need.Name, need.Rights...); !errors.Is(err, kafka.ErrNoTopic) {
			if err != nil {
				return err
			}
			continue
		}
		create := fmt.Sprintf("create it with %d partitions and %v", need.Partitions, strings.TrimPrefix(fmt.Sprint(need.Config), "map"))
		created, err := in.cluster.Admin.ValidateCreateTopics(ctx, need.Partitions, 1, nil, need.Name)
		if in.NoCreate || kafka.Denied(errors.Join(err, created.Error())) {
			in.add("topic "+need.Name, false, Problem, "it does not exist, and may not be created", create+"; or, without --no-create, "+grant("Create", "topic", need.Name))
		} else {
			in.add("topic "+need.Name, true, OK, "the first worker creates it", "")
		}
	}
	return nil
}

// keyedByRecord reports whether records with one key are one job, so that compaction drops only duplicates.
func (in *inspection) keyedByRecord(ctx context.Context) bool {
	fields := in.keyFields
	if records, err := catalog.Open(ctx, in.cluster, in.Pipeline()); err == nil {
		if recorded, _ := kafka.Setting[boundary](records.Settings, in.boundaryKey()); recorded != nil { // a start reports the error
			fields = recorded.KeyFields
		}
	}
	return isRecordKey(fields)
}

func isRecordKey(fields []string) bool { return slices.Equal(fields, []string{"@key"}) }

const compacted = "it is compacted, so a job is dropped when a later one has its record key"

// watchSource returns an error if compaction is turned on for the source, and nil when ctx ends.
func (r *runner) watchSource(ctx context.Context) error {
	for !isRecordKey(r.KeyFields) && wait.Sleep(ctx, r.SweepEvery) == nil {
		if now, err := r.cluster.Describe(ctx, r.Source); err == nil && now.LosesToCompaction() {
			return fault.Fatal(fmt.Errorf("topic %s: %s; set cleanup.policy=delete", r.Source, compacted))
		}
	}
	return nil
}

// topicAccess reports whether the rights are there, or returns [kafka.ErrNoTopic].
func (in *inspection) topicAccess(ctx context.Context, topic string, rights ...string) (bool, error) {
	access, err := in.cluster.TopicAccess(ctx, topic, rights...)
	switch {
	case err != nil:
		return false, err
	case len(access.Missing) > 0:
		return in.add("topic "+topic, false, Problem, "not allowed: "+strings.Join(access.Missing, ", "), kafka.Grant(access.Missing, "topic", topic)), nil
	case !access.Exists:
		return false, kafka.ErrNoTopic
	case !access.Told:
		return true, nil // the first request that needs a right reports it
	}
	return in.add("topic "+topic, true, OK, "allowed: "+strings.Join(rights, ", "), ""), nil
}

// groupAccess asks for a member that does not exist to leave, which needs the right to join and changes nothing.
func (in *inspection) groupAccess(ctx context.Context, group string) (bool, error) {
	req := kmsg.NewPtrShareGroupHeartbeatRequest()
	req.GroupID, req.MemberID, req.MemberEpoch = group, "b3JkZXJseS13b3JrLWNoZQ", -1
	resp, err := req.RequestWith(ctx, in.cluster.Client)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	} else if !kafka.Denied(err) {
		return false, fmt.Errorf("reach the coordinator of group %s: %w", group, err)
	}
	if kafka.Denied(err) {
		return in.add("group "+group, false, Problem, "not allowed: Read", grant("Read", "group", group)), nil
	}
	listed, _ := in.cluster.Admin.ListGroupsByType(ctx, []string{"classic", "consumer", "streams"}) // joining reports what this misses
	if _, taken := listed[group]; taken {
		return in.add("group "+group, false, Problem, "it is a consumer group", "choose another --group; `orderly work migrate run` moves its jobs over"), nil
	}
	return in.add("group "+group, true, OK, "allowed: Read", ""), nil
}
