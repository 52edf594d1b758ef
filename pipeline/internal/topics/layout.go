// Package topics finds, creates and checks a stage's topics, and says where its sessions go on from.
package topics

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// Layout is the topics that a stage reads and writes.
type Layout struct {
	Pipeline, Group string
	// Inputs end with the repair topic, and Outputs start with the table and the quarantine.
	Inputs  []Input
	Outputs []Output
	// Main is the input that queries are told about when the stage stops with an error.
	Main           string
	Joins, Lookups []string
	// BareJoins are the joins that can only try a record's Kafka key.
	BareJoins []string
	// ReadsSource is true for a pipeline's first stage, which also expires the quarantine.
	ReadsSource bool
	// ByTenant are the aggregates whose keys are tenants.
	ByTenant []string
	// OwnKeys is true if an input has ordering keys of its own.
	OwnKeys bool
	Goka    Goka

	// copy is the table that plain goka reads, if the stage has its rows in another.
	copy string
}

// Goka says how far a graph is one that plain goka may have run.
type Goka struct {
	// Callbacks is true if every input has a goka callback, and Plain if one of them runs through goka.
	Callbacks, Plain bool
	Persists         bool
	// Loop is the topic of goka.Loop, if there is one.
	Loop string
}

// KeepCopy moves the stage's rows to a state topic, and leaves goka's table as a copy, if the graph has one.
func (l *Layout) KeepCopy() {
	if l.Goka.Persists {
		l.useCopy()
	}
}

func (l *Layout) useCopy() {
	l.copy, l.Outputs[lane.TableOutput].Topic = catalog.TableTopic(l.Group), catalog.StateTopic(l.Group)
}

// Input is a topic that the stage consumes. pipeline.Stream describes the fields.
type Input struct {
	Topic     string
	Stateless bool
	WhenGrown string
	Start     func(ctx context.Context) (map[int32]int64, error)
}

// Output is a topic that the stage writes. It is Own if it belongs to the pipeline.
type Output struct {
	Topic        string
	Own, Compact bool
	// Partitions, if set, is how many the topic must have. The default for a new topic is the inputs'.
	Partitions int32
}

// Input returns the index of a topic among the inputs, or -1.
func (l *Layout) Input(topic string) int {
	return slices.IndexFunc(l.Inputs, func(in Input) bool { return in.Topic == topic })
}

// Output returns the index of a topic among the outputs, or -1.
func (l *Layout) Output(topic string) int {
	return slices.IndexFunc(l.Outputs, func(o Output) bool { return o.Topic == topic })
}

func (l *Layout) writes(topic string) bool { return l.Output(topic) >= 0 || topic == l.copy }

func (l *Layout) graphOutputs() (topics []string) {
	for _, out := range l.Outputs[lane.GraphOutputs:] {
		topics = append(topics, out.Topic)
	}
	return topics
}

// Owns reports whether a topic is an output that belongs to the pipeline.
func (l *Layout) Owns(topic string) bool {
	return topic == l.copy || slices.ContainsFunc(l.Outputs, func(o Output) bool { return o.Topic == topic && o.Own })
}

func (l *Layout) repairs() int { return len(l.Inputs) - 1 }

func (l *Layout) quarantine() string { return l.Outputs[lane.QuarantineOutput].Topic }

// Declared returns the topics of the graph's own inputs, which are all but the repair topic.
func (l *Layout) Declared() (topics []string) {
	for _, in := range l.Inputs[:l.repairs()] {
		topics = append(topics, in.Topic)
	}
	return topics
}

// Reads returns the topics that the stage reads and does not create.
func (l *Layout) Reads() []string {
	return slices.DeleteFunc(slices.Concat(l.Declared(), l.Joins, l.Lookups), l.Owns)
}

// startsAt returns the inputs that Config.Start applies to.
func (l *Layout) startsAt() (topics []string) {
	for _, in := range l.Inputs[:l.repairs()] {
		if in.Start == nil && !l.Owns(in.Topic) {
			topics = append(topics, in.Topic)
		}
	}
	return topics
}

// Needs lists the topics that the stage creates: the outputs, in their order, the repair topic, and the copy.
func (l *Layout) Needs(partitions int32, inputBytes int) []catalog.Need {
	var needs []catalog.Need
	outputs := append(slices.Clone(l.Outputs), Output{Topic: l.Inputs[l.repairs()].Topic, Own: true})
	if l.copy != "" {
		outputs = append(outputs, Output{Topic: l.copy, Own: true, Compact: true})
	}
	for _, out := range outputs {
		config := map[string]string{}
		switch {
		case out.Compact:
			// Kafka compacts only closed segments, and a restore reads all that is not compacted.
			config = map[string]string{"cleanup.policy": "compact", "segment.bytes": strconv.Itoa(128 << 20)}
		case out.Own:
			config = catalog.Kept()
		}
		config["max.message.bytes"] = strconv.Itoa(min(max(inputBytes, 1<<20), 1<<26) + kafka.Headroom)
		needs = append(needs, catalog.Need{Name: out.Topic, Partitions: cmp.Or(out.Partitions, partitions), Config: config, Own: out.Own})
	}
	return needs
}
