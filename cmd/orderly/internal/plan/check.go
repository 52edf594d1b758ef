package plan

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/work"
)

// Finding is the result of one check, in the form that `orderly work check` has.
type Finding = work.Finding

// Unchecked is the level of a check that the cluster gives no means for. It does not change the exit status.
const Unchecked work.Level = "unchecked"

// checkPatience leaves a new cluster time to create its coordinators' topics.
const checkPatience = 25 * time.Second

func passed(subject, detail string) Finding {
	return Finding{Check: subject, Level: work.OK, Detail: detail}
}

func warning(subject, detail, remedy string) Finding {
	return Finding{Check: subject, Level: work.Warning, Detail: detail, Remedy: remedy}
}

func problem(subject, detail, remedy string) Finding {
	return Finding{Check: subject, Level: work.Problem, Detail: detail, Remedy: remedy}
}

func unanswered(subject string, err error) Finding {
	return problem(subject, err.Error(), "check that every broker is up and can be reached from here, and run this again")
}

// checker tries a cluster for what a plan needs, with the identity of its connection.
type checker struct {
	plan    *Command
	cluster *kafka.Cluster
	needs   *Needs
	// unsized is true if the source cannot be described, so that the planned partitions and sizes mean nothing.
	unsized bool
}

type probe func(context.Context) []Finding

// run probes all at once, so that a missing coordinator is waited for only once.
func (c checker) run(ctx context.Context) []Finding {
	ctx, cancel := context.WithTimeout(ctx, checkPatience)
	defer cancel()
	probes := c.probes()
	results := make([][]Finding, len(probes))
	var running sync.WaitGroup
	for i, probe := range probes {
		running.Go(func() { results[i] = probe(ctx) })
	}
	running.Wait()
	return slices.Concat(results...)
}

func (c checker) probes() []probe {
	// One identity is tried, so the commands' ACLs are merged.
	var merged Needs
	for _, acl := range c.needs.ACLs {
		if c.plan.Only == "" || acl.Command == c.plan.Only {
			acl.Command = ""
			merged.allow(acl)
		}
	}
	probes := []probe{c.versions}
	if c.plan.Group != "" {
		probes = []probe{c.workers}
	}
	for _, acl := range merged.ACLs {
		probes = append(probes, func(ctx context.Context) []Finding {
			switch {
			case acl.Resource == "Topic":
				return c.topic(ctx, acl)
			case c.plan.Group != "":
				return nil // share groups are the workers' own check
			case acl.Resource == "Group":
				return []Finding{c.group(ctx, acl)}
			default:
				return []Finding{c.transactions(ctx, acl)}
			}
		})
	}
	return probes
}

func (c checker) versions(ctx context.Context) []Finding {
	const subject = "brokers"
	err := c.cluster.RequireFencing(ctx)
	if errors.Is(err, kafka.ErrCannotFence) {
		return []Finding{problem(subject, err.Error(), "upgrade every broker to Kafka 2.8 or later")}
	} else if err != nil {
		return []Finding{unanswered(subject, err)}
	}
	resp, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, c.cluster.Client)
	if err != nil {
		return []Finding{unanswered(subject, err)}
	}
	findings := []Finding{passed(subject, "they can fence an instance that has lost its partitions")}
	if !kversion.FromApiVersionsResponse(resp).HasKey(kmsg.DeleteRecords.Int16()) {
		findings = append(findings, warning(subject, "they lack DeleteRecords, so the internal streams are never trimmed",
			"allow for storage that grows with every event, or use a cluster that has it"))
	}
	return findings
}

func (c checker) workers(ctx context.Context) []Finding {
	p := c.plan
	findings, err := work.Queue{Team: work.Team{Address: p.Address, Group: p.Group}, Creation: pipeline.Creation(p.Creation), Source: p.Source}.Inspect(ctx)
	if err != nil {
		findings = append(findings, unanswered("workers", err))
	}
	// Their topics get the fuller check that every planned topic has.
	return slices.DeleteFunc(findings, func(f Finding) bool { return strings.HasPrefix(f.Check, "topic ") && f.Check != "topic "+p.Source })
}

func (c checker) group(ctx context.Context, acl ACL) Finding {
	subject, group := "group "+acl.Name, acl.Name
	if group == "*" {
		group = rand.Text() // only a right on every group covers it
	}
	var err error
	if slices.Contains(acl.Operations, "Read") {
		err = c.cluster.TryJoin(ctx, group, c.plan.SessionTimeout)
	} else {
		_, err = c.cluster.Committed(ctx, group, map[string][]int32{c.plan.Source: {0}}, false)
	}
	operations := strings.Join(acl.Operations, ", ")
	switch {
	case err == nil, errors.Is(err, kerr.TopicAuthorizationFailed), errors.Is(err, kerr.UnknownTopicOrPartition):
		return passed(subject, "allowed: "+operations)
	case errors.Is(err, kerr.InvalidSessionTimeout):
		return problem(subject, fmt.Sprintf("the broker refuses a session timeout of %v", c.plan.SessionTimeout),
			"give the stages a --session-timeout between its group.min.session.timeout.ms and group.max.session.timeout.ms")
	case errors.Is(err, kerr.InconsistentGroupProtocol), errors.Is(err, kerr.GroupIDNotFound):
		return problem(subject, "other consumers use this group", "choose another --name")
	case kafka.Denied(err):
		return problem(subject, "not allowed: "+operations, kafka.Grant(acl.Operations, "group", acl.Name))
	default:
		return problem(subject, "its coordinator does not serve: "+err.Error(),
			"check that every broker is up, and that there are as many as offsets.topic.replication.factor")
	}
}

func (c checker) transactions(ctx context.Context, acl ACL) Finding {
	subject := "transactional ids " + acl.Name + "*"
	timeout, err := c.cluster.TryTransactions(ctx, acl.Name+"check", c.plan.TransactionTimeout)
	switch {
	case err == nil:
		return passed(subject, fmt.Sprintf("allowed: Write, with a timeout of %v", timeout))
	case errors.Is(err, kerr.InvalidTransactionTimeout):
		return problem(subject, "the broker refuses the transaction timeout",
			"lower --transaction-timeout or leave it out, or raise the brokers' transaction.max.timeout.ms")
	case kafka.Denied(err):
		return problem(subject, "not allowed: Write", kafka.Grant(acl.Operations, "transactional-id", acl.Name)+" --resource-pattern-type prefixed")
	default:
		return problem(subject, "transactions do not work: "+err.Error(),
			"check that the cluster offers them, and has as many brokers up as transaction.state.log.replication.factor")
	}
}

// reportFindings prints the findings, and returns [cli.ErrFindings] if any needs a remedy.
func reportFindings(streams *cli.IO, needs *Needs, asJSON bool) error {
	var rows [][]string
	var verdict error
	for _, f := range needs.Findings {
		rows = append(rows, []string{string(f.Level), f.Check, f.Detail})
		if f.Remedy != "" {
			rows = append(rows, []string{"", "", "remedy: " + f.Remedy})
		}
		if f.Level == work.Warning || f.Level == work.Problem {
			verdict = cli.ErrFindings
		}
	}
	if asJSON {
		return cmp.Or(cli.JSON(streams, needs), verdict)
	}
	return cmp.Or(streams.Table(rows), verdict)
}
