// Package plan is `orderly plan`: what a pipeline needs of a cluster, and whether the cluster has it.
package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/routing"
	"github.com/orderly/orderly/internal/stages/sequencer"
	"github.com/orderly/orderly/internal/stages/worktopics"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/rekey"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/processors/work"
)

// Command lists what a pipeline needs of a cluster.
type Command struct {
	pipeline.Address
	Source     string        `required:"" placeholder:"TOPIC" help:"The topic that has the events, or several with commas."`
	Start      catalog.Point `placeholder:"POINT" help:"The first start's --start. Taking over from a group needs an ACL on it."`
	ID         string        `default:"main" help:"The applier's id."`
	ToTopic    string        `placeholder:"TOPIC" help:"The applier's output, if it is a topic."`
	RekeyTo    string        `placeholder:"TOPIC" help:"The rekey's --to-topic. The applier is then optional."`
	OutputKey  string        `placeholder:"KEY" help:"The rekey's --output-key."`
	Partitions int32         `placeholder:"N" help:"The rekey's --partitions."`
	RouteTo    string        `xor:"layout" placeholder:"TOPIC" help:"Plan also for moving producers to this topic."`
	InPlace    bool          `xor:"layout" help:"Plan for an applier that reads the source itself, with no rekey."`
	Group      string        `xor:"layout" placeholder:"GROUP" help:"Plan for the workers of this share group, in place of the ordered stages."`
	JSON       bool          `help:"Answer in JSON."`

	Check              bool          `group:"Check" help:"Try the cluster for all of it, as the identity that connects. Exits 3 on findings, each with its remedy."`
	Only               string        `group:"Check" placeholder:"COMMAND" help:"Check only what rekey or apply needs, if each has its own identity."`
	SessionTimeout     time.Duration `group:"Check" default:"10s" help:"The stages' --session-timeout."`
	TransactionTimeout time.Duration `group:"Check" placeholder:"DURATION" help:"The stages' --transaction-timeout."`
	NewestSuffices     bool          `group:"Check" help:"The stages' --newest-suffices. It and the event flags matter only for a compacted source."`
	catalog.Creation
	codecs.Schema

	// sequences is true if the rekey will write NAME.sequenced beside its own output.
	sequences bool
}

// Needs is the answer of [Plan].
type Needs struct {
	Topics []pipeline.Need `json:"topics"`
	Groups []string        `json:"groups"`
	ACLs   []ACL           `json:"acls"`
	// Findings are there with --check.
	Findings []Finding `json:"findings,omitempty"`
}

// ACL is the operations that one command needs on one resource.
type ACL struct {
	Command  string `json:"command"`
	Resource string `json:"resource"`
	Name     string `json:"name"`
	Prefixed bool   `json:"prefixed"`
	// Operations include Create, which --no-create makes needless.
	Operations []string `json:"operations"`
}

func (p *Command) validate() error {
	stage := pipeline.Config{Address: p.Address, Creation: pipeline.Creation(p.Creation), SessionTimeout: p.SessionTimeout, TransactionTimeout: p.TransactionTimeout}
	if err := errors.Join(stage.Validate(), catalog.CheckName("--id", p.ID), p.checkTopics()); err != nil {
		return err
	}
	switch {
	case (p.InPlace || p.Group != "") && (p.RekeyTo != "" || p.Partitions != 0):
		return errors.New("--rekey-to and --partitions are for a pipeline that has a rekey")
	case p.Only != "" && p.Only != "apply" && (p.Only != "rekey" || p.InPlace):
		return errors.New("--only must be apply, or rekey in a pipeline that has one")
	case p.Only != "" && (!p.Check || p.Group != ""):
		return errors.New("--only needs --check, and workers have only one command")
	case p.Group == "":
		return nil
	case p.ToTopic != "":
		return errors.New("workers write to a sink, so --group takes no --to-topic")
	}
	return catalog.CheckName("--group", p.Group)
}

func (p *Command) checkTopics() error {
	sources := topology.SplitTopics(p.Source)
	if len(sources) > 1 && (p.InPlace || p.Group != "") {
		return errors.New("only a rekey reads several topics")
	}
	err := cmp.Or((&topology.Source{Topic: p.Source, RouteTo: p.RouteTo}).CheckTopics(), catalog.CheckTopicName("--source", sources[0]))
	if p.RouteTo != "" {
		err = errors.Join(err, catalog.CheckTopicName("--route-to", p.RouteTo))
	}
	if p.ToTopic != "" {
		err = errors.Join(err, topology.CheckOutput(p.Pipeline(), p.ToTopic, append(sources, p.RouteTo, p.RekeyTo)))
	}
	if err != nil || p.RekeyTo == "" && p.OutputKey == "" && p.Partitions == 0 {
		return err
	}
	return p.rekey().Validate()
}

func (p *Command) rekey() rekey.Config {
	return rekey.Config{
		Stage: pipeline.Config{Address: p.Address}, Events: intake.Config{Source: p.Source},
		RouteTo: p.RouteTo, ToTopic: p.RekeyTo, OutputKey: p.OutputKey, Partitions: p.Partitions,
	}
}

// judgeOutput finds out whether the rekey's output takes the place of NAME.sequenced, or will.
func (p *Command) judgeOutput(ctx context.Context, cluster *kafka.Cluster, partitions int32) error {
	if p.RekeyTo == "" {
		return nil
	}
	if records, err := topology.Open(ctx, cluster, p.Pipeline()); err == nil {
		source, _ := records.Source() // without one, this is the first start
		if source != nil && source.Output != nil && source.Output.Settled && source.Output.Topic == p.RekeyTo {
			p.sequences = !source.Output.Replaces
			return nil
		}
	}
	why, err := (&topology.Output{Topic: p.RekeyTo, Key: p.OutputKey}).Unfit(ctx, cluster, p.Pipeline(), cmp.Or(p.Partitions, partitions))
	p.sequences = why != ""
	if kafka.Denied(err) {
		return nil // the check reports it
	}
	return err
}

// Run runs the command.
func (p *Command) Run(ctx context.Context, streams *cli.IO) error {
	if err := p.validate(); err != nil {
		return cli.Usage(err)
	}
	cluster, err := kafka.Dial(ctx, p.Config)
	if err != nil {
		return err
	}
	defer cluster.Close()
	source, err := p.describeSource(ctx, cluster)
	unsized := kafka.Denied(err) || errors.Is(err, kafka.ErrNoTopic)
	if p.Check && unsized {
		source = &kafka.Topic{Name: p.Source, Partitions: 1} // the check reports it, and goes on to the rest
	} else if err != nil {
		return fmt.Errorf("--source: %w", err)
	}
	if err := p.judgeOutput(ctx, cluster, source.Partitions); err != nil {
		return err
	}
	var needs *Needs
	if p.Group != "" {
		needs = p.forWorkers(source)
	} else if needs, err = p.For(source.Partitions, source.MaxBytes()); err != nil {
		return err
	}
	for _, group := range needs.Groups {
		own := []string{catalog.TableTopic(group), catalog.RepairTopic(group)}
		if slices.Contains(own, p.ToTopic) {
			return cli.Usage(topology.CheckOutput(p.Pipeline(), p.ToTopic, own))
		}
	}
	switch {
	case p.Check:
		streams.Progress("checking the cluster")
		needs.Findings = checker{plan: p, cluster: cluster, needs: needs, unsized: unsized}.run(ctx)
		streams.Progress("")
		return cmp.Or(ctx.Err(), reportFindings(streams, needs, p.JSON))
	case p.JSON:
		return cli.JSON(streams, needs)
	default:
		return p.print(streams, needs)
	}
}

// describeSource returns the source. Of several topics, it gives the most partitions and the largest records.
func (p *Command) describeSource(ctx context.Context, cluster *kafka.Cluster) (largest *kafka.Topic, err error) {
	var partitions int32
	for _, name := range topology.SplitTopics(p.Source) {
		topic, err := cluster.Describe(ctx, name)
		if err != nil {
			return nil, err
		}
		if largest == nil || topic.MaxBytes() > largest.MaxBytes() {
			largest = topic
		}
		partitions = max(partitions, topic.Partitions)
	}
	largest.Partitions = partitions
	return largest, nil
}

func (p *Command) print(streams *cli.IO, needs *Needs) error {
	topics := [][]string{{"TOPIC", "PARTITIONS", "CONFIG"}}
	for _, t := range needs.Topics {
		topics = append(topics, []string{t.Name, strconv.Itoa(int(t.Partitions)), formatConfig(t.Config)})
	}
	acls := [][]string{{"COMMAND", "RESOURCE", "NAME", "OPERATIONS"}}
	for _, acl := range needs.ACLs {
		if acl.Prefixed {
			acl.Name += "*"
		}
		acls = append(acls, []string{acl.Command, acl.Resource, acl.Name, strings.Join(acl.Operations, " ")})
	}
	if err := streams.Table(topics); err != nil {
		return err
	}
	fmt.Fprintf(streams.Out, "\nWith three brokers or more, give each topic 3 replicas and min.insync.replicas=2.\n\nGroups: %s\n\n", strings.Join(needs.Groups, ", "))
	err := streams.Table(acls)
	fmt.Fprintln(streams.Out, "\nA name that ends in * is a prefix. With --no-create, Create is not needed.")
	if p.Group == "" && p.ToTopic == "" {
		fmt.Fprintf(streams.Out, "An applier to a SQL database needs %s. One to an endpoint needs it only for `orderly replay`.\n", topology.JournalTopic(topology.ApplyGroup(p.Pipeline(), p.ID)))
	}
	if p.Group != "" {
		fmt.Fprintln(streams.Out, "Nor is AlterConfigs, once each group has the settings that `orderly work check --no-create` asks for.")
	}
	return err
}

// For returns the needs of the stages' own graphs, given the source's partitions and max.message.bytes.
func (p *Command) For(partitions int32, maxBytes int) (*Needs, error) {
	name := p.Pipeline()
	source := &topology.Source{Topic: p.Source, RouteTo: p.RouteTo}
	if p.RekeyTo != "" {
		source.Output = &topology.Output{Topic: p.RekeyTo, Key: p.OutputKey, Replaces: !p.sequences}
	}
	stage := pipeline.Config{Address: p.Address}
	applier := apply.Config{Stage: stage, ID: p.ID, ToTopic: p.ToTopic}
	if p.InPlace {
		applier.InPlace.Source = p.Source
	}
	first, errFirst := p.rekey().Outline()
	last, errLast := applier.Outline()
	if err := errors.Join(errFirst, errLast); err != nil {
		return nil, err
	}
	graphs := []*goka.GroupGraph{first, sequencer.Graph(name, source, sequence.Timeouts{}, nil), last}
	if p.InPlace {
		graphs = []*goka.GroupGraph{last}
	} else if p.RouteTo != "" {
		graphs = slices.Insert(graphs, 2, routing.Graph(name, source, nil))
	}
	needs := &Needs{}
	for i, graph := range graphs {
		plan, err := pipeline.PlanFor(name, graph, partitions, maxBytes)
		if err != nil {
			return nil, err
		}
		if j := slices.Index(plan.Reads, topology.SequencedTopic(name)); j >= 0 {
			plan.Reads[j] = source.Released(name)
		}
		partitions = cmp.Or(p.Partitions, partitions) // what the later stages have
		command := "rekey"
		if i == len(graphs)-1 {
			command = "apply"
		}
		needs.add(command, name, plan)
		if old, ok := strings.CutPrefix(string(p.Start), "group:"); ok && i == 0 {
			needs.allow(ACL{command, "Group", old, false, []string{"Describe"}})
		}
		if plan.Group != topology.RouteGroup(name) {
			maxBytes, _ = strconv.Atoi(plan.Topics[0].Config["max.message.bytes"]) // what the next stage reads
		}
	}
	return needs, nil
}

func (p *Command) forWorkers(source *kafka.Topic) *Needs {
	const command = "work"
	team := work.Team{Address: p.Address, Group: p.Group}
	needs := &Needs{Groups: []string{team.Group, team.Stage()}}
	needs.allow(ACL{command, "Topic", source.Name, false, []string{"Read", "DescribeConfigs"}})
	for _, topic := range worktopics.Needs(team.Pipeline(), team.Stage(), source) {
		topic.Config = kafka.SafeConfig(topic.Config)
		needs.Topics = append(needs.Topics, topic.Need)
		needs.allow(ACL{command, "Topic", topic.Name, false, slices.Concat(topic.Rights, []string{"Create"})})
	}
	for _, group := range needs.Groups {
		needs.allow(ACL{command, "Group", group, false, []string{"Read", "DescribeConfigs", "AlterConfigs"}})
	}
	if old, ok := strings.CutPrefix(string(p.Start), "group:"); ok {
		needs.allow(ACL{command, "Group", old, false, []string{"Describe"}})
	}
	return needs
}

func (n *Needs) add(command, name string, plan pipeline.Plan) {
	n.Groups = append(n.Groups, plan.Group)
	readsSource := plan.Group == topology.RekeyGroup(name) || !slices.Contains(n.Groups, topology.RekeyGroup(name))
	for _, topic := range plan.Reads {
		n.allow(ACL{command, "Topic", topic, false, []string{"Read", "DescribeConfigs"}})
	}
	for _, topic := range plan.Topics {
		if !slices.ContainsFunc(n.Topics, func(t pipeline.Need) bool { return t.Name == topic.Name }) {
			n.Topics = append(n.Topics, topic)
		}
		operations := []string{"Create", "DescribeConfigs"}
		switch topic.Name {
		case catalog.TableTopic(plan.Group), catalog.SettingsTopic(name):
			operations = append(operations, "Read", "Write")
		case catalog.QuarantineTopic(name):
			operations = append(operations, "Write")
			if !readsSource {
				break
			}
			fallthrough
		case catalog.RepairTopic(plan.Group):
			// Expiry copies what stays, and deletes the rest.
			operations = append(operations, "Read", "Write", "Delete")
			n.allow(ACL{command, "TransactionalId", topic.Name + ".", true, []string{"Write"}})
		case routing.RequestsTopic(name):
			operations = append(operations, "Read", "Delete")
		case topology.JournalTopic(plan.Group):
			operations = append(operations, "Read")
			fallthrough
		case topology.ByOrderTopic(name), topology.SequencedTopic(name):
			operations = append(operations, "Write", "Delete")
			// Trimming asks every group of the cluster how far it is.
			n.allow(ACL{command, "Group", "*", false, []string{"Describe"}})
		default:
			operations = append(operations, "Write")
		}
		n.allow(ACL{command, "Topic", topic.Name, false, operations})
	}
	n.allow(ACL{command, "Group", plan.Group, false, []string{"Read"}})
	n.allow(ACL{command, "TransactionalId", plan.Group + ".", true, []string{"Write"}})
}

func (n *Needs) allow(acl ACL) {
	i := slices.IndexFunc(n.ACLs, func(a ACL) bool { return a.Command == acl.Command && a.Resource == acl.Resource && a.Name == acl.Name })
	if i < 0 {
		i, n.ACLs = len(n.ACLs), append(n.ACLs, acl)
	}
	n.ACLs[i].Operations = slices.Compact(slices.Sorted(slices.Values(slices.Concat(n.ACLs[i].Operations, acl.Operations))))
}
