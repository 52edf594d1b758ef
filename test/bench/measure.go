package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"slices"
	"strings"
)

// metric is a column of the report.
type metric string

const (
	count       metric = "events"
	perSecond   metric = "events/s"
	lagSlope    metric = "lag slope, events/s"
	maxLag      metric = "highest lag"
	p50         metric = "p50 ms"
	p95         metric = "p95 ms"
	p99         metric = "p99 ms"
	pause       metric = "longest pause, ms"
	lead        metric = "until partitions move, s"
	coreShare   metric = "% of a core"
	cpu         metric = "CPU µs/event"
	compilerCPU metric = "of it compiling"
	brokerCPU   metric = "broker µs/event"
	harnessCPU  metric = "harness µs/event"
	idleShare   metric = "% idle"
	otherShare  metric = "% other work"
	peakRSS     metric = "peak MiB/process"
	eventBytes  metric = "bytes/event"
	quotaShare  metric = "% of the quota"
	stageShare  metric = "% of the stage's CPU"

	// The first four are the parts of cpu.
	ownCPU         metric = "of it own code"
	compressionCPU metric = "of it compression"
	libraryCPU     metric = "of it other libraries"
	systemCPU      metric = "of it kernel and collector"
	ceiling        metric = "events/s without own code"
)

var metrics = []metric{
	count, perSecond, lagSlope, maxLag, p50, p95, p99, pause, lead, coreShare, cpu, compilerCPU, brokerCPU, harnessCPU, idleShare, otherShare,
	peakRSS, eventBytes, quotaShare, stageShare, ownCPU, compressionCPU, libraryCPU, systemCPU, ceiling,
}

// figures is the outcome of one run, or the medians of several.
type figures map[metric]float64

// of returns NaN for what was not measured, which carries through any ratio.
func (f figures) of(m metric) float64 {
	if value, ok := f[m]; ok {
		return value
	}
	return math.NaN()
}

// highest returns the largest of the values that were measured.
func highest(values ...float64) float64 {
	slices.Sort(values) // NaN comes first
	return values[len(values)-1]
}

func (f figures) String() string {
	var parts []string
	for _, m := range metrics {
		if value, ok := f[m]; ok {
			parts = append(parts, number(value)+" "+string(m))
		}
	}
	return strings.Join(parts, "; ")
}

func medians(runs []figures) figures {
	columns := map[metric][]float64{}
	for _, run := range runs {
		for m, value := range run {
			columns[m] = append(columns[m], value)
		}
	}
	f := figures{}
	for m, values := range columns {
		slices.Sort(values)
		f[m] = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	return f
}

// entry is a contender's part in a case.
type entry struct {
	contender contender
	workload  workload
	fill      filling
	run       func(context.Context, *trial) (figures, error)
}

func (f flags) skips(c contender) bool {
	side := "orderly"
	if c.peer {
		side = "peers"
	}
	byDefault := !c.extra && (len(f.Only) == 0 || slices.Contains(f.Only, side))
	return !byDefault && !slices.Contains(f.Only, c.name)
}

// variants returns a contender once for each --try that names it, or else as it is.
func (f flags) variants(c contender) (all []contender) {
	if f.skips(c) {
		return nil
	}
	for _, try := range f.Try {
		name, words, _ := strings.Cut(try, " ")
		if name == c.name {
			variant := c.with(words)
			variant.tried = words
			all = append(all, variant)
		}
	}
	if len(all) == 0 {
		return []contender{c}
	}
	return all
}

// heat is the runs of one variant of an entry.
type heat struct {
	entry entry
	index int
	runs  []figures
}

// measure gives each entry fresh trials, in turns so that a change in the machine's speed falls on all. It reports
// their medians and returns them. An entry that fails runs no more and is not reported; the others go on.
func (r *rig) measure(ctx context.Context, label string, runs int, entries ...entry) (all []figures, failed error) {
	var heats []*heat
	for i, e := range entries {
		for _, e.contender = range r.variants(e.contender) {
			heats = append(heats, &heat{entry: e, index: i})
		}
	}
	for range runs {
		var going []*heat
		for _, h := range heats {
			f, err := r.runOnce(ctx, label, h.entry)
			if err != nil {
				failed = errors.Join(failed, fmt.Errorf("%s, %s: %w", label, h.entry.contender, err))
				continue
			}
			log.Printf("%s, %s: %s", label, h.entry.contender, f)
			h.runs = append(h.runs, f)
			going = append(going, h)
		}
		heats = going
	}
	all = make([]figures, len(entries))
	for _, h := range heats {
		f := r.report.add(label, h.entry.contender.String(), h.runs)
		if all[h.index] == nil {
			all[h.index] = f
		}
	}
	return all, failed
}

func (r *rig) runOnce(ctx context.Context, label string, e entry) (f figures, err error) {
	err = ctx.Err()
	if err == nil && e.contender.java != "" {
		err = r.warmPeer(ctx, label, e)
	}
	if err != nil {
		return nil, err
	}
	err = r.withTrial(ctx, e.contender, e.workload, e.fill, func(ctx context.Context, t *trial) (err error) {
		f, err = e.run(ctx, t)
		return err
	})
	return f, err
}
