// Package catalog is what a pipeline records about itself in Kafka: the names of its parts, and which stages
// exist with which topics.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/conn"
)

// SettingsTopic names the topic of a pipeline's recorded settings.
func SettingsTopic(name string) string { return name + ".settings" }

// QuarantineTopic names a pipeline's quarantine.
func QuarantineTopic(name string) string { return name + ".quarantine" }

// TableTopic names a stage's table, as goka does.
func TableTopic(group string) string { return string(goka.GroupTable(goka.Group(group))) }

// RepairTopic names a stage's repair input.
func RepairTopic(group string) string { return group + "-repair" }

var validName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]{0,99}$`)

// CheckName refuses text that cannot be part of a topic's name and of a path.
func CheckName(flag, name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("%s %q must be 1 to 100 letters, digits, dots, dashes and underscores, and start with a letter or digit", flag, name)
	}
	return nil
}

var validTopic = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// CheckTopicName refuses what Kafka does not take as a topic's name.
func CheckTopicName(flag, name string) error {
	if !validTopic.MatchString(name) || name == "." || name == ".." {
		return fmt.Errorf("%s %q is no topic name, which has 1 to 249 letters, digits, dots, dashes and underscores", flag, name)
	}
	return nil
}

// ErrNoPipeline reports a name under which no stage has started.
var ErrNoPipeline = errors.New("has never started on this cluster; check --name and --brokers")

// Catalog is one pipeline's records.
type Catalog struct {
	Name     string
	Cluster  *kafka.Cluster
	Settings *kafka.Settings
}

// Open reads the records of a pipeline, or returns [ErrNoPipeline].
func Open(ctx context.Context, cluster *kafka.Cluster, name string) (*Catalog, error) {
	settings, err := cluster.Settings(ctx, SettingsTopic(name))
	if errors.Is(err, kafka.ErrNoTopic) {
		err = fmt.Errorf("pipeline %q %w", name, ErrNoPipeline)
	}
	if err != nil {
		return nil, err
	}
	return &Catalog{name, cluster, settings}, nil
}

// Dial connects and opens a pipeline's records. The caller closes the catalog's Cluster.
func Dial(ctx context.Context, c conn.Config, name string) (*Catalog, error) {
	if err := CheckName("--name", name); err != nil {
		return nil, err
	}
	cluster, err := kafka.Dial(ctx, c)
	if err != nil {
		return nil, err
	}
	catalog, err := Open(ctx, cluster, name)
	if err != nil {
		cluster.Close()
	}
	return catalog, err
}

// Stage is what a stage records at its first start.
type Stage struct {
	Group string `json:"group"`
	// Placement is how keys are given partitions: murmur2, fnv, or a hasher of the user's.
	Placement string `json:"placement"`
	// Table is the topic with the stage's rows and queues.
	Table  string           `json:"table"`
	Topics map[string]Topic `json:"topics"`
	// Copy is set for a goka application, whose Table is then its [StateTopic].
	Copy *Copy `json:"copy,omitempty"`
	// OwnKeys is true if rows are under other keys than their records'.
	OwnKeys bool `json:"own_keys,omitempty"`
	// ByTenant are its aggregates whose keys are tenants.
	ByTenant []string `json:"by_tenant,omitempty"`
}

// Topic is a topic as a stage first saw it.
type Topic struct {
	ID         string `json:"id"`
	Partitions int32  `json:"partitions"`
	// Read is true for an input, and Own for a topic that exists only for the pipeline.
	Read bool `json:"read,omitempty"`
	Own  bool `json:"own,omitempty"`
}

const stagePrefix = "stage/"

// Stage returns a stage's record, or nil.
func (c *Catalog) Stage(group string) (*Stage, error) {
	return kafka.Setting[Stage](c.Settings, stagePrefix+group)
}

// Stages returns the records of all stages, by group.
func (c *Catalog) Stages() (stages []*Stage, err error) {
	for _, key := range c.Settings.Keys(stagePrefix) {
		stage, err := c.Stage(strings.TrimPrefix(key, stagePrefix))
		if err != nil {
			return nil, err
		}
		stages = append(stages, stage)
	}
	return stages, nil
}

// HasStages reports whether any stage has its topics.
func (c *Catalog) HasStages() bool { return len(c.Settings.Keys(stagePrefix)) > 0 }

// Readers returns the stages that have a topic as input.
func (c *Catalog) Readers(topic string) ([]*Stage, error) {
	stages, err := c.Stages()
	return slices.DeleteFunc(stages, func(s *Stage) bool { return !s.Topics[topic].Read }), err
}

// UpdateStage changes a stage's record; see [kafka.Update].
func (c *Catalog) UpdateStage(ctx context.Context, group string, change func(*Stage) (*Stage, error)) error {
	_, err := kafka.Update(ctx, c.Settings, stagePrefix+group, change)
	return err
}

// StageKey names a setting that belongs to one stage, and goes when the stage is reset.
func StageKey(group, setting string) string { return "of/" + group + "/" + setting }

// StandbyKey names the mark that keeps a stage out of its group.
func StandbyKey(group string) string { return StageKey(group, "standby") }

// StartedKey names the mark that a group has committed an offset for a partition. With it, an offset that
// Kafka has expired is told from a first start.
func StartedKey(group, topic string, partition int32) string {
	return StageKey(group, fmt.Sprintf("started/%s/%d", topic, partition))
}

// Forget removes a stage's record and its settings.
func (c *Catalog) Forget(ctx context.Context, group string) error {
	if err := c.Settings.Mark(ctx, false, c.Settings.Keys(StageKey(group, ""))...); err != nil {
		return err
	}
	return c.Settings.Mark(ctx, false, stagePrefix+group)
}

// Watch calls changed about once a second, after reading the settings again, until ctx ends.
// While the cluster cannot be reached, the settings last read stay in force.
func (c *Catalog) Watch(ctx context.Context, changed func()) {
	for wait.Sleep(ctx, time.Second) == nil {
		if c.Settings.Refresh(ctx) == nil {
			changed()
		}
	}
}
