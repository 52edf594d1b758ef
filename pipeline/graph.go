package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/internal/aggregate"
	"github.com/orderly/orderly/pipeline/internal/lane"
	"github.com/orderly/orderly/pipeline/internal/topics"
)

var validGroup = regexp.MustCompile(`^[a-zA-Z0-9_-][a-zA-Z0-9._-]{0,209}$`)

// shape is what a goka graph reads and writes, with what the runtime adds to it.
type shape struct {
	graph  *goka.GroupGraph
	group  string
	layout topics.Layout
	// inputs go with the layout's, but lack the repair topic.
	inputs []*Stream
	// main is the input whose Scope, Gate, Deliver, Wake, Command, Sweep and Timer serve the stage.
	main *Stream
	// codecs go with the layout's outputs, and foreignCodecs with its joins and lookups.
	codecs        []goka.Codec
	foreignCodecs map[string]goka.Codec
	aggregates    []aggregate.Spec
	// replaced has the declared name of each input that is read from another topic, by that topic.
	replaced map[string]string
}

func shapeOf(name string, graph *goka.GroupGraph) (*shape, error) {
	if err := graph.Validate(); err != nil {
		return nil, fmt.Errorf("graph %s: %w", graph.Group(), err)
	}
	s := &shape{graph: graph, group: string(graph.Group()), foreignCodecs: map[string]goka.Codec{}}
	if !validGroup.MatchString(s.group) {
		return nil, fmt.Errorf("group %q cannot start a topic's name", s.group)
	}
	s.layout = topics.Layout{Pipeline: name, Group: s.group, Joins: graph.JointTables().Topics(), Lookups: graph.LookupTables().Topics()}
	for _, edge := range slices.Concat(graph.JointTables(), graph.LookupTables()) {
		s.foreignCodecs[edge.Topic()] = edge.Codec()
	}
	s.addOutput(topics.Output{Topic: catalog.TableTopic(s.group), Own: true, Compact: true}, nil)
	s.addOutput(topics.Output{Topic: catalog.QuarantineTopic(name), Own: true}, nil)
	if table := graph.GroupTable(); table != nil {
		s.codecs[lane.TableOutput] = table.Codec()
	}
	for _, edge := range graph.OutputStreams() {
		if edge.Topic() == catalog.QuarantineTopic(name) || edge.Topic() == catalog.SettingsTopic(name) {
			return nil, fmt.Errorf("graph %s: topic %s is the runtime's, and cannot be an output", s.group, edge.Topic())
		}
		note, own := gokabridge.NoteOf[ownOutput](edge)
		s.addOutput(topics.Output{Topic: edge.Topic(), Own: own, Compact: note.compact, Partitions: note.partitions}, edge.Codec())
	}
	edges := slices.Clone(graph.InputStreams())
	if loop := graph.LoopStream(); loop != nil {
		edges = append(edges, loop)
		s.addOutput(topics.Output{Topic: loop.Topic(), Own: true}, loop.Codec())
	}
	for _, edge := range edges {
		if err, refused := gokabridge.NoteOf[error](edge); refused {
			return nil, fmt.Errorf("graph %s: %w", s.group, err)
		}
		in := &Stream{Topic: edge.Topic(), Handle: callThroughGoka, callback: plainCallback}
		if stream, ok := gokabridge.NoteOf[Stream](edge); ok {
			in = &stream
		}
		if err := s.addInput(in); err != nil {
			return nil, fmt.Errorf("graph %s, input %s: %w", s.group, in.Topic, err)
		}
	}
	s.main = cmp.Or(s.main, s.inputs[0])
	if err := cmp.Or(s.addAggregates(), s.checkTime()); err != nil {
		return nil, fmt.Errorf("graph %s: %w", s.group, err)
	}
	s.layout.Main, s.layout.ReadsSource = s.main.Topic, s.main.Owner != nil
	s.describeForGoka()
	s.layout.Inputs = append(s.layout.Inputs, topics.Input{Topic: catalog.RepairTopic(s.group)})
	return s, nil
}

func (s *shape) addOutput(out topics.Output, codec goka.Codec) {
	s.layout.Outputs, s.codecs = append(s.layout.Outputs, out), append(s.codecs, codec)
}

func (s *shape) addInput(in *Stream) error {
	switch {
	case in.Handle == nil:
		return errors.New("it has no handler")
	case in.Stateless && (s.graph.GroupTable() != nil || len(s.graph.JointTables()) > 0):
		return errors.New("it is Stateless, but the graph has a table or a join")
	case in.Deliver != nil || in.Wake != nil || in.Command != nil || in.Sweep.Handle != nil || in.Scope != nil || in.Gate != nil || in.Timer != nil || in.Feed != nil:
		if s.main != nil {
			return errors.New("only one input may set Scope, Gate, Deliver, Feed, Wake, Command, Sweep and Timer")
		}
		s.main = in
	}
	s.inputs = append(s.inputs, in)
	s.layout.Inputs = append(s.layout.Inputs, topics.Input{Topic: in.Topic, Stateless: in.Stateless, WhenGrown: in.WhenGrown, Start: in.Start})
	return nil
}

// needsTopics reports whether the graph cannot run with [Config.NoTopics].
func (s *shape) needsTopics() bool {
	return len(s.layout.Outputs) > lane.GraphOutputs || s.keepsState()
}

func (s *shape) keepsState() bool {
	return slices.ContainsFunc(s.inputs, func(in *Stream) bool { return !in.Stateless || in.Gate != nil || in.Feed != nil })
}

// laneGraph returns the graph as a session's lanes run it.
func (s *session) laneGraph() lane.Graph {
	shape := s.stage.shape
	main := shape.main
	g := lane.Graph{
		Group: shape.group, Outputs: s.outputs, Scope: main.Scope, Gate: main.Gate, Deliver: main.Deliver, Batch: main.Batch,
		Wake: s.adapt(main.Wake), WakeAfter: main.WakeAfter, Command: s.adapt(main.Command),
	}
	for _, in := range shape.inputs {
		g.Inputs = append(g.Inputs, lane.Input{Topic: in.Topic, Handle: s.adapt(in.Handle), OrderBy: in.OrderBy, Stateless: in.Stateless, Gated: in.Gate != nil, Forward: s.forward(in.Forward), Owner: in.Owner})
	}
	g.Inputs = append(g.Inputs, lane.RepairInput(catalog.RepairTopic(shape.group)))
	s.addTime(&g)
	return g
}

// forward returns nil unless f names one of the graph's own outputs.
func (s *session) forward(f Forward) *lane.Forward {
	output := slices.IndexFunc(s.outputs, func(out lane.Output) bool { return out.Topic == f.Topic })
	if f.Match == nil || output < lane.GraphOutputs {
		return nil
	}
	return &lane.Forward{Output: output, Match: f.Match, Placement: s.stage.placement}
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
	if s.layout.Goka.Plain {
		s.layout.KeepCopy()
	}
	needs := append(s.layout.Needs(partitions, inputBytes), catalog.SettingsNeed(name))
	for i := range needs {
		needs[i].Config = kafka.SafeConfig(needs[i].Config)
	}
	return Plan{Group: s.group, Reads: s.layout.Reads(), Topics: needs}, nil
}
