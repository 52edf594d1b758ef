package lane

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/outage"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/scheduler"
)

// work is a worker's goroutine. It ends when the pool has nothing for it.
func (s *Set) work(pool *scheduler.Pool[*Task]) {
	b := batch{set: s, pool: pool}
	for job := pool.Next(true); job != nil; job = pool.Next(false) {
		if t := job.Task; s.config.Graph.Deliver == nil {
			t.lane.taken()
			t.lane.run(t)
		} else {
			b.run(t)
		}
		s.rest()
	}
}

// rest slows a worker down while everything fails, so that a destination that is down is not hammered.
// The window fills meanwhile, and fetching pauses.
func (s *Set) rest() {
	const checkEvery = 100 * time.Millisecond
	for left := s.health.Rest(); left > 0 && s.health.Failing(); left -= checkEvery {
		if err := s.sleep(min(left, checkEvery)); err != nil {
			return
		}
	}
}

func (s *Set) sleep(d time.Duration) error { return s.config.Env.Sleep(s.config.Shutdown.Admitting, d) }

// run makes one attempt at a task of a graph that has no Deliver.
func (l *Lane) run(t *Task) {
	// Reading the clock for every record would cost more than a fast handler does. The sample is only reported,
	// so it need not come from the Env.
	const sampled = 64
	now := l.set.config.Env.Now
	weight, began := time.Duration(1), time.Time{}
	if t.slot.Admitted() {
		began = now()
	} else if rand.N(sampled) == 0 {
		weight, began = sampled, now()
	}
	err := t.start()
	if !began.IsZero() {
		l.set.usage.Sample(t.scope, weight*now().Sub(began), l.set.health.Workers)
	}
	if t.attempt.deferral != nil {
		t.attempt.deferral.report(t, err)
	} else {
		l.conclude(t, err)
	}
}

// batchBytes bounds what one Deliver gets, apart from a single large record.
const batchBytes = 4 << 20

// batch is the tasks that share one call of Deliver. It takes a key's waiting tasks together, so that a busy
// key does not cost a round trip per record.
type batch struct {
	set  *Set
	pool *scheduler.Pool[*Task]

	tasks        []*Task
	records      []formats.Record
	limit, bytes int
}

func (b *batch) run(first *Task) {
	s := b.set
	b.fill(first)
	var err error
	if len(b.records) > 0 {
		err = b.deliver()
	}
	switch {
	case err == nil:
		for _, t := range b.tasks {
			t.endTrace(nil)
			t.lane.finish(t)
		}
	case len(b.tasks) == 1 || fault.IsFatal(err):
		b.tasks[0].lane.conclude(b.tasks[0], err)
	default:
		b.split(err)
	}
	clear(b.tasks)
	clear(b.records)
	if err != nil && s.health.Paused() != nil {
		_ = s.sleep(outage.ProbeEvery) // a stop only ends the rest early
	}
}

func (b *batch) fill(first *Task) {
	b.tasks, b.records, b.limit, b.bytes = b.tasks[:0], b.records[:0], b.pool.Batch, 0
	if b.set.health.Paused() != nil {
		b.limit = 1
	}
	b.addKey(first)
	for !b.full() {
		job := b.pool.More(len(b.tasks))
		if job == nil {
			return
		}
		b.addKey(job.Task)
	}
}

func (b *batch) full() bool { return len(b.tasks) >= b.limit || b.bytes >= batchBytes }

// addKey runs the handler of a task, and then those of the tasks behind it with the same key.
func (b *batch) addKey(t *Task) {
	l := t.lane
	err := t.start()
	if err != nil || len(t.Effects.Deliveries) == 0 {
		t.attempt.handled = false // only a delivery shows that the destination works
		l.conclude(t, err)
		return
	}
	next := b.add(t, false)
	for next != nil && !b.full() && next.job.Fits(len(b.tasks)) {
		allowed := b.pool.MayStart(&l.runnable, &next.job)
		if !allowed {
			return
		}
		next.Effects.Earlier = &t.Effects
		err := next.start()
		if err != nil || len(next.Effects.Deliveries) == 0 {
			next.endTrace(err)
			next.undo() // it runs again when those before it have finished
			next.Effects.Earlier = nil
			return
		}
		t, next = next, b.add(next, true)
	}
}

// add takes in a task whose handler has succeeded, and returns the next task of its key, or nil.
func (b *batch) add(t *Task, behindAnother bool) *Task {
	t.seal()
	b.tasks, b.records = append(b.tasks, t), append(b.records, t.Effects.Deliveries...)
	b.limit = min(b.limit, cmp.Or(t.job.BatchLimit, b.limit))
	for i := range t.Effects.Deliveries {
		b.bytes += len(t.Effects.Deliveries[i].Value)
	}
	t.lane.mu.Lock()
	defer t.lane.mu.Unlock()
	t.progress.batched = behindAnother
	follower, _ := t.slot.Follower()
	return follower
}

// deliver makes the call. The rejection of a single task comes back with its verdict.
func (b *batch) deliver() error {
	s, first := b.set, b.tasks[0]
	ctx := s.config.Shutdown.Handlers
	if len(b.tasks) == 1 {
		ctx = first.Context()
	}
	began := s.config.Env.Now()
	attempt := s.rejections.Begin(began)
	err := first.guard(func(*Task) error { return s.config.Graph.Deliver(ctx, b.records) })
	ended := s.config.Env.Now()
	s.config.Counters.Delivered(ended.Sub(began))
	s.usage.Spend(b.tasks[rand.N(len(b.tasks))].scope, ended.Sub(began)) // on average, each gets its share
	switch {
	case err == nil:
		s.health.Succeeded(&b.tasks[len(b.tasks)-1].job.Retry)
		s.startRetrials(s.rejections.Accepted(b.scopes, attempt, ended))
	case len(b.tasks) == 1 && fault.IsRejected(err) && first.source.kind != retrialTask:
		return s.rejections.Judge(string(first.scope), first.attempt.replayed, attempt, err, ended)
	}
	return err
}

func (b *batch) scopes(yield func([]byte) bool) {
	for _, t := range b.tasks {
		if !yield(t.scope) {
			return
		}
	}
}

// split sends the tasks of a failed batch back, to run in batches of half the size.
func (b *batch) split(err error) {
	s := b.set
	if _, permanent := fault.Reason(err); !permanent {
		s.health.Failed()
		s.config.Counters.Add("retries")
		s.warn("a batch failed and will be tried again", b.tasks[0], err)
	}
	heads := b.tasks[:0] // the first task of each key
	for _, t := range b.tasks {
		t.endTrace(err)
		t.undo()
		t.lane.mu.Lock()
		if !t.progress.batched {
			heads = append(heads, t)
		}
		t.progress.batched, t.progress.lastErr = false, err
		t.Effects.Earlier, t.job.BatchLimit = nil, (len(b.tasks)+1)/2
		t.lane.mu.Unlock()
	}
	if stopped := s.sleep(fault.Wait(err)); stopped != nil {
		return
	}
	for _, t := range heads {
		b.pool.Add(&t.lane.runnable, &t.job, t.job.Sequence)
	}
	b.pool.Start()
}
