package receipts

import "github.com/orderly/orderly/internal/catalog"

// Baseline is the offsets from which the workers must finish each job of a topic.
type Baseline struct {
	TopicID string `json:"topic_id"`
	// Life tells this baseline's receipts from an earlier one's.
	Life string `json:"life"`
	// Excused is the offsets that need no receipt.
	Excused map[int32]Set `json:"excused"`
}

// BaselineKey names the setting with a topic's baseline. The stored format calls that an outset.
func BaselineKey(stage, topic string) string { return catalog.StageKey(stage, "outset/"+topic) }

// Settled returns the offsets that are done, quarantined, copied, no jobs or excused.
func (b *Baseline) Settled(log *Log, topic string, partition int32) Set {
	return log.Of(Page{Topic: topic, Life: b.Life, Partition: partition}).With(b.Excused[partition]...)
}
