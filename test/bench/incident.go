package main

import (
	"context"
	"errors"
	"log"
	"slices"
	"sort"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/load"
)

const (
	incidentRate = 240_000
	searchSteps  = 2

	// Lag rises and falls with each commit, so a level one still fits a small slope.
	slopeNoise = 0.01 // of the rate
)

// incident sends twice the incident's rate through the shortest path, with the load on the same cores.
func incident(ctx context.Context, r *rig) error {
	return errors.Join(r.holdRate(ctx, inPlace()), r.holdRate(ctx, toTopic().onRequest()), r.holdRate(ctx, orderly(3).onRequest()))
}

// holdRate tries incidentRate. If lag grows, it searches for a rate at which lag stays level.
func (r *rig) holdRate(ctx context.Context, c contender) error {
	if r.skips(c) {
		return nil
	}
	rate, runs, holds, fails := incidentRate, r.Runs, 0, incidentRate
	for range 1 + searchSteps {
		f, err := r.measure(ctx, number(float64(rate))+"/s", runs, entry{c, r.paced(rate, 18*time.Second), live, timeLag})
		if err != nil {
			return err
		}
		if f[0].of(lagSlope) <= slopeNoise*float64(rate) {
			holds = rate
		} else {
			fails = rate
		}
		if holds == incidentRate {
			break
		}
		rate, runs = (max(holds, fails/2)+fails)/2, 1
	}
	r.report.atLeast(c.label+": highest rate tried at which lag grows by under 1% of it", float64(holds), incidentRate)
	return nil
}

// timeLag reads the output only afterwards. Each record counts as lag from when
// it was due to be sent until the first sample that shows it committed.
func timeLag(ctx context.Context, t *trial) (figures, error) {
	return t.feed(ctx, func(ctx context.Context, start time.Time) (figures, error) {
		due := make([][]stamp, t.workload.partitions)
		samples, err := t.watch(ctx, t.admin.ListCommittedOffsets, func(record *kgo.Record) {
			due[record.Partition] = append(due[record.Partition], stamp{record.Offset, load.SentAt(record.Value).UnixMicro()})
		})
		if err != nil {
			return nil, err
		}
		changes := lagChanges(samples, due)
		from, to := t.workload.steady(start)
		var seconds, lags []float64
		var lag float64
		for i, s := range samples {
			lag += changes[i]
			if s.at.After(from) && s.at.Before(to) {
				seconds, lags = append(seconds, s.at.Sub(from).Seconds()), append(lags, lag)
			}
		}
		if len(lags) < 2 {
			return nil, errors.New("too short to show a slope: give it more --events")
		}
		log.Printf("lag over the last two thirds: %.0f", tenths(lags))
		f := cost(samples[0], samples[len(samples)-1], t.workload.Events)
		f[lagSlope], f[maxLag] = slope(seconds, lags), slices.Max(lags)
		return f, nil
	})
}

// stamp is where an output record is in its partition, and when it was due to be sent, in Unix microseconds.
type stamp struct{ offset, due int64 }

// lagChanges returns by how much lag differs at each sample from the one before.
func lagChanges(samples []sample, partitions [][]stamp) []float64 {
	changes := make([]float64, len(samples)+1)
	for partition, stamps := range partitions {
		for _, s := range stamps {
			changes[sort.Search(len(samples), func(i int) bool { return samples[i].at.UnixMicro() >= s.due })]++
			changes[sort.Search(len(samples), func(i int) bool { return samples[i].offsets[partition] > s.offset })]--
		}
	}
	return changes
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
