package pipeline

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/internal/kafka"
)

const headroom = kafka.Headroom

var validGroup = regexp.MustCompile(`^[a-zA-Z0-9_-][a-zA-Z0-9._-]{0,209}$`)

// shape is what a goka graph reads and writes, with what the runtime adds to it.
type shape struct {
	graph *goka.GroupGraph
	group string
	// inputs end with the repair topic.
	inputs []*Stream
	// main is the input whose Scope, Gate, Deliver, Wake, Command and Sweep serve the stage.
	main *Stream
	// outputs start with the table and the quarantine.
	outputs []output
}

const (
	tableOutput = iota
	quarantineOutput
	graphOutputs
)

type output struct {
	topic        string
	codec        goka.Codec
	own, compact bool
}

func shapeOf(name string, graph *goka.GroupGraph) (*shape, error) {
	if err := graph.Validate(); err != nil {
		return nil, fmt.Errorf("graph %s: %w", graph.Group(), err)
	}
	s := &shape{graph: graph, group: string(graph.Group())}
	if !validGroup.MatchString(s.group) {
		return nil, fmt.Errorf("group %q cannot start a topic's name", s.group)
	}
	s.outputs = []output{{topic: catalog.TableTopic(s.group), own: true, compact: true}, {topic: catalog.QuarantineTopic(name), own: true}}
	if table := graph.GroupTable(); table != nil {
		s.outputs[tableOutput].codec = table.Codec()
	}
	for _, edge := range graph.OutputStreams() {
		if edge.Topic() == catalog.QuarantineTopic(name) || edge.Topic() == catalog.SettingsTopic(name) {
			return nil, fmt.Errorf("graph %s: topic %s is the runtime's, and cannot be an output", s.group, edge.Topic())
		}
		internal, own := gokabridge.NoteOf[ownOutput](edge)
		s.outputs = append(s.outputs, output{edge.Topic(), edge.Codec(), own, internal.compact})
	}
	edges := slices.Clone(graph.InputStreams())
	if loop := graph.LoopStream(); loop != nil {
		edges = append(edges, loop)
		s.outputs = append(s.outputs, output{loop.Topic(), loop.Codec(), true, false})
	}
	for _, edge := range edges {
		in := &Stream{Topic: edge.Topic(), Handle: callThroughGoka}
		if stream, ok := gokabridge.NoteOf[Stream](edge); ok {
			in = &stream
		}
		if err := s.addInput(in); err != nil {
			return nil, fmt.Errorf("graph %s, input %s: %w", s.group, in.Topic, err)
		}
	}
	if s.main == nil {
		s.main = s.inputs[0]
	}
	s.inputs = append(s.inputs, &Stream{Topic: catalog.RepairTopic(s.group), OrderBy: repairKey})
	return s, nil
}

func (s *shape) addInput(in *Stream) error {
	switch {
	case in.Handle == nil:
		return errors.New("it has no handler")
	case in.Stateless && (s.graph.GroupTable() != nil || len(s.graph.JointTables()) > 0):
		return errors.New("it is Stateless, but the graph has a table or a join")
	case in.Deliver != nil || in.Wake != nil || in.Command != nil || in.Sweep.Handle != nil || in.Scope != nil || in.Gate != nil:
		if s.main != nil {
			return errors.New("only one input may set Scope, Gate, Deliver, Wake, Command and Sweep")
		}
		s.main = in
	}
	s.inputs = append(s.inputs, in)
	return nil
}

func (s *shape) input(topic string) int {
	return slices.IndexFunc(s.inputs, func(in *Stream) bool { return in.Topic == topic })
}

func (s *shape) owns(topic string) bool {
	return slices.ContainsFunc(s.outputs, func(o output) bool { return o.topic == topic && o.own })
}

func (s *shape) repairs() int { return len(s.inputs) - 1 }

func (in *Stream) orderingKey(dst []byte, r *formats.Record) []byte {
	if in.OrderBy == nil {
		return append(dst, r.Key...)
	}
	return in.OrderBy(dst, r)
}

// needs lists the outputs, in their order, and then the repair topic.
func (s *shape) needs(partitions int32, inputBytes int) []catalog.Need {
	var needs []catalog.Need
	for _, out := range append(slices.Clone(s.outputs), output{topic: catalog.RepairTopic(s.group), own: true}) {
		config := map[string]string{}
		switch {
		case out.compact:
			// Kafka compacts only closed segments, and a restore reads all that is not compacted.
			config = map[string]string{"cleanup.policy": "compact", "segment.bytes": strconv.Itoa(128 << 20)}
		case out.own:
			config = catalog.Kept()
		}
		config["max.message.bytes"] = strconv.Itoa(min(max(inputBytes, 1<<20), 1<<26) + headroom)
		needs = append(needs, catalog.Need{Name: out.topic, Partitions: partitions, Config: config, Own: out.own})
	}
	return needs
}

// Need is a topic that a stage must have.
type Need = catalog.Need

// Plan is all that a stage needs of a cluster.
type Plan struct {
	Group string `json:"group"`
	// Reads are the topics that it consumes but does not create.
	Reads []string `json:"reads"`
	// Topics are those that it creates when they are missing.
	Topics []Need `json:"topics"`
}

// PlanFor returns what a graph needs when its inputs have these partitions and this max.message.bytes.
func PlanFor(name string, graph *goka.GroupGraph, partitions int32, inputBytes int) (Plan, error) {
	s, err := shapeOf(name, graph)
	if err != nil {
		return Plan{}, err
	}
	reads := slices.Concat(graph.InputStreams(), graph.JointTables(), graph.LookupTables()).Topics()
	needs := append(s.needs(partitions, inputBytes), catalog.SettingsNeed(name))
	for i := range needs {
		needs[i].Config = kafka.SafeConfig(needs[i].Config)
	}
	return Plan{Group: s.group, Reads: slices.DeleteFunc(reads, s.owns), Topics: needs}, nil
}
