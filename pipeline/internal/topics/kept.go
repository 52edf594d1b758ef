package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// kept is the full form of Own.
type kept struct {
	set     *Set
	catalog *catalog.Catalog
}

func (*kept) Exists() bool { return true }

func (k *kept) inputs() []string { return []string{catalog.RepairTopic(k.set.layout.Group)} }

func (k *kept) open(ctx context.Context, partitions int32, inputBytes int) (err error) {
	s := k.set
	if err := s.cluster.RequireFencing(ctx); err != nil {
		return err
	}
	if k.catalog, err = s.config.Creation.Open(ctx, s.cluster, s.layout.Pipeline); err != nil {
		return err
	}
	if err := k.checkJoins(); err != nil {
		return err
	}
	recorded, err := k.arrange(ctx)
	if err != nil {
		return err
	}
	if recorded == nil {
		// A stage that is refused should leave no topic behind, and not hold back trimming.
		if err := k.checkBegin(ctx); err != nil {
			return err
		}
	}
	needs, err := s.needs(ctx, partitions, inputBytes)
	if err != nil {
		return err
	}
	if err := k.create(ctx, needs, recorded); err != nil {
		return err
	}
	k.openTables()
	if err := k.catalog.UpdateStage(ctx, s.layout.Group, k.reconcile); err != nil {
		return err
	}
	if err := k.restorePosition(ctx); err != nil {
		return err
	}
	return k.begin(ctx)
}

func (k *kept) create(ctx context.Context, needs []catalog.Need, recorded *catalog.Stage) error {
	s := k.set
	for _, need := range needs {
		creation := s.config.Creation
		// Made anew it would be empty, and hide that its records are lost.
		existed := recorded != nil && recorded.Topics[need.Name] != catalog.Topic{}
		creation.NoCreate = creation.NoCreate || existed
		topic, err := creation.Ensure(ctx, s.cluster, need)
		if errors.Is(err, kafka.ErrNoTopic) && existed {
			return s.layout.lostTopic(need.Name, false)
		} else if err != nil {
			return err
		}
		s.found[need.Name] = topic
	}
	for _, out := range s.layout.Outputs {
		topic := s.found[out.Topic]
		if out.Partitions != 0 && topic.Partitions != out.Partitions {
			return fmt.Errorf("topic %s has %d partitions, and stage %s was started for %d", topic.Name, topic.Partitions, s.layout.Group, out.Partitions)
		}
		s.Written = append(s.Written, topic)
	}
	table, quarantine := s.Written[lane.TableOutput], s.Written[lane.QuarantineOutput]
	if min(table.MaxBytes(), quarantine.MaxBytes()) < kafka.Headroom {
		return fmt.Errorf("topics %s and %s need a max.message.bytes of at least %d", table.Name, quarantine.Name, kafka.Headroom)
	}
	return nil
}

func (k *kept) openTables() {
	s := k.set
	foreign := slices.Concat(s.layout.Joins, s.layout.Lookups)
	cacheBytes := s.config.CacheBytes / (1 + len(foreign))
	s.Rows = mirror.New(s.cluster, s.Written[lane.TableOutput], s.config.Dir, cacheBytes)
	s.Foreign = map[string]*Foreign{}
	for i, name := range foreign {
		s.Foreign[name] = s.newForeign(mirror.New(s.cluster, s.found[name], s.config.Dir, cacheBytes), i >= len(s.layout.Joins))
	}
}

func (k *kept) restore(ctx context.Context, partitions []int32) error {
	return k.set.Rows.Restore(ctx, partitions)
}

func (k *kept) update(ctx context.Context, needsRestart error) error {
	return k.catalog.UpdateStage(ctx, k.set.layout.Group, func(recorded *catalog.Stage) (*catalog.Stage, error) {
		now, err := k.reconcile(recorded)
		if err = cmp.Or(err, needsRestart); err != nil {
			return nil, fault.Fatal(err)
		}
		return now, nil
	})
}

// reconcile returns the stage's record with its present topics, unless they contradict it.
func (k *kept) reconcile(recorded *catalog.Stage) (*catalog.Stage, error) {
	s := k.set
	table := s.Written[lane.TableOutput]
	now := &catalog.Stage{Group: s.layout.Group, Placement: s.Placement.Name, Table: table.Name, Topics: map[string]catalog.Topic{}, OwnKeys: s.layout.OwnKeys}
	now.ByTenant = s.layout.ByTenant
	if s.HasCopy() {
		if recorded != nil && recorded.Copy != nil {
			s.copyID = recorded.Copy.ID // of two instances that start at once, the first decides
		}
		now.Copy = &catalog.Copy{Topic: s.layout.copy, ID: s.copyID}
	}
	if recorded == nil {
		recorded = now
	} else if recorded.Placement != now.Placement || recorded.Table != now.Table {
		return nil, fmt.Errorf("another instance has just started stage %s with placement %s and table %s; start this one again", s.layout.Group, recorded.Placement, recorded.Table)
	}
	for _, name := range slices.Sorted(maps.Keys(s.found)) {
		topic, input := s.found[name], s.layout.Input(name)
		was, known := recorded.Topics[name]
		is := catalog.Topic{
			ID: topic.HexID(), Partitions: topic.Partitions, Read: input >= 0,
			Own: input == s.layout.repairs() || s.layout.Owns(name),
		}
		if known && topic.ID == [16]byte{} {
			is.ID = was.ID // during an upgrade, only some brokers report it
		}
		foreign := s.Foreign[name]
		grows := is.Read && s.layout.Inputs[input].Stateless
		shared := is.Read || name == s.layout.copy || foreign != nil && !foreign.Whole
		switch {
		case known && !topic.HasID(was.ID) && (is.Read || s.layout.writes(name)):
			return nil, s.layout.lostTopic(name, true)
		case !known || was.Partitions == is.Partitions || grows || name == s.layout.quarantine():
		case is.Read && s.layout.Inputs[input].WhenGrown != "":
			return nil, fmt.Errorf("topic %s has %d partitions, and had %d when stage %s first started; keys would move away from their state; %s",
				name, is.Partitions, was.Partitions, s.layout.Group, s.layout.Inputs[input].WhenGrown)
		case is.Own || is.Read:
			return nil, s.layout.grownTopic(name, was.Partitions, is.Partitions, is.Own)
		case foreign == nil && s.config.AcceptPartitions != is.Partitions:
			return nil, fmt.Errorf("topic %s has %d partitions, and had %d when stage %s first started; a key's records would be split between two. "+
				"Once its readers have caught up, go on with --accept-partitions %[2]d; an audit then reports the keys that are in two partitions", name, is.Partitions, was.Partitions, s.layout.Group)
		}
		if shared && is.Partitions != table.Partitions && !grows {
			return nil, fmt.Errorf("topic %s has %d partitions and %s has %d; they must have the same number", name, is.Partitions, table.Name, table.Partitions)
		}
		now.Topics[name] = is
	}
	return now, nil
}

func (k *kept) checkBegin(ctx context.Context) error {
	s := k.set
	for _, topic := range s.layout.startsAt() {
		if err := k.catalog.CheckBegin(ctx, s.layout.Group, s.found[topic], s.config.Start); err != nil {
			return err
		}
	}
	return nil
}

// begin records where the stage begins. Each session then gives its own partitions their first offsets.
func (k *kept) begin(ctx context.Context) error {
	s := k.set
	start := s.config.Start
	for _, topic := range s.layout.startsAt() {
		began, err := k.catalog.Begin(ctx, s.layout.Group, s.found[topic], start)
		if err != nil {
			return err
		}
		if began != nil && start != "" && start != began.Start {
			s.config.Log.Warn("--start is ignored after the first commit", "group", s.layout.Group, "began", began.Start)
		}
	}
	return nil
}

func (k *kept) beginnings() (map[string]*catalog.Began, error) {
	s := k.set
	records := map[string]*catalog.Began{}
	for _, topic := range s.layout.startsAt() {
		began, err := k.catalog.Began(s.layout.Group, topic)
		if err != nil {
			return nil, err
		}
		records[topic] = began
	}
	return records, nil
}

func (k *kept) hadOffset(topic string, partition int32, began *catalog.Began) bool {
	return k.catalog.HadOffset(k.set.layout.Group, topic, partition, began)
}

func (k *kept) started(ctx context.Context, lanes []int32, partitions map[string][]int32, began map[string]*catalog.Began) error {
	group := k.set.layout.Group
	for topic, used := range began {
		if err := k.catalog.Enter(ctx, group, k.set.found[topic], used, lanes); err != nil {
			return err
		}
	}
	var marks []string
	for topic, numbers := range partitions {
		for _, p := range numbers {
			marks = append(marks, catalog.StartedKey(group, topic, p))
		}
	}
	if err := k.catalog.Settings.Mark(ctx, true, marks...); err != nil {
		return err
	}
	return k.DropPosition(ctx)
}
