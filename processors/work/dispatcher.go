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

// dispatcher decides how many jobs to acquire, and which to start.
//
// Each job that it holds is ready, running or waiting. A suspect runs with nothing beside it, and nothing starts
// while a job that is running out of deliveries is being saved, since any job might end the process.
//
// A dispatcher that is full of failed jobs acquires only probes: new jobs, which show whether the failed ones are bad or
// the destination is. While the destination rejects every job, the dispatcher also makes only one call at a time.
type dispatcher struct {
	limits sink.Limits
	// startSlot calls each batch that a new slot gets, and [dispatcher.end] after it.
	startSlot func(*slot)
	// wake says that there is room.
	wake func()

	mu sync.Mutex
	// again is the ready jobs that have failed under their present lock.
	ready, again, suspects []*job
	slots, idle            []*slot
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
func (d *dispatcher) change(edit func()) {
	d.mu.Lock()
	edit()
	for !d.closed && d.saving == 0 && !d.isolating && d.calls < d.limits.Workers && d.probes.mayCall(d.calls) {
		batch := d.next()
		if batch == nil {
			break
		}
		d.calls++
		d.probes.called()
		s := d.freeSlot()
		s.retrying = d.retried
		s.batches <- batch
	}
	hasRoom := d.room(sourceSide) > 0 || d.room(repairSide) > 0
	d.mu.Unlock()
	if hasRoom {
		d.wake()
	}
}

func (d *dispatcher) freeSlot() (s *slot) {
	if last := len(d.idle) - 1; last >= 0 {
		s, d.idle = d.idle[last], d.idle[:last]
		return s
	}
	s = &slot{batches: make(chan []*job, 1)}
	d.slots = append(d.slots, s)
	go d.startSlot(s)
	return s
}

func (d *dispatcher) allSlots() []*slot {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.slots
}

func (d *dispatcher) next() (batch []*job) {
	if len(d.suspects) > 0 {
		if d.calls+d.fetching == 0 {
			batch, d.suspects, d.isolating, d.retried = d.suspects[:1:1], d.suspects[1:], true, false
		}
		return batch
	}
	// The two queues take turns, except that an untried job tells more about a destination that seems to be down.
	if len(d.again) > 0 && (len(d.ready) == 0 || !d.retried && !d.probes.paused) {
		batch, d.retried = []*job{d.again[0]}, true
		d.again[0], d.again, d.retrying = nil, d.again[1:], d.retrying+1
		return batch
	}
	d.retried = false
	n, most := min(len(d.ready), 1), d.limits.Batch
	if d.probes.paused {
		most = 1
	}
	// A job that has failed runs alone, so that its next failure is known to be its own.
	for n > 0 && n < min(len(d.ready), most) && d.ready[0].Attempts == 0 && d.ready[n].Attempts == 0 {
		n++
	}
	batch = append(batch, d.ready[:n]...)
	clear(d.ready[:n])
	d.ready = d.ready[n:]
	return batch
}

// failed is the jobs that are held after a failure.
func (d *dispatcher) failed() int { return d.waiting + len(d.again) + d.retrying }

func (d *dispatcher) full() bool { return d.failed() >= d.limits.Workers*d.limits.Batch+spareWaiting }

func (d *dispatcher) holdsFailed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.failed() > 0
}

func (d *dispatcher) room(from side) int {
	capacity := d.limits.Workers * d.limits.Batch
	if d.closed || d.saving > 0 || d.isolating || len(d.suspects) > 0 {
		return 0
	}
	extra := 0
	if d.pace > 0 && d.bytes < maxAheadBytes {
		extra = int(min(int64(capacity)*int64(ahead)/int64(d.pace), maxAhead))
	}
	untried := d.active - len(d.again) - d.retrying
	if d.probes.paused {
		// One job of each side may wait for its turn.
		capacity, extra = len(d.probes.credit), 0
	}
	if d.full() {
		return max(min(capacity+extra-untried, d.probes.credit[from]), 0)
	} else if d.probes.paused {
		return max(capacity-untried, 0)
	}
	if room := capacity + extra - d.active; room > extra/2 {
		return room
	}
	return 0
}

func (d *dispatcher) reserve(from side) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	room := d.room(from)
	if room > 0 {
		d.active, d.fetching = d.active+room, d.fetching+1
	}
	return room
}

// add queues jobs in place of a reservation. It reports false, and queues none, once the dispatcher is closed.
func (d *dispatcher) add(jobs []*job, reserved int) (open bool) {
	d.change(func() {
		d.active -= reserved
		open = !d.closed
		if !open {
			return
		}
		for _, j := range jobs {
			d.active, d.bytes = d.active+1, d.bytes+len(j.Value)
			switch {
			case j.Suspect:
				d.suspects = append(d.suspects, j)
			case j.tries > 0:
				d.again = append(d.again, j)
			default:
				d.ready = append(d.ready, j)
			}
		}
	})
	return open
}

// end frees a call's worker. took is zero unless the call succeeded.
func (d *dispatcher) end(s *slot, batch []*job, took time.Duration) {
	d.change(func() {
		if s.retrying {
			d.retrying--
		}
		if d.closed {
			close(s.batches)
		} else {
			d.idle = append(d.idle, s)
		}
		d.calls, d.active, d.isolating = d.calls-1, d.active-len(batch), false
		for _, j := range batch {
			d.bytes -= len(j.Value)
		}
		if took > 0 && d.pace == 0 {
			d.pace = took
		} else if took > 0 {
			d.pace += (took - d.pace) / 16
		}
	})
}

// close stops all starts, and returns the jobs that have not started.
func (d *dispatcher) close() (unstarted []*job) {
	d.change(func() {
		d.closed, unstarted = true, slices.Concat(d.suspects, d.ready, d.again)
		for _, s := range d.idle {
			close(s.batches)
		}
		d.ready, d.again, d.suspects, d.idle, d.active = nil, nil, nil, nil, d.active-len(unstarted)
	})
	return unstarted
}

func (d *dispatcher) empty() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.calls+d.waiting+d.saving+d.fetching == 0
}
