package pipeline

import (
	"context"
	"log/slog"
	"math"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/internal/committer"
	"github.com/orderly/orderly/pipeline/internal/lane"
	"github.com/orderly/orderly/pipeline/internal/lifecycle"
	"github.com/orderly/orderly/pipeline/internal/offline"
	"github.com/orderly/orderly/state/store"
)

// lonePlace is where a lone session runs. Its outputs take records of up to limit bytes.
type lonePlace struct {
	partition    int32
	limit        int
	noQuarantine bool
	env          lane.Env
}

// loneSession returns a session with one lane and no broker. Its handlers are cancelled when ctx ends.
func loneSession(ctx context.Context, shape *shape, place lonePlace) (*session, error) {
	st := &Stage{shape: shape, log: slog.Default(), placement: kafka.Murmur2, config: Config{WindowRecords: 50_000, WindowMiB: 32}}
	s := &session{stage: st, partitions: []int32{place.partition}, shutdown: lifecycle.NewShutdown(ctx), backlog: committer.NewBacklog(offline.Allowance)}
	context.AfterFunc(s.shutdown.Admitting, s.shutdown.CancelHandlers)
	for _, out := range shape.layout.Outputs {
		s.outputs = append(s.outputs, lane.Output{Topic: out.Topic, Partitions: 1, Limit: place.limit})
	}
	table, err := store.Open(store.Options{CacheBytes: math.MaxInt32}) // with no directory, it makes no files
	if err != nil {
		return nil, err
	}
	partition := lane.Partition{Number: place.partition, Table: table, Next: make([]int64, len(shape.layout.Inputs))}
	return s, s.makeLanes([]lane.Partition{partition}, place.noQuarantine, place.env)
}
