package work

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/orderly/orderly/internal/wait"
)

const (
	handTick = 50 * time.Millisecond
	// Each collection scans every hand's stack. Ballast, which is never touched, keeps that from happening
	// every few jobs per hand when the heap is small.
	handBallast, maxBallast = 48 << 10, 96 << 20
)

// hand is a goroutine that makes calls. It is kept between them, and one loop watches all hands, because a new
// stack, a timer and a child context together cost more than the rest of a short job.
type hand struct {
	batches chan []*job
	// retrying is true if its batch is a job that has failed under its present lock. The line's mutex guards it.
	retrying bool

	mu sync.Mutex
	// first is nil between calls.
	first            *job
	since, cancelled time.Time
	cancel           context.CancelCauseFunc
}

func (h *hand) begin(first *job, cancel context.CancelCauseFunc) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.first, h.since, h.cancelled, h.cancel = first, time.Now(), time.Time{}, cancel
}

func (h *hand) end() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.first, h.cancel = nil, nil
}

func (w *Worker) serve(h *hand) {
	values := context.WithoutCancel(w.handlers)
	for batch := range h.batches {
		w.line.end(h, batch, w.call(values, h, batch))
	}
}

// watchHands cancels the calls that take too long, and all of them once a stop has run out of patience.
// It is also the line's clock.
func (w *Worker) watchHands(ctx context.Context) {
	for wait.Sleep(ctx, handTick) == nil {
		now, stopped := time.Now(), context.Cause(w.handlers)
		w.line.tick(now, w.health.down())
		for _, h := range w.line.hired() {
			h.mu.Lock()
			switch {
			case h.first == nil:
			case stopped != nil:
				h.cancel(stopped)
			case now.Sub(h.since) > w.MaxJobTime:
				h.cancel(ErrTooLong)
				if h.cancelled.IsZero() {
					h.cancelled = now
				} else if now.Sub(h.cancelled) > w.DrainTimeout {
					// A goroutine cannot be killed. Stopping makes its job a suspect, like one that crashes.
					w.fail(fmt.Errorf("the handler of %v ignores its cancellation after --max-job-time", h.first.Position))
				}
			}
			h.mu.Unlock()
		}
	}
}
