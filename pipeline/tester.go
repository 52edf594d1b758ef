package pipeline

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/internal/lane"
	"github.com/orderly/orderly/pipeline/internal/lifecycle"
	"github.com/orderly/orderly/state/store"
)

// Tester runs a graph's handlers with no broker, for unit tests. It has one partition, and no timers or retries.
type Tester struct {
	session *session
	offset  int64
	output  map[string][]formats.Record
}

// NewTester returns a tester that works until ctx ends.
func NewTester(ctx context.Context, graph *goka.GroupGraph) (*Tester, error) {
	shape, err := shapeOf("test", graph)
	if err != nil {
		return nil, err
	} else if len(shape.foreignCodecs) > 0 {
		return nil, fmt.Errorf("graph %s has a goka.Join or goka.Lookup, which needs a broker", shape.group)
	}
	s, err := loneSession(ctx, shape, 0, 1<<20, false)
	if err != nil {
		return nil, err
	}
	return &Tester{session: s, output: map[string][]formats.Record{}}, nil
}

// loneSession returns a session with one lane and no broker, whose outputs take records of up to limit bytes.
// Its handlers are cancelled when ctx ends.
func loneSession(ctx context.Context, shape *shape, partition int32, limit int, noQuarantine bool) (*session, error) {
	st := &Stage{shape: shape, log: slog.Default(), placement: kafka.Murmur2}
	s := &session{stage: st, partitions: []int32{partition}, shutdown: lifecycle.NewShutdown(ctx)}
	context.AfterFunc(s.shutdown.Admitting, s.shutdown.CancelHandlers)
	for _, out := range shape.layout.Outputs {
		s.outputs = append(s.outputs, lane.Output{Topic: out.Topic, Partitions: 1, Limit: limit})
	}
	// Nothing is ever committed, so the table makes no files.
	table, err := store.Open(store.Options{CacheBytes: math.MaxInt32})
	if err != nil {
		return nil, err
	}
	return s, s.makeLanes([]lane.Partition{{Number: partition, Table: table}}, noQuarantine)
}

// Consume runs one record of an input. If the handler fails, it returns the error, and the record has no effect.
func (t *Tester) Consume(topic string, r formats.Record) error {
	r.Position = formats.Position{Topic: topic, Offset: t.offset, Timestamp: time.Now()}
	t.offset++
	done, err := t.session.lanes.Lane(0).RunAlone(r)
	if err != nil {
		return err
	}
	done.Out.Each(func(out int, r formats.Record) {
		topic := t.session.outputs[out].Topic
		t.output[topic] = append(t.output[topic], r)
	})
	return nil
}

// Output returns what was sent to a topic so far. The quarantine is "test.quarantine".
func (t *Tester) Output(topic string) []formats.Record { return t.output[topic] }

// Row returns the row of an ordering key, or nil.
func (t *Tester) Row(key []byte) []byte {
	row, _ := t.session.lanes.Lane(0).Table().Get(key) // there is no disk to fail
	return row
}
