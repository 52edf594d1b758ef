package lane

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
	"github.com/orderly/orderly/pipeline/internal/queue"
)

// This file has what a handler can do with its task. pipeline.Context documents it for users.

// Lane returns the task's lane.
func (t *Task) Lane() *Lane { return t.lane }

// Key returns the ordering key.
func (t *Task) Key() []byte { return t.key }

// Now returns the time, which is the same for the whole attempt.
func (t *Task) Now() time.Time {
	if t.attempt.now.IsZero() {
		t.attempt.now = t.lane.set.config.Env.Now()
	}
	return t.attempt.now
}

// Context is cancelled when the task can no longer finish.
func (t *Task) Context() context.Context {
	return cmp.Or(t.attempt.traced, t.lane.set.config.Shutdown.Handlers)
}

// Fetched reports whether the record comes straight from one of the graph's own inputs.
func (t *Task) Fetched() bool {
	return t.source.kind == inputTask && t.source.fetched != nil && !t.isRepair()
}

// Replayed reports whether the record parked its key, and has been sent again by a repair.
func (t *Task) Replayed() bool { return t.attempt.replayed }

// Since returns when the record entered its blocked queue, or else the present time.
func (t *Task) Since() time.Time { return cmp.Or(t.attempt.since, t.Now()) }

// SetRow writes a copy of value, or deletes the row when value is nil.
func (t *Task) SetRow(key, value []byte) {
	t.checkSize(TableOutput, formats.Size(key, value, nil))
	t.Effects.Put(key, bytes.Clone(value))
}

// Output returns the index of one of the graph's own outputs.
func (t *Task) Output(topic string) int {
	g := t.lane.graph
	for i := GraphOutputs; i < len(g.Outputs); i++ {
		if g.Outputs[i].Topic == topic {
			return i
		}
	}
	t.Effects.Fail(fault.Fatal(fmt.Errorf("topic %s is not an output of graph %s; add goka.Output for it", topic, g.Group)))
	return 0
}

// Limit returns the size of the largest record that an output takes.
func (t *Task) Limit(output int) int { return t.lane.graph.Outputs[output].Limit }

// Send emits a record, placed by its key. With a nil key it is SendInLane.
func (t *Task) Send(output int, key, value []byte, headers []formats.Header) {
	t.checkSize(output, formats.Size(key, value, headers))
	partition := int32(kafka.ByKey)
	if key == nil {
		if out := &t.lane.graph.Outputs[output]; out.Compacted {
			t.Effects.Fail(fault.Permanent(ReasonUnencodable, fmt.Errorf("topic %s is compacted, and takes no record without a key", out.Topic)))
		}
		partition = t.lane.partitionIn(output)
	}
	t.Effects.Out.Add(output, partition, key, value, headers)
}

// SendInLane emits a record to the partition with the lane's number.
func (t *Task) SendInLane(output int, key, value []byte, headers []formats.Header) {
	t.checkSize(output, formats.Size(key, value, headers))
	t.Effects.Out.Add(output, t.lane.partitionIn(output), key, value, headers)
}

func (l *Lane) partitionIn(output int) int32 { return l.partition % l.graph.Outputs[output].Partitions }

func (t *Task) checkSize(output, size int) {
	if out := &t.lane.graph.Outputs[output]; size > out.Limit {
		t.Effects.Fail(fault.Permanent(ReasonTooLarge, fmt.Errorf("%d bytes do not fit topic %s, whose max.message.bytes is %d", size, out.Topic, out.Limit)))
	}
}

// Queue returns the task's queue of one kind. A blocked queue belongs to the scope, and the others to the key.
func (t *Task) Queue(kind formats.QueueKind) *queue.Queue {
	if t.queues[kind] == nil {
		key := t.key
		if kind == formats.Blocked {
			key = t.scope
		}
		t.queues[kind] = queue.Open(&t.Effects, kind, key, t.Limit(TableOutput))
	}
	return t.queues[kind]
}

// Blocked reports whether records of the task's scope wait in its blocked queue.
func (t *Task) Blocked() bool {
	possible := t.lane.waiting[formats.Blocked].keys.Load() > 0 || t.Effects.Earlier != nil // saves a read
	return possible && t.Queue(formats.Blocked).Head.Waiting()
}

// Requeue puts a record first in the blocked queue, and has that resume at once unless it waits already.
func (t *Task) Requeue(r *formats.Record) {
	q := t.Queue(formats.Blocked)
	if !q.Head.Waiting() {
		q.Head.Reason = ReasonResuming
		q.WakeAt(t.Now())
	}
	entry := formats.Entry{Record: *r, Since: t.Now()}
	if r == &t.Record {
		entry = t.blockedEntry()
	}
	q.PushFront(entry, t.Now())
}

// Postpone puts the task's record first in the blocked queue, which then waits until a time.
func (t *Task) Postpone(until time.Time, reason string) {
	q := t.Queue(formats.Blocked)
	q.Head.Reason = reason
	q.PushFront(t.blockedEntry(), t.Now())
	q.WakeAt(until)
}

// blockedEntry returns the task's record for its blocked queue. One that goes back there keeps its first time.
func (t *Task) blockedEntry() formats.Entry { return formats.Entry{Record: t.Record, Since: t.Since()} }

// pop takes the first entry of a queue that is not empty, and returns it with the input that it came from.
func (t *Task) pop(q *queue.Queue) (formats.Entry, int) {
	entry, ok := q.Pop()
	input := t.lane.graph.Input(entry.Topic)
	if !ok || input < 0 {
		t.Effects.Fail(fault.Fatal(fmt.Errorf("key %q has a waiting record of topic %q, which is not an input of graph %s", q.Key, entry.Topic, t.lane.graph.Group)))
	}
	return entry, input
}

// deferral counts the handler and each DeferCommit that has not reported.
type deferral struct {
	open atomic.Int32
	mu   sync.Mutex
	errs []error
}

// DeferCommit keeps the attempt open until the returned function is called.
func (t *Task) DeferCommit() func(error) {
	l := t.lane
	if l.graph.Deliver != nil {
		t.Effects.Fail(fault.Fatal(errors.New("DeferCommit cannot be used in a graph that sets Deliver")))
	}
	if t.attempt.deferral == nil {
		t.attempt.deferral, t.progress.kept = new(deferral), true
		t.attempt.deferral.open.Add(1)
		if t.source.outcome == nil {
			l.set.running.Add(1)
			l.enterLate(t)
		}
	}
	d := t.attempt.deferral
	d.open.Add(1)
	var once sync.Once
	return func(err error) { once.Do(func() { d.report(t, err) }) }
}

func (d *deferral) report(t *Task, err error) {
	d.mu.Lock()
	d.errs = append(d.errs, err)
	d.mu.Unlock()
	l, open := t.lane, d.open.Add(-1)
	switch {
	case open > 0:
	case t.source.outcome != nil:
		t.source.outcome <- errors.Join(d.errs...)
	default:
		l.conclude(t, errors.Join(d.errs...))
		l.set.running.Done()
	}
}
