package pipeline

import (
	"container/heap"
	"container/list"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/orderly/orderly/internal/wait"
)

// pool runs turns whose keys are free. It serves its lanes in rotation, so that one backlog starves no other
// partition, and each lane's oldest turn first, so that the watermark moves.
type pool struct {
	session *session
	limit   int

	mu      sync.Mutex
	lanes   list.List // those with runnable turns
	queued  int
	workers int
	// looking counts the workers that have started and not taken a turn yet.
	looking int
}

type queued struct {
	turn     *Context
	priority int64
}

type runQueue []queued

func (q runQueue) Len() int           { return len(q) }
func (q runQueue) Less(i, j int) bool { return q[i].priority < q[j].priority }
func (q runQueue) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }

// Push and Pop carry no value, which would be boxed. The caller appends before, and reads before.
func (*runQueue) Push(any) {}

func (q *runQueue) Pop() any {
	(*q)[len(*q)-1] = queued{}
	*q = (*q)[:len(*q)-1]
	return nil
}

// add makes a turn runnable. Starting workers apart from it lets them find whole batches.
func (p *pool) add(c *Context, priority int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := c.lane
	if len(l.runnable) == 0 {
		p.lanes.PushBack(l)
	}
	l.runnable = append(l.runnable, queued{c, l.rank(c, priority)})
	heap.Push(&l.runnable, nil)
	p.queued++
}

// rank returns a turn's place among the runnable ones. While all fails, an untried turn is the likeliest to show
// that the sink is not to blame.
func (l *lane) rank(c *Context, priority int64) int64 {
	paused := l.rejections.isPaused()
	switch {
	case !paused && l.streak() < patience:
		return priority
	case c.retries || c.attempts > 0:
		return priority + math.MaxInt64/2
	case paused:
		// Good records may be anywhere among a run of bad ones.
		return rand.Int64N(math.MaxInt32)
	}
	return -priority
}

// reorder ranks a lane's runnable turns anew, when delivery pauses or resumes.
func (p *pool) reorder(l *lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, q := range l.runnable {
		l.runnable[i].priority = l.rank(q.turn, q.turn.sequence)
	}
	heap.Init(&l.runnable)
}

// allowed returns how many workers may run.
func (p *pool) allowed() int {
	if p.session.rejections.isPaused() {
		return 1
	}
	return p.limit
}

func (p *pool) push(c *Context, priority int64) {
	p.add(c, priority)
	p.start()
}

// start adds workers for the runnable turns.
func (p *pool) start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.session
	for p.workers < p.allowed() && p.looking*max(s.main.Batch, 1) < p.queued && s.starting.Err() == nil {
		p.workers++
		p.looking++
		s.running.Go(p.work)
	}
}

// take returns the next turn, if it may join a batch that has size already.
func (p *pool) take(size int) *Context {
	next := p.lanes.Front()
	if next == nil {
		return nil
	}
	l := next.Value.(*lane)
	c := l.runnable[0].turn
	for tried := 1; !l.mayStart(c); tried++ {
		if tried == p.lanes.Len() {
			return nil
		}
		p.lanes.MoveToBack(next)
		next = p.lanes.Front()
		l = next.Value.(*lane)
		c = l.runnable[0].turn
	}
	if c.batchLimit > 0 && c.batchLimit <= size {
		return nil
	}
	heap.Pop(&l.runnable)
	if p.queued--; len(l.runnable) == 0 {
		p.lanes.Remove(next)
	} else {
		p.lanes.MoveToBack(next)
	}
	return c
}

// mayStart lets a stopping lane run only the turns before the furthest that has started. Those that finished
// beyond the watermark would otherwise reach a sink again.
func (l *lane) mayStart(c *Context) bool {
	if l.admitting.Err() != nil {
		return l.starting.Err() == nil && c.sequence <= l.furthest.Load()
	}
	raise(&l.furthest, c.sequence)
	return true
}

func (p *pool) work() {
	var b batch
	for first := true; ; first = false {
		p.mu.Lock()
		if first {
			p.looking--
		}
		var c *Context
		if p.workers <= p.allowed() {
			c = p.take(0)
		}
		if c == nil {
			p.workers--
			p.mu.Unlock()
			return
		}
		p.mu.Unlock()
		if p.session.main.Deliver == nil {
			c.lane.run(c)
		} else {
			b.run(p, c)
		}
		p.pace()
	}
}

// patience is the streak from which the sink is taken to be down.
const patience = 4

// streak returns the failures per worker since the last success.
func (s *session) streak() int { return int(s.failures.Load()) / s.concurrency }

// pace slows a worker down while everything fails, so that a sink that is down is not hammered.
// The window fills meanwhile, and fetching pauses.
func (p *pool) pace() {
	s := p.session
	const longest = time.Second
	streak := s.streak()
	if streak < patience {
		return
	}
	until := time.Now().Add(min(backoff(streak-patience, nil), longest))
	for s.failures.Load() > 0 && time.Now().Before(until) {
		if wait.Sleep(s.admitting, min(time.Until(until), 100*time.Millisecond)) != nil {
			return
		}
	}
}
