package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/work"
)

// topic checks the rights on a topic, and then its settings or that it can be created.
func (c checker) topic(ctx context.Context, acl ACL) []Finding {
	subject := "topic " + acl.Name
	isSource := slices.Contains(topology.SplitTopics(c.plan.Source), acl.Name) || acl.Name == c.plan.RouteTo
	if isSource && c.plan.Group != "" {
		return nil // the workers have their own rules for a source
	}
	operations := slices.DeleteFunc(slices.Clone(acl.Operations), func(name string) bool { return name == "Create" })
	access, err := c.cluster.TopicAccess(ctx, acl.Name, operations...)
	if err != nil {
		return []Finding{unanswered(subject, err)}
	}
	rights := passed(subject, "allowed: "+strings.Join(operations, ", "))
	if len(access.Missing) > 0 {
		rights = problem(subject, "not allowed: "+strings.Join(access.Missing, ", "), kafka.Grant(access.Missing, "topic", acl.Name))
	} else if !access.Told {
		rights = Finding{Check: subject, Level: Unchecked, Detail: "the cluster does not say if it allows " + strings.Join(operations, ", ")}
	}
	findings := []Finding{rights}

	planned := slices.IndexFunc(c.needs.Topics, func(need catalog.Need) bool { return need.Name == acl.Name })
	topic, err := c.cluster.Describe(ctx, acl.Name)
	missing := errors.Is(err, kafka.ErrNoTopic)
	switch {
	case kafka.Denied(err) && len(access.Missing) > 0:
		return findings
	case kafka.Denied(err):
		return append(findings, problem(subject, "not allowed: DescribeConfigs", kafka.Grant([]string{"DescribeConfigs"}, "topic", acl.Name)))
	case err != nil && !missing:
		return append(findings, unanswered(subject, err))
	case isSource && missing:
		return append(findings, problem(subject, "it does not exist", "check its name, or create it"))
	case isSource:
		return append(findings, c.source(ctx, subject, topic))
	case !missing:
		return append(findings, c.existing(ctx, subject, c.needs.Topics[planned], topic)...)
	case slices.Contains(acl.Operations, "Create") && !c.unsized:
		return append(findings, c.creatable(ctx, subject, c.needs.Topics[planned])...)
	default:
		return findings
	}
}

func (c checker) source(ctx context.Context, subject string, topic *kafka.Topic) Finding {
	events := intake.Config{Schema: c.plan.Schema, NewestSuffices: c.plan.NewestSuffices}
	err := ingest.CheckCompaction(ctx, events, c.cluster, topic)
	if errors.Is(err, ingest.ErrCompacted) {
		return problem(subject, err.Error(), "set cleanup.policy=delete; or, if its keys are orders, give this command the stage's event flags")
	} else if err != nil {
		return unanswered(subject, err)
	}
	return passed(subject, "compaction takes no event that is needed")
}

func (c checker) existing(ctx context.Context, subject string, need catalog.Need, topic *kafka.Topic) (findings []Finding) {
	hazards, err := c.plan.Hazards(ctx, c.cluster, need, topic)
	if err != nil {
		return []Finding{unanswered(subject, err)}
	}
	for _, hazard := range hazards {
		finding := warning(subject, "it "+hazard.Detail, hazard.Remedy)
		if hazard.Refused {
			finding.Level = work.Problem
		}
		if hazard.Mended() {
			finding.Remedy += "; a stage that has AlterConfigs on it does so when it starts"
		}
		findings = append(findings, finding)
	}
	if len(findings) == 0 {
		return []Finding{passed(subject, "its settings keep its records")}
	}
	return findings
}

func (c checker) creatable(ctx context.Context, subject string, need catalog.Need) []Finding {
	byHand := fmt.Sprintf("create it with %d partitions and %s", need.Partitions, formatConfig(need.Config))
	if c.plan.NoCreate {
		return []Finding{problem(subject, "it does not exist, and --no-create is set", byHand)}
	}
	draft, err := c.plan.Draft(ctx, c.cluster, need)
	if kafka.Denied(err) {
		return []Finding{problem(subject, "it does not exist, and may not be created", byHand+"; or "+kafka.Grant([]string{"Create"}, "topic", need.Name))}
	} else if err != nil {
		return []Finding{problem(subject, err.Error(), "remove that cause; or "+byHand)}
	}
	findings := []Finding{passed(subject, fmt.Sprintf("it can be created, with a replication factor of %d", draft.Topic.Replicas))}
	for _, refusal := range draft.Refused {
		has := draft.Topic.Config[refusal.Key]
		detail := fmt.Sprintf("the cluster refuses %s=%s, and gives it %s", refusal.Key, refusal.Value, cmp.Or(has, "a value that it does not tell"))
		switch {
		case has == refusal.Value:
		case refusal.Key == "segment.bytes":
			findings = append(findings, passed(subject, detail+", which affects only disk use and the time of a restore"))
		case refusal.Key == "max.message.bytes":
			findings = append(findings, warning(subject, detail+", so an event near the source's limit may be quarantined",
				"lower the source's max.message.bytes by 192 KiB, or have the cluster's limit raised"))
		default:
			findings = append(findings, warning(subject, detail, fmt.Sprintf("have the cluster's policy allow that setting; it answered %v", refusal.Reason)))
		}
	}
	return findings
}

func formatConfig(config map[string]string) string {
	var settings []string
	for _, key := range slices.Sorted(maps.Keys(config)) {
		settings = append(settings, key+"="+config[key])
	}
	return strings.Join(settings, " ")
}
