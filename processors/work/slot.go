package work

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/orderly/orderly/internal/wait"
)

const (
	slotTick = 50 * time.Millisecond
	// Each collection scans every slot's stack. Ballast, which is never touched, keeps that from happening
	// every few jobs per slot when the heap is small.
	slotBallast, maxBallast = 48 << 10, 96 << 20
)

// slot is a goroutine that makes calls. It is kept between them, and one loop watches all slots, because a new
// stack, a timer and a child context together cost more than the rest of a short job.
type slot struct {
	batches chan []*job
	// retrying is true if its batch is a job that has failed under its present lock. The dispatcher's mutex guards it.
	retrying bool

	mu sync.Mutex
	// first is nil between calls.
	first            *job
	since, cancelled time.Time
	cancel           context.CancelCauseFunc
	// overdue is true once the call has passed --sink-timeout.
	overdue bool
}

func (s *slot) begin(first *job, cancel context.CancelCauseFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.first, s.since, s.cancelled, s.cancel, s.overdue = first, time.Now(), time.Time{}, cancel, false
}

func (s *slot) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.first, s.cancel = nil, nil
}

func (w *Worker) serve(s *slot) {
	values := context.WithoutCancel(w.handlers)
	for batch := range s.batches {
		w.dispatcher.end(s, batch, w.call(values, s, batch))
	}
}

// watchSlots cancels the calls that take too long, and all of them once a stop has waited for --drain-timeout.
// It is also the dispatcher's clock.
func (w *Worker) watchSlots(ctx context.Context) {
	for wait.Sleep(ctx, slotTick) == nil {
		now, stopped := time.Now(), context.Cause(w.handlers)
		w.dispatcher.tick(now, w.health.down())
		if due := w.health.dueRetrials(now); len(due) > 0 {
			w.dispatcher.add(due, 0)
		}
		for _, s := range w.dispatcher.allSlots() {
			s.mu.Lock()
			switch {
			case s.first == nil:
			case stopped != nil:
				s.cancel(stopped)
			case now.Sub(s.since) > w.MaxJobTime:
				s.cancel(ErrTooLong)
				if s.cancelled.IsZero() {
					s.cancelled = now
				} else if now.Sub(s.cancelled) > w.DrainTimeout {
					// A goroutine cannot be killed. Stopping makes its job a suspect, like one that crashes.
					w.fail(fmt.Errorf("the handler of %v ignores its cancellation after --max-job-time", s.first.Position))
				}
			case w.Sink.URL != "" && !s.overdue && now.Sub(s.since) > w.Sink.Limit():
				s.overdue = true
				w.warn("a call has passed --sink-timeout: it is a long job, or its connection has gone silent",
					"record", s.first.Position, "max-job-time", w.MaxJobTime)
			}
			s.mu.Unlock()
		}
	}
}
