// Package worktopics describes the topics that a group of workers keeps, for the workers and for `orderly plan`.
package worktopics

import (
	"strconv"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
)

// Stage names a share group's workers in a pipeline.
func Stage(pipeline, group string) string { return pipeline + ".work." + group }

// BoundaryKey names the setting with a stage's key fields and its sink.
func BoundaryKey(stage string) string { return catalog.StageKey(stage, "boundary") }

// Receipts names the topic in which a stage's workers record what they have finished.
func Receipts(stage string) string { return stage + "-receipts" }

// Need is a topic of the workers' own.
type Need struct {
	catalog.Need
	// Rights are the operations that a worker needs on it, besides Create at the first start.
	Rights []string
}

// Needs lists the settings, the quarantine, the repair topic, the table and the receipts, given the source. The repair
// topic has one partition, which every worker shares. The table stays empty: the operator's commands read one for every stage.
func Needs(pipeline, stage string, source *kafka.Topic) []Need {
	trimmed := []string{"Read", "Write", "Delete", "DescribeConfigs"}
	receipts := catalog.Need{Name: Receipts(stage), Partitions: 1, Config: catalog.Kept(), Own: true}
	receipts.Config["segment.bytes"] = strconv.Itoa(16 << 20) // trimming frees only whole segments
	table := catalog.Need{Name: catalog.TableTopic(stage), Partitions: 1, Config: map[string]string{"cleanup.policy": "compact"}, Own: true}
	return []Need{
		{catalog.SettingsNeed(pipeline), []string{"Read", "Write", "DescribeConfigs"}},
		{Sized(catalog.QuarantineTopic(pipeline), source.Partitions, source), []string{"Write", "DescribeConfigs"}},
		{Sized(catalog.RepairTopic(stage), 1, source), trimmed},
		{table, []string{"Describe", "DescribeConfigs"}},
		{receipts, trimmed},
	}
}

// Sized describes a kept topic that takes any record of the source.
func Sized(name string, partitions int32, source *kafka.Topic) catalog.Need {
	config := catalog.Kept()
	config["max.message.bytes"] = strconv.Itoa(max(source.MaxBytes(), 1<<20) + kafka.Headroom)
	return catalog.Need{Name: name, Partitions: partitions, Config: config, Own: true}
}
