package simulation

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/internal/aggregate"
	"github.com/orderly/orderly/pipeline/internal/eventtime"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

var shopSeedsFlag = flag.Int64("shop-seeds", 1000, "how many seeds to run the shop with")

const (
	unpaidAfter = 5 * time.Second
	windowSize  = 4 * time.Second

	regroupInput = 1
)

// The shop's outputs.
const (
	unpaidOutput = lane.GraphOutputs + iota
	revenueOutput
	lateOutput
	regroupOutput
)

// shop is one stage that does the jobs of examples/unpaid and examples/revenue, with the stages before it.
type shop struct {
	world      *world
	aggregates aggregate.Set
	events     []shopEvent
	// rough is true if handlers fail and the sequencer holds orders. Only then may a payment be late for its window.
	rough bool

	// The source has the events below produced. Those below passed are in the stage's input, or held.
	produced, passed int
	held             map[string][]shopEvent

	// These are the committed outputs. closed and late have cents by window.
	unpaid       []string
	closed, late map[formats.Window]int64
}

// shopEvent has a power of two as its cents, so that a sum tells which payments are in it. Zero is a creation.
type shopEvent struct {
	order string
	at    time.Time
	cents int64
}

func tenantOf(order string) string { return string("aab"[order[0]%3]) }

// newShop plans some orders, and starts their producer and the rekey.
func newShop(w *world) *shop {
	s := &shop{world: w, rough: w.oneIn(2), held: map[string][]shopEvent{}, closed: map[formats.Window]int64{}, late: map[formats.Window]int64{}}
	s.aggregates = aggregate.Set{Output: regroupOutput, Limit: 1 << 20, Specs: []aggregate.Spec{
		{Topic: "revenue", Size: windowSize, Advance: pick(w, windowSize, windowSize/2), Merge: addNumbers},
	}}
	// The events come as they happen, or an hour late: all at once, or replayed a little faster than they happened.
	speed := pick[time.Duration](w, 1, 1, 3, 1e9)
	opens := w.now.Add(pick(w, 0, 8*time.Second, 30*time.Second)) // the source may have been idle
	began := opens
	if speed > 1 {
		began = began.Add(-time.Hour)
	}
	for i := range 12 {
		created := shopEvent{order: string(rune('a' + i)), at: began.Add(time.Duration(w.random.IntN(40)) * 250 * time.Millisecond)}
		s.events = append(s.events, created)
		if wait := pick(w, 0, time.Second, 3*time.Second, unpaidAfter, unpaidAfter+time.Millisecond, 8*time.Second); wait > 0 {
			s.events = append(s.events, shopEvent{created.order, created.at.Add(wait), 1 << i})
		}
	}
	slices.SortStableFunc(s.events, func(a, b shopEvent) int { return a.at.Compare(b.at) })
	w.spawn(nil, func() {
		for _, e := range s.events {
			w.await(nil, opens.Add(e.at.Sub(began)/speed))
			s.produced++
		}
	})
	w.spawn(nil, s.rekey)
	return s
}

func addNumbers(values ...[]byte) ([]byte, error) {
	var sum int64
	for _, value := range values {
		n, err := strconv.ParseInt(string(value), 10, 64)
		if err != nil {
			return nil, err
		}
		sum += n
	}
	return strconv.AppendInt(nil, sum, 10), nil
}

// rekey passes the source's events on, with outages. It is also the sequencer, which may hold an order for a while.
func (s *shop) rekey() {
	w := s.world
	for _, e := range s.events {
		w.awaitTrue(func() bool { return s.produced > s.passed })
		if w.oneIn(12) {
			w.event("the rekey is down")
			w.await(nil, w.now.Add(pick(w, 2*time.Second, 12*time.Second)))
		}
		switch {
		case s.held[e.order] != nil:
			s.held[e.order] = append(s.held[e.order], e)
		case s.rough && w.oneIn(4):
			w.event("the sequencer holds an order")
			s.held[e.order] = []shopEvent{e}
			w.after(pick(w, 3*time.Second, 20*time.Second), func() {
				s.release(s.held[e.order]...)
				delete(s.held, e.order)
			})
		default:
			s.release(e)
		}
		s.passed++
	}
}

func (s *shop) release(events ...shopEvent) {
	for _, e := range events {
		s.world.kafka.produceAt(e.at, sourceInput, s.world.kafka.place(e.order[0]), []byte(e.order), strconv.AppendInt(nil, e.cents, 10))
	}
}

func (s *shop) graph() lane.Graph {
	inputs := s.world.inputs
	g := lane.Graph{Group: "shop", Combine: s.aggregates.Combine, Inputs: []lane.Input{
		{Topic: inputs[sourceInput], Handle: s.handle},
		{Topic: inputs[regroupInput], Handle: s.aggregates.Handle, OrderBy: aggregate.OrderBy, Time: aggregate.Time},
		lane.RepairInput(inputs[2]),
	}}
	for _, topic := range []string{"table", "quarantine", "unpaid", "revenue", aggregate.LateTopic("revenue"), inputs[regroupInput]} {
		g.Outputs = append(g.Outputs, lane.Output{Topic: topic, Partitions: int32(s.world.settings.partitions), Limit: 1 << 20})
	}
	g.SetTiming(lane.Timing{Fire: s.fire})
	return g
}

func (s *shop) handle(t *lane.Task) error {
	if string(t.Record.Value) == "0" {
		t.SetTimer("unpaid", t.EventTime().Add(unpaidAfter))
	} else {
		t.CancelTimer("unpaid")
		s.aggregates.Add(t, "revenue", tenantOf(string(t.Key())), slices.Clone(t.Record.Value))
	}
	return s.outcome()
}

func (s *shop) fire(t *lane.Task) error {
	if window, ok := formats.WindowOf(t.Key()); ok {
		return errors.Join(s.aggregates.Close(t, window), s.outcome())
	}
	t.Send(unpaidOutput, t.Key(), nil, nil)
	return s.outcome()
}

// outcome comes after a handler's effects, which a failure must undo.
func (s *shop) outcome() error {
	s.world.point("handler")
	if s.rough && !s.world.workload.healed && s.world.oneIn(2) {
		return errors.New("try again")
	}
	return nil
}

// lateLanes sometimes delays a round's result, so that events are handled between its last look and its use.
type lateLanes struct {
	world   *world
	session *session
}

func (l lateLanes) TakeNewest() (time.Time, bool) { return l.session.lanes.TakeNewest() }

func (l lateLanes) SetTime(now lane.Time) {
	l.world.await(l.session.stopping, l.world.now.Add(pick(l.world, 0, 0, 2*time.Second)))
	l.session.lanes.SetTime(now)
}

// keepTime follows pipeline's, with the real clock. Its wait stands in for eventtime.Upstream.
func (s *shop) keepTime(session *session) {
	w := s.world
	await := func(done func() bool) { w.awaitTrue(func() bool { return session.stopping() || done() }) }
	clock := eventtime.Clock{Delay: time.Second, Idle: 5 * time.Second, Lanes: lateLanes{w, session}, Now: func() time.Time { return w.now }}
	clock.Await = func() (map[string]bool, error) {
		produced, waiting := s.produced, map[string]bool{}
		await(func() bool { return s.passed >= produced })
		for order := range s.held {
			waiting[order] = true
		}
		for input := range regroupInput + 1 {
			for _, p := range w.kafka.partitions {
				end := int64(len(p.inputs[input]))
				await(func() bool { return p.offsets[input] >= end })
			}
		}
		return waiting, session.shutdown.Admitting.Err()
	}
	for !session.stopping() {
		if _, err := clock.Round(); err != nil && !errors.Is(err, context.Canceled) {
			w.violate("the clock: %v", err)
		}
		w.await(session.stopping, w.now.Add(time.Second))
	}
}

// show takes in a committed record.
func (s *shop) show(r logged) {
	w := s.world
	switch r.output {
	case regroupOutput:
		w.kafka.produce(regroupInput, r.partition, r.record.Key, r.record.Value)
	case unpaidOutput:
		w.event("order %s is unpaid", r.record.Key)
		s.unpaid = append(s.unpaid, string(r.record.Key))
	default:
		var result struct {
			Key   string
			Start time.Time
			Value int64
		}
		if err := json.Unmarshal(r.record.Value, &result); err != nil {
			w.violate("a result: %v", err)
		}
		window := formats.Window{Key: result.Key, Start: result.Start.UnixMilli()}
		if r.output == lateOutput {
			w.event("late: %s", r.record.Value)
			s.late[window] += result.Value
			return
		}
		w.event("closed: %s", r.record.Value)
		if s.closed[window] != 0 {
			w.violate("oracle: window %v has closed twice", window)
		}
		s.closed[window] = result.Value
	}
}

// check compares the outputs with a model that knows only the events.
func (s *shop) check() {
	w := s.world
	created, revenue := map[string]time.Time{}, map[formats.Window]int64{}
	for _, e := range s.events {
		if e.cents == 0 {
			created[e.order] = e.at
			continue
		}
		if e.at.Sub(created[e.order]) <= unpaidAfter {
			delete(created, e.order)
		}
		step := s.aggregates.Specs[0].Advance
		for start := e.at.Truncate(step); e.at.Sub(start) < windowSize; start = start.Add(-step) {
			revenue[formats.Window{Key: tenantOf(e.order), Start: start.UnixMilli()}] += e.cents
		}
	}
	if got, want := slices.Sorted(slices.Values(s.unpaid)), slices.Sorted(maps.Keys(created)); !slices.Equal(got, want) {
		w.violate("oracle: the unpaid orders are %v, and %v were reported", want, got)
	}
	if len(s.late) > 0 && !s.rough {
		w.violate("oracle: windows closed before these payments came: %v", s.late)
	}
	for window, cents := range s.late {
		s.closed[window] += cents
	}
	if !maps.Equal(s.closed, revenue) {
		w.violate("oracle: the revenue is %v, and %v was reported", revenue, s.closed)
	}
	for _, p := range w.kafka.partitions {
		for key := range p.rows {
			if key != string(formats.AppendClosedKey(nil, "revenue")) {
				w.violate("oracle: the row %q is left", key)
			}
		}
	}
}

func simulateShop(seed int64, log func(string)) *world {
	w := newWorld(uint64(seed))
	w.log, w.inputs = log, []string{"sequenced", "regroup", "repair"}
	w.setUp(settings{partitions: pick(w, 1, 2, 3), workers: pick(w, 0, 0, 1, 4), window: pick[int64](w, 1, 4, 100), allowance: pick[int64](w, 20, 400, 1<<20)})
	w.shop = newShop(w)
	c := &chaos{world: w}
	w.atPoint = c.atPoint
	for _, name := range []string{"A", "B", "C"}[:pick(w, 1, 2, 3)] {
		w.instance(name).start()
	}
	c.run(0, 1200)
	c.heal()
	for range 4 {
		w.runFor(30 * time.Second)
	}
	w.shop.check()
	w.close()
	return w
}

func TestSimulationOfTimersAndWindows(t *testing.T) {
	t.Parallel()
	first, end, log := int64(0), *shopSeedsFlag, (func(string))(nil)
	if *seedFlag >= 0 {
		first, end, log = *seedFlag, *seedFlag+1, func(line string) { fmt.Println(line) }
	}
	seen := map[string]int{}
	for seed := first; seed < end; seed++ {
		w := simulateShop(seed, log)
		if w.violation != nil {
			t.Fatalf("seed %d: %v\nreplay it with: go test ./pipeline/internal/simulation -run %s -seed %[1]d", seed, w.violation, t.Name())
		}
		maps.Copy(seen, w.seen)
	}
	for _, event := range []string{"the rekey is down", "the sequencer holds an order", "late: %s", "the group rebalances", "%s crashes at end", "%s freezes"} {
		if seen[event] == 0 && end-first >= 100 {
			t.Errorf("no seed reached %q", event)
		}
	}
}
