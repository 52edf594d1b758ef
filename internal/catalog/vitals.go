package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// VitalsEvery is how often a stage instance or a worker says how it is.
const VitalsEvery = 2 * time.Second

// Vitals is how a stage instance is. It is a note ([kafka.Cluster.CommitNotes]) on one of the instance's table partitions, so it
// needs no topic or right of its own, and does not wait for the stage's transactions.
type Vitals struct {
	Format     int       `json:"vitals"`
	Instance   string    `json:"instance"`
	Generation int32     `json:"generation"`
	At         time.Time `json:"at"`
	// Partitions counts the table's partitions that the instance owns.
	Partitions int32 `json:"partitions"`
	// Starting says what the instance has waited for since Joined. It is empty once the instance runs.
	Starting string    `json:"starting,omitempty"`
	Joined   time.Time `json:"joined"`
	// Restarts is the latest run of errors after which the instance started over from its last commit.
	Restarts *Failure `json:"restarts,omitempty"`

	// Window is how long before At the next three cover. Sink is summed over the workers, for SinkCalls calls.
	Window    time.Duration `json:"window"`
	Throttled time.Duration `json:"throttled,omitempty"`
	Sink      time.Duration `json:"sink,omitempty"`
	SinkCalls int64         `json:"sink_calls,omitempty"`

	// Entries counts the records in the durable queues, by kind, and Waits has the longest waits.
	Entries [formats.QueueKinds]int64 `json:"entries"`
	Waits   []Wait                    `json:"waits,omitempty"`
	// Stuck is the partition that has had work and no commit for longest.
	Stuck *Stuck `json:"stuck,omitempty"`
}

// WaitClass is why queues wait.
type WaitClass struct {
	Kind   formats.QueueKind `json:"kind"`
	Reason string            `json:"reason"`
	Parked bool              `json:"parked,omitempty"`
}

// Wait sums up the queues of one class.
type Wait struct {
	WaitClass
	Keys int64 `json:"keys"`
	// Since is when the oldest began to wait, to the second.
	Since time.Time `json:"since"`
	// Key and Message are those of one such queue, if it has been looked up.
	Key     []byte `json:"key,omitempty"`
	Message string `json:"message,omitempty"`
}

// Stuck is a partition that does not move.
type Stuck struct {
	Partition int32     `json:"partition"`
	Since     time.Time `json:"since"`
	// Unfinished is true if a task holds the watermark, and Key is then its ordering key. A handler that runs alone in
	// its lane is not seen as one.
	Unfinished bool   `json:"unfinished,omitempty"`
	Key        []byte `json:"key,omitempty"`
}

const (
	vitalsFormat = 1
	// maxVitalsBytes is within the 4,096 bytes that a broker allows an offset's metadata.
	maxVitalsBytes = 4000
	// A longer key is left out, since a part of it would name another.
	maxVitalsKey, maxVitalsText = 200, 300
)

// Encode returns the note. What does not fit is left out, from the last wait on.
func (v Vitals) Encode() string {
	short := func(text string) string { return fmt.Sprintf("%.*s", maxVitalsText, text) }
	whole := func(key []byte) []byte {
		if len(key) > maxVitalsKey {
			return nil
		}
		return key
	}
	v.Format, v.Starting = vitalsFormat, fmt.Sprintf("%.100s", v.Starting)
	if v.Restarts != nil {
		v.Restarts = &Failure{v.Restarts.Since, v.Restarts.At, short(v.Restarts.Error)}
	}
	if v.Stuck != nil {
		v.Stuck = &Stuck{v.Stuck.Partition, v.Stuck.Since, v.Stuck.Unfinished, whole(v.Stuck.Key)}
	}
	v.Waits = slices.Clone(v.Waits)
	for i := range v.Waits {
		w := &v.Waits[i]
		w.Reason, w.Key, w.Message = fmt.Sprintf("%.50s", w.Reason), whole(w.Key), short(w.Message)
	}
	for described := len(v.Waits); ; {
		encoded, _ := json.Marshal(v) // every field can be encoded
		switch {
		case len(encoded) <= maxVitalsBytes || len(v.Waits) == 0:
			return string(encoded)
		case described > 0:
			described--
			v.Waits[described].Key, v.Waits[described].Message = nil, ""
		default:
			v.Waits = v.Waits[:len(v.Waits)-1]
		}
	}
}

// ReadVitals returns what the instances of a stage's latest generation have last said.
func ReadVitals(ctx context.Context, cluster *kafka.Cluster, stage *Stage) ([]Vitals, error) {
	fetched, err := cluster.GroupOffsets(ctx, stage.Group)
	err = cmp.Or(err, fetched.Error())
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("fetch the offsets of group %s: %w", stage.Group, err)
	}
	var all []Vitals
	var newest Vitals
	for _, offset := range fetched.Sorted() {
		var v Vitals
		if offset.Topic != stage.Table || json.Unmarshal([]byte(offset.Metadata), &v) != nil || v.Format != vitalsFormat {
			continue
		}
		all = append(all, v)
		if v.At.After(newest.At) {
			newest = v
		}
	}
	return slices.DeleteFunc(all, func(v Vitals) bool { return v.Generation != newest.Generation }), nil
}
