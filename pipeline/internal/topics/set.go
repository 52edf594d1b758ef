package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/tablecopy"
	"github.com/orderly/orderly/internal/wait"
)

// Config is how a stage treats its topics. pipeline.Config describes the fields.
type Config struct {
	Creation         catalog.Creation
	Start            catalog.Point
	Retain           time.Duration
	AcceptPartitions int32
	NoTopics         bool
	// Placement is the one that the user has asked for, if any.
	Placement Placement
	// Dir is the instance's directory, and CacheBytes the memory for the rows of all its tables.
	Dir        string
	CacheBytes int
	Log        *slog.Logger
	// Waiting is called again and again while a topic to be read does not exist.
	Waiting func(topic string)
	// BeforeRead is called each time before offsets are read.
	BeforeRead func(context.Context) error
}

// Set is a stage's topics, as an instance has found them.
type Set struct {
	// Own is what the stage keeps in Kafka beside its offsets.
	Own Own
	// Written are the outputs, in their order. With no topics there are none.
	Written []*kafka.Topic
	// Rows is the copy of the stage's table. With no topics it has no partition.
	Rows *mirror.Mirror
	// Foreign has the tables of joins and lookups, by topic.
	Foreign map[string]*Foreign
	// Placement is how the stage places keys.
	Placement Placement

	layout  *Layout
	config  Config
	cluster *kafka.Cluster
	found   map[string]*kafka.Topic
	// copier is set during a session of a stage that keeps a copy.
	copier *tablecopy.Copier
	copyID string
}

// Open finds or creates the stage's topics, and checks them against those of its first start.
func Open(ctx context.Context, cluster *kafka.Cluster, layout *Layout, config Config) (*Set, error) {
	s := &Set{layout: layout, config: config, cluster: cluster, found: map[string]*kafka.Topic{}}
	s.Own, s.Placement = &kept{set: s}, cmp.Or(config.Placement, Murmur2)
	if config.NoTopics {
		s.Own = none{set: s}
	}
	partitions, inputBytes := int32(0), 0
	for _, name := range layout.Reads() {
		topic, err := s.await(ctx, name)
		if err != nil {
			return nil, err
		}
		s.found[topic.Name] = topic
		if layout.Input(topic.Name) >= 0 {
			partitions, inputBytes = max(partitions, topic.Partitions), max(inputBytes, topic.MaxBytes())
		}
	}
	return s, s.Own.open(ctx, partitions, inputBytes)
}

func (s *Set) await(ctx context.Context, name string) (*kafka.Topic, error) {
	for tries := 0; ; tries++ {
		topic, err := s.describe(ctx, name)
		if !errors.Is(err, kafka.ErrNoTopic) {
			return topic, err
		}
		s.config.Waiting(name)
		if tries%300 == 30 {
			s.config.Log.Warn("waiting for an input topic to be created", "topic", name)
		}
		if err := wait.Sleep(ctx, min(time.Duration(tries+1)*10*time.Millisecond, 200*time.Millisecond)); err != nil {
			return nil, err
		}
	}
}

// Restore makes the tables hold all that is committed for these partitions, and nothing that is not.
func (s *Set) Restore(ctx context.Context, partitions []int32) error {
	if err := s.Own.restore(ctx, partitions); err != nil {
		return err
	}
	for _, table := range s.Foreign {
		held := partitions
		if table.Whole {
			held = table.Rows.Topic.All()
		}
		if err := table.Rows.Restore(ctx, held); err != nil {
			return err
		}
		if err := table.restored(ctx, held); err != nil {
			return err
		}
	}
	return nil
}

// Close saves and closes the tables.
func (s *Set) Close() error {
	err := s.Rows.Close()
	for _, table := range s.Foreign {
		err = errors.Join(err, table.Rows.Close())
	}
	return err
}

// Subscribed returns the topics that the stage's group consumes.
func (s *Set) Subscribed() []string { return append(s.layout.Declared(), s.Own.inputs()...) }

// Lanes returns the most partitions that any of those has.
func (s *Set) Lanes() (lanes int32) {
	for _, topic := range s.Subscribed() {
		lanes = max(lanes, s.found[topic].Partitions)
	}
	return lanes
}

// missingTopic is [kafka.ErrNoTopic] with the topic's name.
type missingTopic string

func (m missingTopic) Error() string { return fmt.Sprintf("topic %s %v", string(m), kafka.ErrNoTopic) }
func (missingTopic) Unwrap() error   { return kafka.ErrNoTopic }

// Changed reports whether Refresh would find anything. Its error is [kafka.ErrNoTopic] if a topic is missing.
func (s *Set) Changed(ctx context.Context) (bool, error) {
	changed, err := s.changed(ctx)
	return len(changed) > 0, err
}

// changed looks the topics up again, and returns those with another id or more partitions.
func (s *Set) changed(ctx context.Context) (map[string]*kafka.Topic, error) {
	found, err := s.cluster.Find(ctx, slices.Collect(maps.Keys(s.found))...)
	if err != nil {
		return nil, err
	}
	changed := map[string]*kafka.Topic{}
	for name, known := range s.found {
		switch topic := found[name]; {
		case topic == nil:
			return nil, missingTopic(name)
		case topic.ID != known.ID && topic.ID != [16]byte{} || topic.Partitions > known.Partitions:
			changed[name] = topic
		}
	}
	return changed, nil
}

// Confirm stops the stage if a topic stays missing. One broker may only not have heard of it yet.
func (s *Set) Confirm(ctx context.Context) error {
	var missing missingTopic
	for range 10 {
		_, err := s.changed(ctx)
		if !errors.As(err, &missing) || wait.Sleep(ctx, 300*time.Millisecond) != nil {
			return nil
		}
	}
	return s.layout.lostTopic(string(missing), false)
}

// Refresh takes in the growth of a Stateless input, and a topic's first id. Any other change stops the stage.
func (s *Set) Refresh(ctx context.Context) error {
	changed, err := s.changed(ctx)
	if err != nil || len(changed) == 0 {
		return err
	}
	var needsRestart error
	for name, topic := range changed {
		known := s.found[name]
		topic.Config = known.Config
		s.found[name] = topic
		if kafka.SameID(known.ID, topic.ID) && known.Partitions == topic.Partitions {
			if i := slices.Index(s.Written, known); i >= 0 {
				s.Written[i] = topic // newer brokers are sent records by topic id
			}
		} else if s.layout.Input(name) < 0 && name != s.layout.quarantine() {
			needsRestart = fmt.Errorf("topic %s was replaced or has grown while stage %s ran; start the stage again", name, s.layout.Group)
		}
	}
	return s.Own.update(ctx, needsRestart)
}
