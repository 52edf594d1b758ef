package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"slices"
	"strings"
)

// metric is a column of the report.
type metric string

const (
	count      metric = "events"
	perSecond  metric = "events/s"
	lagSlope   metric = "lag slope, events/s"
	p50        metric = "p50 ms"
	p95        metric = "p95 ms"
	p99        metric = "p99 ms"
	coreShare  metric = "% of a core"
	cpu        metric = "CPU µs/event"
	brokerCPU  metric = "broker µs/event"
	peakRSS    metric = "peak MiB/process"
	eventBytes metric = "bytes/event"
	quotaShare metric = "% of the quota"
)

var metrics = []metric{count, perSecond, lagSlope, p50, p95, p99, coreShare, cpu, brokerCPU, peakRSS, eventBytes, quotaShare}

// figures is the outcome of one run, or the medians of several.
type figures map[metric]float64

// of returns NaN for what was not measured, which carries through any ratio.
func (f figures) of(m metric) float64 {
	if value, ok := f[m]; ok {
		return value
	}
	return math.NaN()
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

func (r *rig) skips(c contender) bool {
	return r.Only == "orderly" && c.peer || r.Only == "peers" && !c.peer
}

// measure gives each entry fresh trials, in turns so that a change in the
// machine's speed falls on all. It reports their medians and returns them.
func (r *rig) measure(ctx context.Context, label string, runs int, entries ...entry) ([]figures, error) {
	results := make([][]figures, len(entries))
	for range runs {
		for i, e := range entries {
			if r.skips(e.contender) {
				continue
			}
			err := r.withTrial(ctx, e.contender, e.workload, e.fill, func(ctx context.Context, t *trial) error {
				f, err := e.run(ctx, t)
				if err == nil {
					results[i] = append(results[i], f)
					log.Printf("%s: %s", label, f)
				}
				return err
			})
			if err != nil {
				return nil, fmt.Errorf("%s, %s: %w", label, e.contender.label, err)
			}
		}
	}
	all := make([]figures, len(entries))
	for i, e := range entries {
		all[i] = r.report.add(label, e.contender.label, results[i])
	}
	return all, nil
}
