// Package scheduler decides which task runs next, when a durable queue is due, and what follows a failure.
//
// It does no I/O, starts no goroutine and reads no clock: the time is a parameter, and callers act on its answers.
package scheduler

import (
	"container/heap"
	"container/list"
	"math"
	"sync"
	"sync/atomic"

	"github.com/orderly/orderly/pipeline/internal/lifecycle"
)

// Job is what the scheduler knows of a task. The task holds it by value.
type Job[T any] struct {
	Task T
	// Sequence is the task's number among those of its lane.
	Sequence int64
	// BatchLimit, if not zero, is the largest batch that the task may join. It halves each time a batch fails.
	BatchLimit int
	Retry      Retry
}

// Fits reports whether the job may join a batch that has size jobs already.
func (j *Job[T]) Fits(size int) bool { return j.BatchLimit == 0 || j.BatchLimit > size }

// RunQueue is one lane's jobs whose keys are free.
type RunQueue[T any] struct {
	// sequence is the last number given out, and furthest the highest that a worker has taken.
	sequence, furthest atomic.Int64
	jobs               jobHeap[T] // guarded by the pool
	length             atomic.Int64
}

// Len returns how many jobs wait for a worker.
func (q *RunQueue[T]) Len() int { return int(q.length.Load()) }

// NextSequence returns a number above all earlier ones.
func (q *RunQueue[T]) NextSequence() int64 { return q.sequence.Add(1) }

// Passed reports whether a worker has taken this job or a later one.
func (q *RunQueue[T]) Passed(j *Job[T]) bool { return j.Sequence <= q.furthest.Load() }

// Pool gives jobs to workers. It serves its lanes in rotation, so that one backlog starves no other partition, and
// each lane's oldest job first, so that the watermark moves. It is safe for concurrent use.
type Pool[T any] struct {
	// Limit is the most workers, and Batch the most jobs that one takes at a time. Both are at least one.
	Limit, Batch int
	Health       *Health
	Shutdown     *lifecycle.Shutdown
	// Spawn starts a worker, which calls Next until it gets nil. The pool is locked during the call.
	Spawn func()

	mu      sync.Mutex
	queues  list.List // those that are not empty
	queued  int
	workers int
	// looking counts the workers that have started and not asked for a job yet.
	looking int
}

// Add makes a job runnable; a lower priority runs first. It starts no worker, so that a caller can add a whole
// batch before a worker looks.
func (p *Pool[T]) Add(q *RunQueue[T], j *Job[T], priority int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(q.jobs) == 0 {
		p.queues.PushBack(q)
	}
	q.jobs = append(q.jobs, ranked[T]{j, p.rank(j, priority)})
	heap.Push(&q.jobs, nil)
	q.length.Add(1)
	p.queued++
}

// rank returns a job's place among the runnable ones. While everything fails, untried jobs go first, since they are
// the likeliest to show that the destination works.
func (p *Pool[T]) rank(j *Job[T], priority int64) int64 {
	paused := p.Health.Paused() != nil
	switch {
	case !paused && !p.Health.down():
		return priority
	case j.Retry.failedBefore():
		return priority + math.MaxInt64/2
	case paused:
		// Good records may be anywhere among a run of bad ones.
		return p.Health.Random(math.MaxInt32)
	}
	return -priority
}

// Rerank orders a lane's jobs anew, after delivery has paused or resumed.
func (p *Pool[T]) Rerank(q *RunQueue[T]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, r := range q.jobs {
		q.jobs[i].rank = p.rank(r.job, r.job.Sequence)
	}
	heap.Init(&q.jobs)
}

// Start spawns as many workers as the runnable jobs need. Once Shutdown.Starting has ended it spawns none.
func (p *Pool[T]) Start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.workers < p.allowed() && p.looking*p.Batch < p.queued && p.Shutdown.Starting.Err() == nil {
		p.workers++
		p.looking++
		p.Spawn()
	}
}

func (p *Pool[T]) allowed() int {
	if p.Health.Paused() != nil {
		return 1
	}
	return p.Limit
}

// Next returns a worker's next job, or nil if the worker must end. first is true at a worker's first call.
func (p *Pool[T]) Next(first bool) *Job[T] {
	p.mu.Lock()
	defer p.mu.Unlock()
	if first {
		p.looking--
	}
	if p.workers <= p.allowed() {
		if j := p.take(0); j != nil {
			return j
		}
	}
	p.workers--
	return nil
}

// More returns another job for a batch that has size jobs, or nil.
func (p *Pool[T]) More(size int) *Job[T] {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.take(size)
}

func (p *Pool[T]) take(size int) *Job[T] {
	for range p.queues.Len() {
		front := p.queues.Front()
		q := front.Value.(*RunQueue[T])
		j := q.jobs[0].job
		if !p.MayStart(q, j) {
			p.queues.MoveToBack(front)
			continue
		}
		if !j.Fits(size) {
			return nil
		}
		heap.Pop(&q.jobs)
		q.length.Add(-1)
		p.queued--
		if len(q.jobs) == 0 {
			p.queues.Remove(front)
		} else {
			p.queues.MoveToBack(front)
		}
		return j
	}
	return nil
}

// MayStart reports whether a job may start, and notes that it does. A stopping lane runs only the jobs before the
// furthest that has started. That closes the holes in its window, so that finished jobs commit and are not repeated.
func (p *Pool[T]) MayStart(q *RunQueue[T], j *Job[T]) bool {
	if p.Shutdown.Admitting.Err() != nil {
		return p.Shutdown.Starting.Err() == nil && q.Passed(j)
	}
	raise(&q.furthest, j.Sequence)
	return true
}

func raise(n *atomic.Int64, to int64) {
	for {
		seen := n.Load()
		if seen >= to || n.CompareAndSwap(seen, to) {
			return
		}
	}
}

type ranked[T any] struct {
	job  *Job[T]
	rank int64
}

// jobHeap's Push and Pop carry no value, since boxing one would allocate. The caller appends before Push, and reads
// the first element before Pop.
type jobHeap[T any] []ranked[T]

func (h jobHeap[T]) Len() int           { return len(h) }
func (h jobHeap[T]) Less(i, j int) bool { return h[i].rank < h[j].rank }
func (h jobHeap[T]) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (*jobHeap[T]) Push(any)            {}

func (h *jobHeap[T]) Pop() any {
	last := len(*h) - 1
	(*h)[last] = ranked[T]{}
	*h = (*h)[:last]
	return nil
}
