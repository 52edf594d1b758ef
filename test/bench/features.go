package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/load"
	"github.com/orderly/orderly/internal/cli"
)

// The interfaces that a feature is timed through.
const viaBinary, viaGo, viaHTTP = "binary", "Go API", "HTTP API"

const smallEvents = 100

// features times each feature on a small input, where fixed waits show, and on a
// large one. Its workload is unlike the standard one, which the stages are tuned on.
func features(ctx context.Context, r *rig) error {
	binary, err := r.goCommand(ctx, "cmd/orderly")
	if err != nil {
		return err
	}
	w := workload{load.Spec{
		PerOrder: 3, Size: 330, Tenants: 5000, Hot: 0.2, Disorder: 0.05, Duplicates: 0.03, Live: 50_000, Seed: 77,
	}, 10, kgo.SnappyCompression(), nil}
	s := &stopwatch{binary: binary, runs: map[feature][]figures{}}
	for _, part := range []struct {
		run func(context.Context, *rig, workload) error
		// divisor shortens the large input, to keep the scenario within three minutes.
		divisor int64
	}{{s.files, 4}, {s.backlog, 1}, {s.databases, 5}, {s.repairs, 10}, {s.routing, 10}} {
		for _, w.Events = range []int64{smallEvents, r.standard(1_000_000).Events / part.divisor} {
			for range r.LongRuns {
				s.events = w.Events
				err = errors.Join(err, part.run(ctx, r, w))
			}
		}
	}
	for _, f := range s.order {
		r.report.add(f.label, f.via, s.runs[f])
	}
	return err
}

// feature is a row of the report.
type feature struct {
	label, via string
	events     int64
}

// stopwatch collects the features' times.
type stopwatch struct {
	binary string
	events int64 // of the input at hand
	order  []feature
	runs   map[feature][]figures
}

// note records a run, in a row that follows the feature's smaller input.
func (s *stopwatch) note(label, via string, took time.Duration, peakMiB float64) {
	run := figures{count: float64(s.events), p50: took.Seconds() * 1000}
	if peakMiB > 0 {
		run[peakRSS] = peakMiB
	}
	log.Printf("%s, %s: %s", label, via, run)
	f := feature{label, via, s.events}
	if s.runs[f] == nil {
		at := len(s.order)
		for i, g := range s.order {
			if g.label == label && g.via == via && g.events < f.events {
				at = i + 1
			}
		}
		s.order = slices.Insert(s.order, at, f)
	}
	s.runs[f] = append(s.runs[f], run)
}

// calls records the median time of n calls.
func (s *stopwatch) calls(label, via string, n int, call func(i int) error) error {
	times := make([]time.Duration, n)
	for i := range times {
		began := time.Now()
		if err := call(i); err != nil {
			return fmt.Errorf("%s: %w", label, err)
		}
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	s.note(label, via, times[n/2], 0)
	return nil
}

// command times `orderly` from its launch to its exit, and returns its output. Findings are no failure.
func (s *stopwatch) command(ctx context.Context, label string, args ...string) ([]byte, error) {
	var out, messages bytes.Buffer
	cmd := exec.CommandContext(ctx, s.binary, args...)
	cmd.Stdout, cmd.Stderr = &out, &messages
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan error)
	go func() { exited <- cmd.Wait() }()
	// The peak that Linux reports at the exit is at least the parent's.
	for peakMiB := 0.0; ; {
		select {
		case <-time.After(10 * time.Millisecond):
			u, _ := readUsage([]int{cmd.Process.Pid}) // it may have just ended
			peakMiB = max(peakMiB, u.peakMiB)
		case err := <-exited:
			if err != nil && cmd.ProcessState.ExitCode() != cli.Findings {
				return nil, fmt.Errorf("%s: %w\n%s", label, err, &messages)
			}
			s.note(label, viaBinary, time.Since(began), peakMiB)
			return out.Bytes(), nil
		}
	}
}

// expect is command for one whose output must have some text n times.
func (s *stopwatch) expect(ctx context.Context, label, text string, n int64, args ...string) error {
	out, err := s.command(ctx, label, args...)
	if got := int64(bytes.Count(out, []byte(text))); err == nil && got != n {
		return fmt.Errorf("%s: the output has %q %d times, not %d:\n%.2000s", label, text, got, n, out)
	}
	return err
}
