package topology

import (
	"fmt"
	"slices"

	"github.com/orderly/orderly/internal/catalog"
)

// CheckOutput refuses a --to-topic that is no topic name, one of every pipeline's own topics, or one of taken.
func CheckOutput(pipeline, topic string, taken []string) error {
	own := []string{catalog.SettingsTopic(pipeline), catalog.QuarantineTopic(pipeline), ByOrderTopic(pipeline), SequencedTopic(pipeline)}
	if slices.Contains(own, topic) || slices.Contains(taken, topic) {
		return fmt.Errorf("--to-topic %s is the pipeline's source or one of its own topics; choose another", topic)
	}
	return catalog.CheckTopicName("--to-topic", topic)
}
