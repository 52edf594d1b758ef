package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/state/store"
)

// Context is one record's turn. It is a goka.Context, with raw bytes, ordered headers and a durable queue
// beside. What is done through it takes effect when the record commits, all or nothing.
//
// Its methods report failure as goka's do: they panic, and the runtime recovers.
type Context struct {
	lane   *lane
	record formats.Record
	key    []byte // the ordering key
	scope  []byte // the key that it runs and is blocked under
	now    time.Time
	task
	effects
}

// effects are what a record's turn has done so far.
type effects struct {
	out        kafka.Packed
	writes     []write
	rowKeys    []byte // backs the keys of writes
	counts     []string
	deliveries []formats.Record
	queues     [formats.QueueKinds]*Queue
	failure    error
	deferred   *deferral
}

type write struct {
	key, value []byte
	row        *store.Row
}

func (e *effects) undo() {
	e.out.Reset()
	clear(e.writes)
	clear(e.deliveries)
	e.writes, e.rowKeys, e.counts, e.deliveries = e.writes[:0], e.rowKeys[:0], e.counts[:0], e.deliveries[:0]
	e.queues, e.failure, e.deferred = [formats.QueueKinds]*Queue{}, nil, nil
}

// Record returns the record as Kafka has it. It has no content in a Wake or a Sweep.
func (c *Context) Record() *formats.Record { return &c.record }

// OrderingKey returns the key that the record is ordered by, and that its row is stored under.
func (c *Context) OrderingKey() []byte { return c.key }

// Now returns the time, which is the same for the whole turn.
func (c *Context) Now() time.Time {
	if c.now.IsZero() {
		c.now = time.Now()
	}
	return c.now
}

// Context is cancelled when the record can no longer commit.
func (c *Context) Context() context.Context { return cmp.Or(c.traced, c.lane.handlers) }

// Fail ends the handler with err, as returning it would.
func (c *Context) Fail(err error) {
	c.failure = err
	panic(err)
}

// Row returns the ordering key's row, or nil. The caller must not change it.
func (c *Context) Row() []byte { return c.get(c.key) }

// SetRow replaces the ordering key's row with a copy of value, or deletes it when value is nil.
func (c *Context) SetRow(value []byte) {
	c.checkSize(tableOutput, formats.Size(c.key, value, nil))
	c.put(c.key, bytes.Clone(value))
}

func (c *Context) get(key []byte) []byte {
	for turn := c; turn != nil; turn = turn.before {
		for i := len(turn.writes) - 1; i >= 0; i-- {
			if bytes.Equal(turn.writes[i].key, key) {
				return turn.writes[i].value
			}
		}
	}
	value, err := c.table().Get(key)
	c.mustRead(err)
	return value
}

func (c *Context) put(key, value []byte) {
	c.table()
	start := len(c.rowKeys)
	c.rowKeys = append(c.rowKeys, key...)
	c.writes = append(c.writes, write{key: c.rowKeys[start:], value: value})
}

func (c *Context) table() *store.Table {
	if c.lane.table == nil {
		c.Fail(fault.Fatal(errors.New("a Stateless input cannot use rows or queues")))
	}
	return c.lane.table
}

// mustRead ends the session if state could not be read, since the record is not to blame.
func (c *Context) mustRead(err error) {
	if err != nil {
		c.Fail(fault.Fatal(err))
	}
}

// Send emits a record to an output of the graph, and copies its bytes. A nil key goes to the partition with
// the input's number.
func (c *Context) Send(topic string, key, value []byte, headers []formats.Header) {
	out := c.output(topic)
	c.checkSize(out, formats.Size(key, value, headers))
	partition := int32(kafka.ByKey)
	if key == nil {
		if c.lane.written[out].Compacted() {
			c.Fail(fault.Permanent(ReasonUnencodable, fmt.Errorf("topic %s is compacted, and takes no record without a key", topic)))
		}
		partition = c.lane.partitionIn(out)
	}
	c.out.Add(out, partition, key, value, headers)
}

// Limit returns the largest codecs.Size that an output takes.
func (c *Context) Limit(topic string) int { return c.lane.limits[c.output(topic)] }

func (c *Context) output(topic string) int {
	outputs := c.lane.outputs
	for i := graphOutputs; i < len(outputs); i++ {
		if outputs[i].topic == topic {
			return i
		}
	}
	c.Fail(fault.Fatal(fmt.Errorf("topic %s is not an output of graph %s; add goka.Output for it", topic, c.lane.group)))
	return 0
}

func (c *Context) checkSize(out, size int) {
	if limit := c.lane.limits[out]; size > limit {
		c.Fail(fault.Permanent(ReasonTooLarge,
			fmt.Errorf("%d bytes do not fit topic %s, whose max.message.bytes is %d", size, c.lane.outputs[out].topic, limit)))
	}
}

// Deliver passes a record to [Stream.Deliver]. Its bytes must stay unchanged until the turn is finished.
func (c *Context) Deliver(r formats.Record) { c.deliveries = append(c.deliveries, r) }

// Count adds one to a counter of [Status] when the record commits.
func (c *Context) Count(name string) { c.counts = append(c.counts, name) }

// Tally is Count at once, for what should show even though the turn fails.
func (c *Context) Tally(name string) { c.lane.tally(name, 1) }

// deferral counts the handler and each DeferCommit that has not reported.
type deferral struct {
	open atomic.Int32
	mu   sync.Mutex
	errs []error
}

// DeferCommit keeps the record unfinished, and its key busy, until the returned function is called.
// An error given to it counts as the handler's.
func (c *Context) DeferCommit() func(error) {
	if c.lane.main.Deliver != nil {
		c.Fail(fault.Fatal(errors.New("DeferCommit cannot be used in a graph that sets Deliver")))
	}
	if c.deferred == nil {
		c.deferred = &deferral{}
		c.deferred.open.Add(1)
		if c.kept = true; c.tested == nil {
			c.lane.running.Add(1)
			c.lane.enrollLate(c)
		}
	}
	d := c.deferred
	d.open.Add(1)
	var once sync.Once
	return func(err error) { once.Do(func() { d.report(c, err) }) }
}

func (d *deferral) report(c *Context, err error) {
	d.mu.Lock()
	d.errs = append(d.errs, err)
	d.mu.Unlock()
	switch l := c.lane; {
	case d.open.Add(-1) > 0:
	case c.tested != nil:
		c.tested <- errors.Join(d.errs...)
	default:
		l.conclude(c, errors.Join(d.errs...))
		l.running.Done()
	}
}
