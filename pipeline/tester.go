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
	"github.com/orderly/orderly/state/store"
)

// Tester runs a graph's handlers with no broker, for unit tests. It has one partition, and no timers or retries.
type Tester struct {
	lane   *lane
	offset int64
	output map[string][]formats.Record
}

// NewTester returns a tester that works until ctx ends.
func NewTester(ctx context.Context, graph *goka.GroupGraph) (*Tester, error) {
	shape, err := shapeOf("test", graph)
	if err != nil {
		return nil, err
	} else if len(graph.JointTables())+len(graph.LookupTables()) > 0 {
		return nil, fmt.Errorf("graph %s has a goka.Join or goka.Lookup, which needs a broker", shape.group)
	}
	l, err := loneLane(ctx, shape, 1<<20)
	return &Tester{lane: l, output: map[string][]formats.Record{}}, err
}

// loneLane returns a lane with no broker, whose outputs take records of up to limit bytes.
func loneLane(ctx context.Context, shape *shape, limit int) (*lane, error) {
	st := &Stage{shape: shape, log: slog.Default(), flow: kafka.NewFlow(0), counts: map[string]int64{}}
	for range shape.outputs {
		st.written, st.limits = append(st.written, &kafka.Topic{Partitions: 1}), append(st.limits, limit)
	}
	// Nothing is ever committed, so the table makes no files.
	table, err := store.Open(store.Options{CacheBytes: math.MaxInt32})
	return &lane{session: &session{Stage: st, handlers: ctx}, table: table}, err
}

// Consume runs one record of an input. If the handler fails, it returns the error, and the record has no effect.
func (t *Tester) Consume(topic string, r formats.Record) error {
	r.Position = formats.Position{Topic: topic, Offset: t.offset, Timestamp: time.Now()}
	t.offset++
	done, err := t.lane.runAlone(r)
	if err != nil {
		return err
	}
	done.out.Each(func(out int, r formats.Record) {
		topic := t.lane.outputs[out].topic
		t.output[topic] = append(t.output[topic], r)
	})
	return nil
}

// runAlone runs one record at once, with no retry. If it succeeds, its writes are in the table.
func (l *lane) runAlone(r formats.Record) (*effects, error) {
	c := l.newTurn(inputTurn)
	if c.input = l.input(r.Topic); c.input < 0 {
		return nil, fmt.Errorf("topic %s is not an input of graph %s", r.Topic, l.group)
	}
	deferred := make(chan error, 1)
	c.record, c.tested = r, deferred
	c.findKey(l.inputs[c.input])
	err := c.start()
	if c.deferred != nil {
		c.deferred.report(c, err)
		err = <-deferred
	}
	if err == nil && len(c.deliveries) > 0 {
		err = l.main.Deliver(l.handlers, c.deliveries)
	}
	if err != nil {
		return nil, err
	}
	c.seal()
	for _, w := range c.writes {
		l.table.Put(w.key, w.value)
	}
	return &c.effects, nil
}

// Output returns what was sent to a topic so far. The quarantine is "test.quarantine".
func (t *Tester) Output(topic string) []formats.Record { return t.output[topic] }

// Row returns the row of an ordering key, or nil.
func (t *Tester) Row(key []byte) []byte {
	row, _ := t.lane.table.Get(key) // there is no disk to fail
	return row
}
