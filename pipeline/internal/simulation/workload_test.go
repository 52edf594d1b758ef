package simulation

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

// An event's value names what happens to it.
const (
	plain    = ""
	slow     = "slow"     // its handler takes a second
	flaky    = "flaky"    // it fails twice
	stubborn = "stubborn" // it fails often enough to wait in the table
	poison   = "poison"   // it fails for good, or is rejected by the destination, until it is repaired
	panics   = "panics"   // the same, by a panic
	postpone = "postpone" // its first attempt postpones it for a second
	hold     = "hold"     // a copy is held for a second, and then released by a timer
	async    = "async"    // it finishes by DeferCommit
)

// workload is the stage's graph, its destination and its operator.
//
// The handler appends each event's offset to its key's row, and emits the new row. So a row is its key's whole
// history, and any loss, repeat or change of order shows in it.
type workload struct {
	world *world
	// attempts and repaired are by event, and outlast processes.
	attempts map[eventID]int
	repaired map[eventID]bool
	// delivered has the longest row that the destination has seen for each key.
	delivered map[string][]byte
	// sinkDown fails every delivery, and healed ends all failures.
	sinkDown, healed bool
	// repairAfter, if set, is when the operator replays a quarantined event.
	repairAfter time.Duration
	gateOpens   time.Time
}

type eventID struct {
	partition int32
	offset    int64
}

func idOf(r *formats.Record) eventID { return eventID{r.Partition, r.Offset} }

// nameOf returns a name such as a3, for the event of key a at offset 3.
func nameOf(r *formats.Record) string { return string(r.Key) + strconv.FormatInt(r.Offset, 10) }

func newWorkload(w *world) *workload {
	return &workload{world: w, attempts: map[eventID]int{}, repaired: map[eventID]bool{}, delivered: map[string][]byte{}}
}

// produce adds an event. Keys are single letters, spread over the partitions.
func (l *workload) produce(key byte, behaviour string) {
	l.world.kafka.produce(sourceInput, l.world.kafka.place(key), []byte{key}, []byte(behaviour))
}

func (l *workload) graph() lane.Graph {
	s := l.world.settings
	g := lane.Graph{
		Group: "simulated", Wake: l.wake, Batch: s.batch,
		Inputs: []lane.Input{{Topic: inputTopics[sourceInput], Handle: l.handle, Gated: s.gate > 0}, lane.RepairInput(inputTopics[repairInput])},
	}
	for range resultOutput + 1 {
		g.Outputs = append(g.Outputs, lane.Output{Partitions: int32(s.partitions), Limit: 1 << 20})
	}
	if s.batch > 0 {
		g.Deliver = l.deliver
	}
	if s.gate > 0 {
		g.Gate = l
	}
	return g
}

// The first byte of a result says where it came from.
const (
	fromSource = 's'
	fromQueue  = 'q'
	fromTimer  = 't'
)

func (l *workload) handle(t *lane.Task) error {
	w, r := l.world, &t.Record
	behaviour, id := string(r.Value), idOf(r)
	l.attempts[id]++
	if behaviour == postpone && l.attempts[id] == 1 {
		t.Postpone(t.Now().Add(time.Second), "postponed")
		return nil
	}
	row := append(slices.Clone(t.Effects.Get(t.Key())), byte(r.Offset))
	if behaviour == slow {
		w.await(nil, w.now.Add(time.Second))
	}
	w.point(nameOf(r))

	// The effects come before any failure, which must undo them.
	origin := byte(fromQueue)
	if t.Fetched() {
		origin = fromSource
	}
	t.SetRow(t.Key(), row)
	t.SendInLane(resultOutput, r.Key, append([]byte{origin}, row...), nil)
	if behaviour == hold {
		held := t.Queue(formats.Held)
		held.Put(uint64(r.Offset), formats.Entry{Record: *r, Since: t.Now()}, "held", t.Now())
		held.WakeAt(t.Now().Add(time.Second))
	}
	if w.settings.batch > 0 {
		t.Effects.Deliveries = append(t.Effects.Deliveries, formats.Record{Position: r.Position, Key: r.Key, Value: row})
	} else if behaviour == async {
		l.finishLater(t)
	}

	switch bad := l.isBad(r); {
	case bad && behaviour == panics:
		panic("a bad event")
	case bad && w.settings.batch == 0:
		return fault.Permanent("bad", errors.New("a bad event"))
	case l.healed:
	case behaviour == flaky && l.attempts[id] <= 2, behaviour == stubborn && l.attempts[id] <= 7:
		return errors.New("try again")
	}
	return nil
}

func (l *workload) isBad(r *formats.Record) bool {
	behaviour := string(l.world.kafka.partitions[r.Partition].inputs[sourceInput][r.Offset].Value)
	return (behaviour == poison || behaviour == panics) && !l.repaired[idOf(r)] && !l.healed
}

func (l *workload) finishLater(t *lane.Task) {
	w := l.world
	done := t.DeferCommit()
	w.spawn(w.current.process, func() {
		if !l.healed && !w.ordered && w.oneIn(3) {
			done(errors.New("try again"))
		} else {
			done(nil)
		}
	})
}

// wake releases a key's held events. It writes without consuming anything.
func (l *workload) wake(t *lane.Task) error {
	l.world.point("wake")
	for held := t.Queue(formats.Held); held.Len() > 0; {
		entry, _ := held.Take(held.Lowest())
		t.SendInLane(resultOutput, t.Key(), []byte{fromTimer, byte(entry.Offset)}, nil)
	}
	return nil
}

func (l *workload) deliver(ctx context.Context, batch []formats.Record) error {
	w := l.world
	w.point("deliver")
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case l.sinkDown:
		w.event("the destination is down")
		return errors.New("the destination is down")
	case slices.ContainsFunc(batch, func(r formats.Record) bool { return l.isBad(&r) }):
		w.event("the destination rejects a batch of %d", len(batch))
		return fault.Rejected("bad", errors.New("a bad event"))
	}
	for _, r := range batch {
		before := l.delivered[string(r.Key)]
		if row := w.checkDelivery(r, before); len(row) > len(before) {
			l.delivered[string(r.Key)] = row
		}
	}
	w.event("%s delivers %v", w.current.process, names(batch))
	return nil
}

// names formats records only if they are printed.
type names []formats.Record

func (n names) String() (text string) {
	for i := range n {
		text += " " + nameOf(&n[i])
	}
	return text[1:]
}

func (*workload) Limiting() bool { return true }

func (*workload) Name(dst []byte, _ *formats.Record) []byte { return append(dst, gateName...) }

const gateName = "tenant"

// Take lets in one record per interval.
func (l *workload) Take([]byte, float64) time.Duration {
	if left := l.gateOpens.Sub(l.world.now); left > 0 {
		return left
	}
	l.gateOpens = l.world.now.Add(l.world.settings.gate)
	return 0
}

func (l *workload) quarantined(partition int, entry formats.Quarantined) {
	l.world.event("%s is quarantined as %s", nameOf(&entry.Record), entry.Reason)
	if l.repairAfter > 0 {
		l.world.after(l.repairAfter, func() { l.repair(partition, entry) })
	}
}

// repair cures an event and replays it. It sends the repair twice, which must do no harm.
func (l *workload) repair(partition int, entry formats.Quarantined) {
	l.repaired[idOf(&entry.Record)] = true
	repair := formats.Repair{Action: formats.Replay, ID: entry.ID, Row: entry.Row, Record: entry.Record}
	for range 2 {
		l.world.kafka.produce(repairInput, partition, nil, repair.Encode())
	}
}
