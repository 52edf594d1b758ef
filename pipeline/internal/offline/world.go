// Package offline runs the real lanes and committer of some stages on the caller's goroutine, with no broker and a
// clock that only the caller moves. It is the engine of pipeline.Tester.
package offline

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/internal/committer"
	"github.com/orderly/orderly/pipeline/internal/lane"
	"github.com/orderly/orderly/pipeline/internal/lifecycle"
	"github.com/orderly/orderly/pipeline/internal/stats"
)

// Stage is a session with one lane.
type Stage struct {
	Lanes    *lane.Set
	Backlog  *committer.Backlog
	Shutdown *lifecycle.Shutdown
	Counters *stats.Counters
	// Inputs is their number, and Timed is true if the graph has named timers.
	Inputs int
	Timed  bool
	// Sent gets the records of each commit, but not its rows.
	Sent func(output int, r formats.Record)

	committer *committer.Committer
}

func (s *Stage) lane() *lane.Lane { return s.Lanes.Lanes()[0] }

// World is some stages and their clock.
type World struct {
	ctx    context.Context
	stages []*Stage

	// A handler that defers its commit reaches these from a goroutine of its own.
	mu   sync.Mutex
	now  time.Time
	jobs []job
}

// job stands in for a goroutine that starts at a time.
type job struct {
	at  time.Time
	run func()
}

// NewWorld returns a world that works until ctx ends.
func NewWorld(ctx context.Context, now time.Time) *World { return &World{ctx: ctx, now: now} }

// Env returns the environment for the stages' lanes.
func (w *World) Env() lane.Env {
	return lane.Env{
		Now:       w.Now,
		Go:        func(run func()) { w.after(0, run) },
		AfterFunc: w.after,
		Sleep:     func(ctx context.Context, _ time.Duration) error { return ctx.Err() }, // it only spares a destination
		Random:    func(int64) int64 { return 0 },
	}
}

// Add adds a stage, which runs after those before it.
func (w *World) Add(s Stage) {
	s.committer = committer.New(committer.Config{
		Writer: &writer{sent: s.Sent}, Flow: flow{}, Backlog: s.Backlog, Lanes: s.Lanes.Committables(),
		Inputs: make([]string, s.Inputs), Counters: s.Counters, Now: w.Now,
	})
	w.stages = append(w.stages, &s)
}

// Now returns the time.
func (w *World) Now() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.now
}

func (w *World) setNow(now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.now = now
}

func (w *World) after(delay time.Duration, run func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.jobs = append(w.jobs, job{w.now.Add(delay), run})
}

// takeJob returns the oldest job that is due, or nil, and how many others there are.
func (w *World) takeJob() (run func(), left int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.IndexFunc(w.jobs, func(j job) bool { return !j.at.After(w.now) }); i >= 0 {
		run = w.jobs[i].run
		w.jobs = slices.Delete(w.jobs, i, i+1)
	}
	return run, len(w.jobs)
}

// Settle runs all that can run while the clock stands. It returns the error that has stopped a stage, if one has.
func (w *World) Settle() error {
	for w.ctx.Err() == nil {
		run, waiting := w.takeJob()
		if run != nil {
			run()
			continue
		}
		busy, unfinished := false, false
		for _, s := range w.stages {
			unfinished = unfinished || s.lane().Status().InFlight > 0
			worked, err := s.step()
			if err != nil {
				return err
			}
			busy = busy || worked
		}
		switch {
		case busy:
		case unfinished && waiting == 0:
			time.Sleep(time.Millisecond) // only a handler's own goroutine can end its DeferCommit
		default:
			return nil
		}
	}
	return context.Cause(w.ctx)
}

func (s *Stage) step() (worked bool, err error) {
	admitted := s.lane().Admit()
	_, needed := s.lane().Waiting()
	if needed {
		err = s.committer.Commit()
	}
	if s.Shutdown.Admitting.Err() != nil {
		return false, s.Shutdown.Cause()
	}
	return admitted || needed, err
}

// MoveTo sets the clock. On its way forward it stops at each time at which something is due.
func (w *World) MoveTo(end time.Time) error {
	for {
		now := time.UnixMilli(max(w.nextDue(), w.Now().UnixMilli()))
		arrived := !now.Before(end)
		if arrived {
			now = end
		}
		w.setNow(now)
		if err := w.Settle(); err != nil {
			return err
		}
		for _, s := range w.stages {
			for _, fired := range []*lane.Horizon{&lane.NoHorizon, nil} { // timers first, since they may add to windows
				s.Lanes.SetTime(lane.Time{Complete: now.UnixMilli(), Asked: math.MaxInt64, Fired: fired})
				if err := w.Settle(); err != nil {
					return err
				}
			}
		}
		if arrived {
			return nil
		}
		if w.nextDue() <= now.UnixMilli() {
			w.setNow(now.Add(time.Millisecond)) // what is due waits for a retry, or for a gate
		}
	}
}

// nextDue returns the time of the next job or timer in Unix milliseconds, rounded up.
func (w *World) nextDue() int64 {
	next := int64(1 << 53)
	for _, s := range w.stages {
		if at, ok := s.lane().NextTimer(); ok {
			next = min(next, at.UnixMilli())
		}
		if s.Timed {
			next = min(next, s.lane().NextDue())
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, j := range w.jobs {
		next = min(next, j.at.Add(time.Millisecond-1).UnixMilli())
	}
	return next
}
