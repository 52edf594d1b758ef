package simulation

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// world is one run: a clock, coroutines, Kafka, and the instances of one stage.
type world struct {
	settings settings
	random   *rand.Rand
	now      time.Time

	threads []*thread
	current *thread
	ready   []*thread // reused by step
	// ordered makes step take the oldest thread that can run, and not a random one.
	ordered bool
	// atPoint is called when an instance reaches a named point, and returns what must be true for it to go on.
	atPoint func(p *process, point string) (proceed func() bool)

	kafka    *cluster
	workload *workload
	// shop, if set, is the stage's graph in place of the workload's. inputs are the topics that it reads.
	shop      *shop
	inputs    []string
	instances []*instance

	// log, if set, gets the events. seen counts them by format, to show what the seeds cover.
	log  func(line string)
	seen map[string]int
	// violation is the first broken promise.
	violation error
}

// settings are what a run does not change.
type settings struct {
	partitions, workers int
	// batch is that of Deliver. With zero, the graph has none.
	batch int
	// gate is the time between the records that a gate lets in. With zero, the graph has none.
	gate time.Duration
	// window is in records, and allowance in bytes.
	window, allowance int64
}

func newWorld(seed uint64) *world {
	return &world{random: rand.New(rand.NewPCG(seed, 0)), now: epoch, inputs: inputTopics, seen: map[string]int{}}
}

func (w *world) setUp(s settings) {
	w.settings = s
	w.kafka, w.workload = newCluster(w), newWorkload(w)
}

func (w *world) event(format string, args ...any) {
	w.seen[format]++
	if w.log != nil {
		w.log(fmt.Sprintf(format, args...))
	}
}

func (w *world) violate(format string, args ...any) {
	if w.violation == nil {
		w.violation = fmt.Errorf(format, args...)
	}
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

// thread stands in for a goroutine.
type thread struct {
	process *process // nil for Kafka's own
	resume  func() (struct{}, bool)
	yield   func(struct{}) bool
	// It can run when until is true, or at deadline. Either may be unset.
	until    func() bool
	deadline time.Time
}

func always() bool { return true }

func (w *world) spawn(p *process, run func()) *thread {
	t := &thread{process: p, until: always}
	t.resume, _ = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if cause := recover(); cause != nil {
				w.violate("panic: %v\n%s", cause, debug.Stack())
			}
		}()
		t.yield = yield
		run()
	})
	w.threads = append(w.threads, t)
	return t
}

// await lets other threads run, and returns when until is true or at the deadline. In a process that has been
// killed it returns at once, so that its threads unwind.
func (w *world) await(until func() bool, deadline time.Time) {
	t := w.current
	if t.process != nil && t.process.dead {
		return
	}
	t.until, t.deadline = until, deadline
	t.yield(struct{}{})
}

func (w *world) awaitTrue(until func() bool) { w.await(until, time.Time{}) }

// point lets other threads run. A script can hold the thread here, and a seed can aim a fault at it.
func (w *world) point(name string) { w.awaitTrue(w.atPoint(w.current.process, name)) }

func (t *thread) frozen() bool { return t.process != nil && t.process.frozen }

// step runs one thread until it next waits, and reports whether any could run.
func (w *world) step() bool {
	w.ready = w.ready[:0]
	for _, t := range w.threads {
		if !t.frozen() && (t.until != nil && t.until() || !t.deadline.IsZero() && !t.deadline.After(w.now)) {
			w.ready = append(w.ready, t)
		}
	}
	switch {
	case len(w.ready) == 0 || w.violation != nil:
		return false
	case w.ordered:
		w.switchTo(w.ready[0])
	default:
		w.switchTo(w.ready[w.random.IntN(len(w.ready))])
	}
	return true
}

func (w *world) switchTo(t *thread) {
	w.current = t
	if _, alive := t.resume(); !alive {
		w.threads = slices.DeleteFunc(w.threads, func(other *thread) bool { return other == t })
	}
}

// nextDeadline returns when the next thread wakes by itself.
func (w *world) nextDeadline() (next time.Time, ok bool) {
	for _, t := range w.threads {
		if !t.frozen() && !t.deadline.IsZero() && (!ok || t.deadline.Before(next)) {
			next, ok = t.deadline, true
		}
	}
	return next, ok
}

// runFor runs threads and moves the clock, until the time has passed and nothing more can run.
func (w *world) runFor(d time.Duration) {
	const maxSteps = 10_000
	end := w.now.Add(d)
	for range maxSteps {
		if w.step() {
			continue
		}
		next, ok := w.nextDeadline()
		if !ok || next.After(end) || w.violation != nil {
			w.now = end
			return
		}
		w.now = next
	}
	w.violate("liveness: still busy after %d steps", maxSteps)
}

// after runs an action of Kafka's own at a later time.
func (w *world) after(d time.Duration, action func()) {
	t := w.spawn(nil, action)
	t.until, t.deadline = nil, w.now.Add(d)
}

// unwind runs the threads of a killed process to their ends.
func (w *world) unwind(p *process) {
	for w.violation == nil { // after a panic, a lock may still be held
		i := slices.IndexFunc(w.threads, func(t *thread) bool { return t.process == p })
		if i < 0 {
			return
		}
		w.switchTo(w.threads[i])
	}
}

// close ends all threads.
func (w *world) close() {
	w.log = nil
	for _, in := range w.instances {
		in.kill()
	}
	for len(w.threads) > 0 && w.violation == nil {
		w.switchTo(w.threads[0]) // only Kafka's are left, and those never wait
	}
}
