package catalog

import (
	"maps"
	"slices"
)

// StateTopic names the topic with the rows and queues of a stage that keeps a [Copy].
func StateTopic(group string) string { return group + "-orderly-state" }

// Copy is a goka application's table as plain goka reads it. Package tablecopy writes it.
type Copy struct {
	Topic string `json:"topic"`
	// ID is in each of its records.
	ID string `json:"id"`
}

// Inputs returns the topics that the stage consumes, without its repairs.
func (s *Stage) Inputs() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.Topics)), func(name string) bool {
		return !s.Topics[name].Read || name == RepairTopic(s.Group)
	})
}
