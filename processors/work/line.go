package work

import (
	"slices"
	"sync"
	"time"

	"github.com/orderly/orderly/processors/sink"
)

const (
	// ahead is how much work waits for a free worker, to cover a fetch's round trip.
	ahead = 50 * time.Millisecond
	// maxAhead is half of a partition's default locks.
	maxAhead      = 1000
	maxAheadBytes = 64 << 20
	// spareWaiting jobs beyond the workers' may be in backoff before only probes are fetched.
	spareWaiting = 16
)

// line decides how many jobs to acquire, and which to start.
//
// Each job that it holds is ready, running or waiting. A suspect runs with nothing beside it, and nothing starts
// while a job that is running out of deliveries is being saved, since any job might end the process.
//
// A line that is full of failed jobs acquires only probes: new jobs, which show whether the failed ones are bad or
// the destination is. While the destination rejects every job, the line also makes only one call at a time.
type line struct {
	limits sink.Limits
	// hire calls each batch that a new hand gets, and [line.end] after it.
	hire func(*hand)
	// wake says that there is room.
	wake func()

	mu sync.Mutex
	// again is the ready jobs that have failed under their present lock.
	ready, again, suspects []*job
	hands, idle            []*hand
	// calls is the running batches. active is the ready and running jobs, and the room reserved for more.
	calls, active, waiting, saving, bytes int
	isolating, closed                     bool
	// fetching is the fetches under way. Each can spend a delivery, so a stop and a suspect wait for them.
	fetching int
	// pace is a moving average of a successful call's time.
	pace time.Duration

	// retrying is the running jobs that came from again, and retried says whether the last batch did.
	retrying int
	retried  bool
	probes   probes
}

// change runs edit under the lock, and then starts what can start.
func (l *line) change(edit func()) {
	l.mu.Lock()
	edit()
	for !l.closed && l.saving == 0 && !l.isolating && l.calls < l.limits.Workers && l.probes.mayCall(l.calls) {
		batch := l.next()
		if batch == nil {
			break
		}
		l.calls++
		l.probes.called()
		h := l.freeHand()
		h.retrying = l.retried
		h.batches <- batch
	}
	roomy := l.room(sourceSide) > 0 || l.room(repairSide) > 0
	l.mu.Unlock()
	if roomy {
		l.wake()
	}
}

func (l *line) freeHand() (h *hand) {
	if last := len(l.idle) - 1; last >= 0 {
		h, l.idle = l.idle[last], l.idle[:last]
		return h
	}
	h = &hand{batches: make(chan []*job, 1)}
	l.hands = append(l.hands, h)
	go l.hire(h)
	return h
}

func (l *line) hired() []*hand {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hands
}

func (l *line) next() (batch []*job) {
	if len(l.suspects) > 0 {
		if l.calls+l.fetching == 0 {
			batch, l.suspects, l.isolating, l.retried = l.suspects[:1:1], l.suspects[1:], true, false
		}
		return batch
	}
	// The two queues take turns, except that an untried job tells more about a destination that seems to be down.
	if len(l.again) > 0 && (len(l.ready) == 0 || !l.retried && !l.probes.paused) {
		batch, l.retried = []*job{l.again[0]}, true
		l.again[0], l.again, l.retrying = nil, l.again[1:], l.retrying+1
		return batch
	}
	l.retried = false
	n, most := min(len(l.ready), 1), l.limits.Batch
	if l.probes.paused {
		most = 1
	}
	// A job that has failed runs alone, so that its next failure is known to be its own.
	for n > 0 && n < min(len(l.ready), most) && l.ready[0].Attempts == 0 && l.ready[n].Attempts == 0 {
		n++
	}
	batch = append(batch, l.ready[:n]...)
	clear(l.ready[:n])
	l.ready = l.ready[n:]
	return batch
}

// failed is the jobs that are held after a failure.
func (l *line) failed() int { return l.waiting + len(l.again) + l.retrying }

func (l *line) full() bool { return l.failed() >= l.limits.Workers*l.limits.Batch+spareWaiting }

func (l *line) holdsFailed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failed() > 0
}

func (l *line) room(from side) int {
	slots := l.limits.Workers * l.limits.Batch
	if l.closed || l.saving > 0 || l.isolating || len(l.suspects) > 0 {
		return 0
	}
	extra := 0
	if l.pace > 0 && l.bytes < maxAheadBytes {
		extra = int(min(int64(slots)*int64(ahead)/int64(l.pace), maxAhead))
	}
	untried := l.active - len(l.again) - l.retrying
	if l.probes.paused {
		// One job of each side may wait for its turn.
		slots, extra = len(l.probes.credit), 0
	}
	if l.full() {
		return max(min(slots+extra-untried, l.probes.credit[from]), 0)
	} else if l.probes.paused {
		return max(slots-untried, 0)
	}
	if room := slots + extra - l.active; room > extra/2 {
		return room
	}
	return 0
}

func (l *line) reserve(from side) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	room := l.room(from)
	if room > 0 {
		l.active, l.fetching = l.active+room, l.fetching+1
	}
	return room
}

// add queues jobs in place of a reservation. It reports false, and queues none, once the line is closed.
func (l *line) add(jobs []*job, reserved int) (open bool) {
	l.change(func() {
		l.active -= reserved
		open = !l.closed
		if !open {
			return
		}
		for _, j := range jobs {
			l.active, l.bytes = l.active+1, l.bytes+len(j.Value)
			switch {
			case j.Suspect:
				l.suspects = append(l.suspects, j)
			case j.tries > 0:
				l.again = append(l.again, j)
			default:
				l.ready = append(l.ready, j)
			}
		}
	})
	return open
}

// end frees a call's worker. took is zero unless the call succeeded.
func (l *line) end(h *hand, batch []*job, took time.Duration) {
	l.change(func() {
		if h.retrying {
			l.retrying--
		}
		if l.closed {
			close(h.batches)
		} else {
			l.idle = append(l.idle, h)
		}
		l.calls, l.active, l.isolating = l.calls-1, l.active-len(batch), false
		for _, j := range batch {
			l.bytes -= len(j.Value)
		}
		if took > 0 && l.pace == 0 {
			l.pace = took
		} else if took > 0 {
			l.pace += (took - l.pace) / 16
		}
	})
}

// close stops all starts, and returns the jobs that have not started.
func (l *line) close() (unstarted []*job) {
	l.change(func() {
		l.closed, unstarted = true, slices.Concat(l.suspects, l.ready, l.again)
		for _, h := range l.idle {
			close(h.batches)
		}
		l.ready, l.again, l.suspects, l.idle, l.active = nil, nil, nil, nil, l.active-len(unstarted)
	})
	return unstarted
}

func (l *line) empty() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls+l.waiting+l.saving+l.fetching == 0
}
