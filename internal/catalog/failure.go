package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/kafka"
)

// Failure is why a stage cannot move on in one partition. It travels as metadata of that partition's committed
// offsets, so the first commit that gets past the failure also removes it.
type Failure struct {
	// Since is when the oldest unfinished record was taken up, and At when the stage last said that it fails.
	Since time.Time `json:"since"`
	At    time.Time `json:"at"`
	Error string    `json:"error"`
}

type failing struct {
	Failure *Failure `json:"failure"`
}

// maxFailureBytes leaves room for a report and a mark in the 4,096 bytes that a broker allows an offset.
const maxFailureBytes = 1200

// WithFailure adds a failure to an offset's metadata, which is empty or a JSON object.
func WithFailure(metadata string, f Failure) string {
	f.Error = fmt.Sprintf("%.*s", maxFailureBytes, f.Error)
	encoded, _ := json.Marshal(failing{&f}) // every field can be encoded
	for len(encoded) > maxFailureBytes {
		text := []rune(f.Error)
		f.Error = string(text[:len(text)*3/4]) + "…"
		encoded, _ = json.Marshal(failing{&f})
	}
	if metadata == "" {
		return string(encoded)
	}
	return string(encoded[:len(encoded)-1]) + "," + metadata[1:]
}

// FailureIn returns the failure in an offset's metadata, or nil.
func FailureIn(metadata string) *Failure {
	var found failing
	_ = json.Unmarshal([]byte(metadata), &found) // other tools write other metadata
	return found.Failure
}

// Progress is how far a group is in one topic, by partition.
type Progress struct {
	Committed map[int32]int64
	Failures  map[int32]Failure
}

func readProgress(ctx context.Context, cluster *kafka.Cluster, group, topic string) (Progress, error) {
	progress := Progress{Committed: map[int32]int64{}, Failures: map[int32]Failure{}}
	position, err := PositionOf(ctx, cluster, group)
	if err != nil {
		return progress, err
	}
	for _, offset := range position {
		if offset.Topic != topic {
			continue
		}
		progress.Committed[offset.Partition] = offset.At
		if failure := FailureIn(offset.Metadata); failure != nil {
			progress.Failures[offset.Partition] = *failure
		}
	}
	return progress, nil
}
