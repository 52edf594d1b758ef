package lane

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/panics"
	"github.com/orderly/orderly/pipeline/internal/effects"
	"github.com/orderly/orderly/pipeline/internal/queue"
	"github.com/orderly/orderly/pipeline/internal/scheduler"
	"github.com/orderly/orderly/pipeline/internal/window"
)

// Task is one unit of a lane's work: a record, a timer or a visit. It is tried until an attempt succeeds, and only
// that attempt's effects count. Tasks are pooled, and each part of the runtime has its own field in one.
type Task struct {
	// Record has no content in a task that a timer made, until it takes one from its queue.
	Record  formats.Record
	Effects effects.Buffer
	// View is the caller's. It stays when the task is recycled, so a wrapper kept here is not allocated per record.
	View any

	lane *Lane
	// headers is room for those of a fetched record.
	headers []formats.Header
	// key is the ordering key. scope is the key that the task runs and is blocked under, by default the same.
	key, scope []byte
	queues     [formats.QueueKinds]*queue.Queue

	source   source
	attempt  attempt
	timed    timed
	progress progress
	slot     window.Slot[*Task]
	job      scheduler.Job[*Task]
}

// kind is what a task is for.
type kind byte

const (
	inputTask   kind = iota // a record from Kafka
	idleTask                // a transaction marker or a deferred record, with nothing to run
	resumeTask              // the first record of a blocked queue
	wakeTask                // a held queue that is due
	visitTask               // a row of the table
	retrialTask             // a record that was quarantined without proof
	fedTask                 // a record from the stage's own code
)

// source is where a task came from. It does not change after admission.
type source struct {
	kind kind
	// input and next are the offset that finishing the task reaches, if it came from Kafka.
	input int
	next  int64
	// fetched has the record's bytes. Tasks are recycled in order, so the last of a batch releases it.
	fetched *kafka.Batch
	last    bool
	visit   *Visit
	fed     *Fed
	retrial *scheduler.Retrial
	// keyErr says why the record has no usable ordering key.
	keyErr error
	// carried are writes to a gate's queue that were made when the task was admitted. They outlast a retry.
	carried []effects.Write
	// timer is true for a named timer that comes from the index, unless it is a window's.
	timer bool
	// rearms is true for the last task that a timer made.
	rearms bool
	// gateShut is true if records were deferred when the task was admitted. They come after it.
	gateShut bool
	// outcome gets the result of DeferCommit in a task that runs outside the window.
	outcome chan<- error
}

// attempt is the state of one run of a task's handler.
type attempt struct {
	now time.Time
	// input is the record's, and nil if the task has none.
	input *Input
	// since and replayed describe a record that came from a blocked queue.
	since    time.Time
	replayed bool
	// handled is true once the user's handler has run.
	handled  bool
	deferral *deferral
	traced   context.Context
	endTrace func(error)
}

// progress is what the lane knows of a task in its window. The lane's lock guards it.
type progress struct {
	admitted time.Time
	size     int64
	lastErr  error
	// batched is true while a worker has the task, behind an earlier one of its key.
	batched bool
	// kept is true if the user may still have the task, which is then not recycled. Its handler sets it.
	kept bool
	hold *hold
}

var tasks = sync.Pool{New: func() any { return new(Task) }}

func (l *Lane) newTask(k kind) *Task {
	t := tasks.Get().(*Task)
	t.lane, t.source.kind, t.Effects.Table = l, k, l.table
	return t
}

func (t *Task) recycle() {
	if t.progress.kept {
		if t.source.fetched != nil {
			t.source.fetched.Keep()
		}
		return
	}
	if t.source.last {
		t.source.fetched.Release()
	}
	t.undo()
	t.lane, t.Effects.Table, t.Effects.Earlier, t.key, t.scope = nil, nil, nil, t.key[:0], t.scope[:0]
	// One field a statement, so that each is cleared in place.
	t.Record = formats.Record{}
	t.source = source{}
	t.attempt = attempt{}
	t.progress = progress{}
	t.slot = window.Slot[*Task]{}
	t.job = scheduler.Job[*Task]{}
	tasks.Put(t)
}

// undo drops what the attempt has done.
func (t *Task) undo() {
	t.Effects.Reset()
	t.timed = timed{shares: t.timed.shares[:0]}
	t.queues, t.attempt.deferral = [formats.QueueKinds]*queue.Queue{}, nil
}

// seal writes the heads of the queues that the attempt has changed.
func (t *Task) seal() {
	for _, q := range &t.queues {
		if q != nil {
			q.Seal()
		}
	}
}

// guard runs do, and returns its panic as an error.
func (t *Task) guard(do Handler) (err error) {
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		err = t.Effects.Failure()
		if err == nil {
			err = panics.Fault(t.lane.set.config.Log, t.Record.Position, cause)
		}
	}()
	return do(t)
}

// maxOrderingKey leaves a queue's row keys well within the table's headroom.
const maxOrderingKey = 16 << 10

// looseKey stands in for the key of a record that has no usable one. No row has it.
const looseKey = formats.RuntimePrefix + "loose"

func (t *Task) setKey(key []byte) {
	t.key, t.scope = key, t.lane.graph.scopeOf(t.scope[:0], key)
}

// findKey sets the ordering key of an input's record.
func (t *Task) findKey() {
	if t.tryKey() != nil {
		t.lane.await(t, t.tryKey)
	}
}

// tryKey returns an error only for a [panics.Retry].
func (t *Task) tryKey() (retry error) {
	defer func() {
		cause := recover()
		if r, ok := cause.(panics.Retry); ok {
			retry = r.Err
		} else if cause != nil {
			t.source.keyErr = fmt.Errorf("OrderBy panicked: %v", cause)
		}
		if t.source.keyErr != nil || retry != nil {
			t.setKey(append(t.key[:0], looseKey...))
		}
	}()
	t.setKey(t.lane.graph.Inputs[t.source.input].orderingKey(t.key[:0], &t.Record))
	if len(t.key) > maxOrderingKey || reservedKey(t.key) && !t.isRepair() {
		t.source.keyErr = fmt.Errorf("an ordering key must have at most %d bytes, and not start with %q", maxOrderingKey, formats.RuntimePrefix)
	}
	return nil
}

func reservedKey(key []byte) bool { return bytes.HasPrefix(key, []byte(formats.RuntimePrefix)) }

func (t *Task) isRepair() bool { return t.source.input == t.lane.graph.repairs() }

func (t *Task) stateless() bool { return t.attempt.input != nil && t.attempt.input.Stateless }
