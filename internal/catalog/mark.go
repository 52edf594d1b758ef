package catalog

import (
	"context"
	"encoding/json"

	"github.com/orderly/orderly/internal/kafka"
)

// marked is the part of an offset's metadata that says what its destination had acknowledged.
type marked struct {
	Mark string `json:"mark"`
}

// WithMark returns an offset's metadata: a JSON object with the mark and the fields of the report, if there is one.
func WithMark(report, mark string) string {
	encoded, _ := json.Marshal(marked{mark}) // a string can always be encoded
	if report == "" {
		return string(encoded)
	}
	return string(encoded[:len(encoded)-1]) + "," + report[1:]
}

// Marks returns the mark of each partition for which a group has an offset. It is empty for an offset without one.
func Marks(ctx context.Context, cluster *kafka.Cluster, group, topic string) (map[int32]string, error) {
	position, err := PositionOf(ctx, cluster, group)
	if err != nil {
		return nil, err
	}
	marks := map[int32]string{}
	for _, offset := range position {
		if offset.Topic == topic {
			var m marked
			_ = json.Unmarshal([]byte(offset.Metadata), &m) // other tools write other metadata
			marks[offset.Partition] = m.Mark
		}
	}
	return marks, nil
}
