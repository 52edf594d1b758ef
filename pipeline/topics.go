package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
)

// foreignTable is a table of goka.Join or goka.Lookup.
type foreignTable struct {
	*mirror.Mirror
	codec goka.Codec
	// whole is true for a lookup, which needs every partition.
	whole bool
}

// prepare finds or creates the stage's topics, and checks them against those of its first start.
func (st *Stage) prepare(ctx context.Context, dir string) (err error) {
	st.topics = map[string]*kafka.Topic{}
	lanes, inputBytes := int32(0), 0
	for _, name := range slices.Concat(st.graph.InputStreams(), st.graph.JointTables(), st.graph.LookupTables()).Topics() {
		if st.owns(name) {
			continue
		}
		if st.topics[name], err = st.awaitTopic(ctx, name); err != nil {
			return err
		}
		if st.input(name) >= 0 {
			lanes, inputBytes = max(lanes, st.topics[name].Partitions), max(inputBytes, st.topics[name].MaxBytes())
		}
	}
	if st.config.Bare {
		st.rows = mirror.New(st.cluster, &kafka.Topic{}, dir, 0)
		return st.beginBare(ctx, dir)
	}
	if err := st.cluster.RequireFencing(ctx); err != nil {
		return err
	}
	if st.catalog, err = st.config.Open(ctx, st.cluster, st.config.Name); err != nil {
		return err
	}
	recorded, err := st.catalog.Stage(st.group)
	if err != nil {
		return err
	}
	if recorded == nil {
		// A stage that is refused should leave no topic behind, and not hold back trimming.
		if err := st.checkBegin(ctx); err != nil {
			return err
		}
	}
	needs := st.needs(lanes, inputBytes)
	for _, need := range needs {
		creation := st.config.Creation
		// Made anew it would be empty, and hide that its records are lost.
		existed := recorded != nil && recorded.Topics[need.Name] != catalog.Topic{}
		creation.NoCreate = creation.NoCreate || existed
		st.topics[need.Name], err = creation.Ensure(ctx, st.cluster, need)
		if errors.Is(err, kafka.ErrNoTopic) && existed {
			return st.lostTopic(need.Name, false)
		} else if err != nil {
			return err
		}
	}
	for _, out := range st.outputs {
		st.written, st.limits = append(st.written, st.topics[out.topic]), append(st.limits, st.topics[out.topic].MaxBytes())
	}
	if smallest := min(st.limits[tableOutput], st.limits[quarantineOutput]); smallest < headroom {
		return fmt.Errorf("topics %s and %s need a max.message.bytes of at least %d", needs[tableOutput].Name, needs[quarantineOutput].Name, headroom)
	}
	st.openMirrors(dir)
	if err := st.catalog.UpdateStage(ctx, st.group, st.reconcile); err != nil {
		return err
	}
	if err := st.restorePosition(ctx); err != nil {
		return err
	}
	return st.begin(ctx)
}

func (st *Stage) awaitTopic(ctx context.Context, name string) (*kafka.Topic, error) {
	for tries := 0; ; tries++ {
		topic, err := st.cluster.Describe(ctx, name)
		if !errors.Is(err, kafka.ErrNoTopic) {
			return topic, err
		}
		if st.setState("waiting for topic " + name); tries%300 == 30 {
			st.log.Warn("waiting for an input topic to be created", "topic", name)
		}
		if err := wait.Sleep(ctx, min(time.Duration(tries+1)*10*time.Millisecond, 200*time.Millisecond)); err != nil {
			return nil, err
		}
	}
}

func (st *Stage) openMirrors(dir string) {
	cacheBytes := st.config.CacheMiB << 20 / (1 + len(st.graph.JointTables()) + len(st.graph.LookupTables()))
	st.rows = mirror.New(st.cluster, st.written[tableOutput], dir, cacheBytes)
	st.foreign = map[string]*foreignTable{}
	for i, edge := range slices.Concat(st.graph.JointTables(), st.graph.LookupTables()) {
		table := mirror.New(st.cluster, st.topics[edge.Topic()], dir, cacheBytes)
		st.foreign[edge.Topic()] = &foreignTable{table, edge.Codec(), i >= len(st.graph.JointTables())}
	}
}

// reconcile returns the stage's record with its present topics, unless they contradict it.
func (st *Stage) reconcile(recorded *catalog.Stage) (*catalog.Stage, error) {
	table := st.written[tableOutput]
	now := &catalog.Stage{Group: st.group, Placement: "murmur2", Table: table.Name, Topics: map[string]catalog.Topic{}}
	if st.config.FNV {
		now.Placement = "fnv"
	}
	if recorded == nil {
		recorded = now
	} else if recorded.Placement != now.Placement {
		return nil, fmt.Errorf("stage %s places keys by %s, not %s; set Config.FNV as at its first start", st.group, recorded.Placement, now.Placement)
	}
	for _, name := range slices.Sorted(maps.Keys(st.topics)) {
		topic, input := st.topics[name], st.input(name)
		was, known := recorded.Topics[name]
		is := catalog.Topic{
			ID: topic.HexID(), Partitions: topic.Partitions, Read: input >= 0,
			Own: input == st.repairs() || st.owns(name),
		}
		if known && topic.ID == [16]byte{} {
			is.ID = was.ID // during an upgrade, only some brokers report it
		}
		foreign := st.foreign[name]
		grows := is.Read && st.inputs[input].Stateless
		shared := is.Read || foreign != nil && !foreign.whole
		switch {
		case known && !topic.HasID(was.ID) && (is.Read || st.writes(name)):
			return nil, st.lostTopic(name, true)
		case !known || was.Partitions == is.Partitions || grows || name == st.outputs[quarantineOutput].topic:
		case is.Read && st.inputs[input].WhenGrown != "":
			return nil, fmt.Errorf("topic %s has %d partitions, and had %d when stage %s first started; keys would move away from their state; %s",
				name, is.Partitions, was.Partitions, st.group, st.inputs[input].WhenGrown)
		case is.Own || is.Read:
			return nil, st.grownTopic(name, was.Partitions, is.Partitions, is.Own)
		case foreign == nil && st.config.AcceptPartitions != is.Partitions:
			return nil, fmt.Errorf("topic %s has %d partitions, and had %d when stage %s first started; a key's records would be split between two. "+
				"Once its readers have caught up, go on with --accept-partitions %[2]d", name, is.Partitions, was.Partitions, st.group)
		}
		if shared && is.Partitions != table.Partitions && !grows {
			return nil, fmt.Errorf("topic %s has %d partitions and %s has %d; they must have the same number", name, is.Partitions, table.Name, table.Partitions)
		}
		now.Topics[name] = is
	}
	return now, nil
}

func (st *Stage) writes(topic string) bool {
	return slices.ContainsFunc(st.outputs, func(o output) bool { return o.topic == topic })
}

// missingTopic is [kafka.ErrNoTopic] with the topic's name.
type missingTopic string

func (m missingTopic) Error() string { return fmt.Sprintf("topic %s %v", string(m), kafka.ErrNoTopic) }
func (missingTopic) Unwrap() error   { return kafka.ErrNoTopic }

// topicsChanged looks the topics up again, and returns those with another id or more partitions.
func (st *Stage) topicsChanged(ctx context.Context) (map[string]*kafka.Topic, error) {
	found, err := st.cluster.Find(ctx, slices.Collect(maps.Keys(st.topics))...)
	if err != nil {
		return nil, err
	}
	changed := map[string]*kafka.Topic{}
	for name, known := range st.topics {
		switch topic := found[name]; {
		case topic == nil:
			return nil, missingTopic(name)
		case topic.ID != known.ID && topic.ID != [16]byte{} || topic.Partitions > known.Partitions:
			changed[name] = topic
		}
	}
	return changed, nil
}

// confirmTopics stops the stage if a topic stays missing. One broker may only not have heard of it yet.
func (st *Stage) confirmTopics(ctx context.Context) error {
	var missing missingTopic
	for range 10 {
		_, err := st.topicsChanged(ctx)
		if !errors.As(err, &missing) || wait.Sleep(ctx, 300*time.Millisecond) != nil {
			return nil
		}
	}
	return st.lostTopic(string(missing), false)
}

// refreshTopics takes in the growth of a Stateless input, and a topic's first id. Any other change stops the stage.
func (st *Stage) refreshTopics(ctx context.Context) error {
	changed, err := st.topicsChanged(ctx)
	if err != nil || len(changed) == 0 {
		return err
	}
	var needsRestart error
	for name, topic := range changed {
		known := st.topics[name]
		topic.Config = known.Config
		st.topics[name] = topic
		if kafka.SameID(known.ID, topic.ID) && known.Partitions == topic.Partitions {
			if i := slices.Index(st.written, known); i >= 0 {
				st.written[i] = topic // newer brokers are sent records by topic id
			}
		} else if st.input(name) < 0 && name != st.outputs[quarantineOutput].topic {
			needsRestart = fmt.Errorf("topic %s was replaced or has grown while stage %s ran; start the stage again", name, st.group)
		}
	}
	if st.config.Bare {
		return nil
	}
	return st.catalog.UpdateStage(ctx, st.group, func(recorded *catalog.Stage) (*catalog.Stage, error) {
		now, err := st.reconcile(recorded)
		if err = cmp.Or(err, needsRestart); err != nil {
			return nil, fault.Fatal(err)
		}
		return now, nil
	})
}

func (st *Stage) laneCount() (lanes int32) {
	for _, topic := range st.subscribed() {
		lanes = max(lanes, st.topics[topic].Partitions)
	}
	return lanes
}

func (st *Stage) subscribed() (topics []string) {
	for i, in := range st.inputs {
		if !st.config.Bare || i != st.repairs() {
			topics = append(topics, in.Topic)
		}
	}
	return topics
}
