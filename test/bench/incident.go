package main

import (
	"context"
	"log"
	"slices"
	"sort"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/load"
)

const (
	incidentRate = 120_000
	searchSteps  = 2

	// Lag rises and falls with each commit, so a level one still fits a small slope.
	slopeNoise = 0.01 // of the rate
)

// incident sends the incident's rate through three hops, then searches for the
// highest rate at which lag stays level.
func incident(ctx context.Context, r *rig) error {
	if r.skips(orderly(3)) {
		return nil
	}
	rate, runs, holds, fails := incidentRate, r.Runs, 0, 0
	for step := range 1 + searchSteps {
		label := number(float64(rate)) + "/s"
		f, err := r.measure(ctx, label, runs, entry{orderly(3), r.paced(rate, time.Minute), live, timeLag})
		if err != nil {
			return err
		}
		slope, noise := f[0].of(lagSlope), slopeNoise*float64(rate)
		if step == 0 {
			r.report.judge("lag slope at "+label, slope, "0, within "+number(noise)+" of noise", slope <= noise)
		}
		if slope <= noise {
			holds = rate
		} else {
			fails = rate
		}
		rate, runs = (holds+fails)/2, 1
		if fails == 0 {
			rate = holds + incidentRate/8
		}
	}
	r.report.atLeast("highest rate tried that holds", float64(holds), incidentRate)
	return nil
}

// timeLag reads the output only afterwards. Each record counts as lag from when
// it was due to be sent until the first sample that shows it committed.
func timeLag(ctx context.Context, t *trial) (figures, error) {
	return t.feed(ctx, func(ctx context.Context, start time.Time) (figures, error) {
		samples, err := t.watch(ctx)
		if err != nil {
			return nil, err
		}
		at := func(when time.Time) int {
			i, _ := slices.BinarySearchFunc(samples, when, func(s sample, when time.Time) int { return s.at.Compare(when) })
			return i
		}
		changes := make([]float64, len(samples)+1)
		err = t.audit(ctx, t.workload.Spec, func(record *kgo.Record) {
			changes[at(load.SentAt(record.Value))]++
			changes[sort.Search(len(samples), func(i int) bool { return samples[i].committed[record.Partition] > record.Offset })]--
		})

		from, to := t.workload.steady(start)
		var seconds, lags []float64
		var lag float64
		for i, s := range samples[:at(to)] {
			lag += changes[i]
			if s.at.After(from) {
				seconds, lags = append(seconds, s.at.Sub(from).Seconds()), append(lags, lag)
			}
		}
		log.Printf("lag over the last two thirds: %.0f", tenths(lags))
		f := cost(samples[0], samples[len(samples)-1], t.workload.Events)
		f[lagSlope] = slope(seconds, lags)
		return f, err
	})
}

// tenths returns the mean of each tenth of the values.
func tenths(values []float64) (means []float64) {
	for part := range slices.Chunk(values, len(values)/10+1) {
		var sum float64
		for _, value := range part {
			sum += value
		}
		means = append(means, sum/float64(len(part)))
	}
	return means
}

// slope fits a line by least squares.
func slope(xs, ys []float64) float64 {
	var x, y, xx, xy float64
	for i := range xs {
		x, y, xx, xy = x+xs[i], y+ys[i], xx+xs[i]*xs[i], xy+xs[i]*ys[i]
	}
	n := float64(len(xs))
	return (n*xy - x*y) / (n*xx - x*x)
}
