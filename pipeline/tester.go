package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lovoo/goka"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/internal/offline"
)

// Tester runs graphs with no broker, for unit tests. They have one partition, and a clock that only the test moves.
// What one sends to a topic, the others read. One goroutine uses it.
type Tester struct {
	world    *offline.World
	sessions []*session
	// topics has every record of each topic, and tables the rows that the test has set.
	topics map[string][]formats.Record
	tables map[[2]string][]byte
	// offsets has each topic's next.
	offsets map[string]int64
}

// NewTester returns a tester that works until ctx ends. Give the graphs in the order in which records pass them.
func NewTester(ctx context.Context, graph *goka.GroupGraph, more ...*goka.GroupGraph) (*Tester, error) {
	t := &Tester{
		world:  offline.NewWorld(ctx, time.Now().Truncate(time.Millisecond)),
		topics: map[string][]formats.Record{}, tables: map[[2]string][]byte{}, offsets: map[string]int64{},
	}
	for _, graph := range append([]*goka.GroupGraph{graph}, more...) {
		shape, err := shapeOf("test", graph)
		if err != nil {
			return nil, err
		}
		s, err := loneSession(ctx, shape, lonePlace{limit: 1 << 20, env: t.world.Env()})
		if err != nil {
			return nil, err
		}
		s.lookup = t.lookup
		t.sessions = append(t.sessions, s)
		t.world.Add(offline.Stage{
			Lanes: s.lanes, Backlog: s.backlog, Shutdown: s.shutdown, Counters: &s.stage.counters, Inputs: len(shape.layout.Inputs), Timed: shape.timed(),
			Sent: func(output int, r formats.Record) { t.sent(s.outputs[output].Topic, r) },
		})
	}
	return t, nil
}

// place gives a record its position. It has the tester's time unless it has its own.
func (t *Tester) place(topic string, r *formats.Record) {
	r.Position = formats.Position{Topic: topic, Offset: t.offsets[topic], Timestamp: cmp.Or(r.Timestamp, t.Now())}
	t.offsets[topic]++
}

func (t *Tester) sent(topic string, r formats.Record) {
	t.place(topic, &r)
	t.topics[topic] = append(t.topics[topic], r)
	t.deliver(r)
}

func (t *Tester) deliver(r formats.Record) {
	for _, s := range t.readers(r.Topic) {
		fetched := &kgo.Record{Topic: r.Topic, Offset: r.Offset, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value, Headers: r.Headers}
		s.lanes.Lane(0).Receive(s.stage.shape.layout.Input(r.Topic), []*kgo.Record{fetched}, r.Offset+1)
	}
}

func (t *Tester) readers(topic string) []*session {
	return slices.DeleteFunc(slices.Clone(t.sessions), func(s *session) bool { return s.stage.shape.layout.Input(topic) < 0 })
}

func noInput(topic string) error { return fmt.Errorf("topic %s is not an input of any graph", topic) }

// Produce adds a record to a topic, and runs all that follows from it while the clock stands. Failures go as in
// production: the record is retried as the clock moves, or is quarantined and parks its key. The error is one that
// stops a stage. The record's Timestamp is the tester's time unless it is set.
func (t *Tester) Produce(topic string, r formats.Record) error {
	if len(t.readers(topic)) == 0 {
		return noInput(topic)
	}
	t.place(topic, &r)
	t.deliver(r)
	return t.world.Settle()
}

// Consume is [Tester.Produce] with one attempt at the record. If its handler fails, Consume returns the error, and the
// record has no effect.
func (t *Tester) Consume(topic string, r formats.Record) error {
	readers := t.readers(topic)
	if len(readers) == 0 {
		return noInput(topic)
	}
	t.place(topic, &r)
	var failure error
	for _, s := range readers {
		done, err := s.lanes.Lane(0).RunAlone(r)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		done.Out.Each(func(output int, r formats.Record) { t.sent(s.outputs[output].Topic, r) })
		for _, name := range done.Counts {
			s.stage.counters.Add(name)
		}
	}
	return cmp.Or(failure, t.world.Settle())
}

// Now returns the tester's time. It starts at the present.
func (t *Tester) Now() time.Time { return t.world.Now() }

// SetTime moves the clock, and declares the input complete up to that time. On the way it runs the retries, timers
// and windows that are due, each at its time. The error is one that stops a stage.
func (t *Tester) SetTime(now time.Time) error { return t.world.MoveTo(now) }

// Advance is [Tester.SetTime] to a time that much later.
func (t *Tester) Advance(d time.Duration) error { return t.SetTime(t.Now().Add(d)) }

// Output returns what was sent to a topic so far. The quarantine is "test.quarantine".
func (t *Tester) Output(topic string) []formats.Record { return t.topics[topic] }

// Row returns the row of an ordering key in the first graph's table, or nil.
func (t *Tester) Row(key []byte) []byte {
	return t.TableRow(catalog.TableTopic(t.sessions[0].stage.shape.group), string(key))
}

// TableRow returns a row of a table, by the table's topic, or nil. It is what a join or a lookup finds: the row given to
// [Tester.SetTableRow], or else that of the graph whose table it is.
func (t *Tester) TableRow(table, key string) []byte {
	if row, set := t.tables[[2]string{table, key}]; set {
		return row
	}
	for _, s := range t.sessions {
		if catalog.TableTopic(s.stage.shape.group) == table {
			row, _ := s.lanes.Lane(0).Table().Get([]byte(key)) // there is no disk to fail
			return row
		}
	}
	return nil
}

// SetTableRow sets what joins and lookups find in a table. Nil is no row.
func (t *Tester) SetTableRow(table, key string, row []byte) { t.tables[[2]string{table, key}] = row }

func (t *Tester) lookup(table string, key []byte) []byte { return t.TableRow(table, string(key)) }

// Count returns a counter of [Status], summed over the graphs.
func (t *Tester) Count(name string) (total int64) {
	for _, s := range t.sessions {
		counts, _ := s.stage.counters.Totals()
		total += counts[name]
	}
	return total
}
