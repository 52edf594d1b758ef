package pipeline

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lovoo/goka"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/gokabridge"
	"github.com/orderly/orderly/state/store"
)

// lane is one partition number, across all of a stage's inputs and timers, since they share a table.
//
// Its goroutine admits records to the window. With no workers and an empty window it also runs them itself,
// which is the common case and costs no hand-over.
type lane struct {
	*session
	number int32
	table  *store.Table // nil if only a grown Stateless input has this partition
	pool   *pool
	nudged chan struct{}
	bridge gokabridge.Runner
	// host is set when goka's own processor runs the lane's one record.
	host    goka.Context
	waiting [formats.QueueKinds]struct{ keys, entries atomic.Int64 }

	// sequence numbers the turns, and furthest is the last that a worker has taken.
	sequence, furthest atomic.Int64
	// windowed and windowBytes measure the window.
	windowed, windowBytes atomic.Int64

	mu sync.Mutex
	window
	timers timers
	ready  harvest
	// committed are the offsets that Kafka has, by input; committing is true while more is on its way.
	committed  []int64
	committing bool
	holdup     holdup

	inbox  []chunk
	visits []*Context
	// The fetcher's view of the lane. By input, stable is the end that the last fetch saw, and ends a later one.
	inboxBytes   int
	paused       bool
	stable, ends []int64
	// behind is true while more input is known to wait.
	behind bool

	runnable runQueue // guarded by the pool
}

// chunk is fetched records of one input that are not admitted yet.
type chunk struct {
	input   int
	records []*kgo.Record
	bytes   int
}

func (l *lane) nudge() { signal(l.nudged) }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (l *lane) partitionIn(output int) int32 { return l.number % l.written[output].Partitions }

func (l *lane) loop() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for l.admitting.Err() == nil {
		// Timers and records take turns, so that neither starves the other.
		timed, visited, read := l.admitTimers(), l.admitVisits(), l.admitRecords()
		if timed || visited || read {
			continue
		}
		if at, ok := l.nextTimer(); ok && l.hasRoom() {
			timer.Reset(time.Until(at))
		}
		select {
		case <-l.nudged:
		case <-timer.C:
		case <-l.admitting.Done():
		}
	}
}

// hasRoom lets a lane use what the others leave of the stage's window, and always its own share.
func (l *lane) hasRoom() bool {
	if l.backedUp() {
		return false
	}
	n, lanes := l.windowed.Load(), int64(len(l.lanes))
	records, bytes := int64(l.config.WindowRecords), int64(l.config.WindowMiB)<<20
	return n == 0 ||
		n < records/lanes && l.windowBytes.Load() < bytes/lanes ||
		l.allWindowed.Load() < records && l.allWindowBytes.Load() < bytes
}

func (l *lane) open() bool { return l.hasRoom() && l.admitting.Err() == nil }

func (l *lane) admitRecords() bool {
	l.mu.Lock()
	var next chunk
	if len(l.inbox) > 0 {
		next = l.inbox[0]
	}
	l.mu.Unlock()
	next.records = l.withinLimit(next)
	const slice = 1024
	n, gated, reached := 0, l.gated(next.input), int64(0)
	for ; n < min(len(next.records), slice) && l.open(); n++ {
		r := next.records[n]
		reached = r.Offset + 1
		c := l.newTurn(idleTurn)
		c.input, c.next, c.fetched = next.input, r.Offset+1, r
		if !r.Attrs.IsControl() {
			c.kind, c.record = inputTurn, formats.FromKafka(r)
			if !gated || !l.deferAtGate(c) {
				c.findKey(l.inputs[next.input])
			}
		}
		l.admit(c)
	}
	if n > 0 {
		l.pool.start()
		l.consumed(n, reached)
	}
	return n > 0
}

// admit puts a turn behind all earlier ones. The caller then starts the pool.
func (l *lane) admit(c *Context) {
	c.gateShut = l.deferring()
	if l.config.Workers == 0 && l.main.Deliver == nil && l.windowed.Load() == 0 {
		l.run(c)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.enroll(c) {
		l.pool.add(c, c.sequence)
	}
}

// run plays a turn that has nothing to deliver.
func (l *lane) run(c *Context) {
	// Reading the clock for every record would cost more than a fast handler does.
	const sampled = 64
	weight, began := time.Duration(1), time.Time{}
	if !c.enrolled {
		weight = sampled
	}
	if c.enrolled || rand.N(sampled) == 0 {
		began = time.Now()
	}
	err := c.start()
	if !began.IsZero() {
		l.usage.spend(c.scope, weight*time.Since(began))
	}
	if c.deferred != nil {
		c.deferred.report(c, err)
	} else {
		l.conclude(c, err)
	}
}

func (c *Context) start() error {
	c.now, c.handled = time.Time{}, false
	c.takeTicket()
	return c.guard((*Context).play)
}

var turns = sync.Pool{New: func() any { return new(Context) }}

func (l *lane) newTurn(k kind) *Context {
	c := turns.Get().(*Context)
	c.lane, c.kind, c.key, c.scope = l, k, c.key[:0], c.scope[:0]
	return c
}

func recycle(c *Context) {
	if !c.kept {
		if c.fetched != nil {
			c.fetched.Recycle()
		}
		c.undo()
		c.lane, c.record, c.task = nil, formats.Record{}, task{}
		turns.Put(c)
	}
}
