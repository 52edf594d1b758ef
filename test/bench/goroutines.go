package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/pprof/profile"
)

// The pprof labels of the runtime's goroutines.
const stageLabel, goroutineLabel = "stage", "goroutine"

// goroutines profiles one run of each path, and reports the busiest goroutines of each stage. A stage cannot use
// more cores than one over its busiest goroutine's share.
func goroutines(ctx context.Context, r *rig) error {
	defer r.profiling()()
	spread := r.standardBacklog()
	spread.Hot = 0
	single := spread
	single.partitions = 1
	return errors.Join(
		r.profileStages(ctx, "spread", orderly(3), spread),
		r.profileStages(ctx, "spread", toTopic().onRequest(), spread),
		r.profileStages(ctx, "spread", inPlace(), spread),
		r.profileStages(ctx, "one partition", inPlace(), single),
	)
}

func (r *rig) profileStages(ctx context.Context, label string, c contender, w workload) error {
	if r.skips(c) {
		return nil
	}
	return r.withTrial(ctx, c, w, backlog, func(ctx context.Context, t *trial) error {
		_, samples, err := profileDrain(ctx, t)
		if err != nil {
			return err
		}
		for _, group := range c.groups {
			stage := label + ", " + c.name + ", " + strings.TrimPrefix(group, ".")
			all := shares(samples, t.name+group)
			if len(all) == 0 {
				return errors.New("no sample has the label " + stageLabel + "=" + t.name + group)
			}
			for _, s := range all[:min(3, len(all))] {
				r.report.add(stage, s.goroutine, []figures{{stageShare: s.percent}})
			}
			if w.partitions > 1 {
				r.report.atMost(stage+": the busiest goroutine's %", all[0].percent, 100.0/3)
			}
		}
		return nil
	})
}

func readProfiles(pattern string) (samples []*profile.Sample, err error) {
	paths, err := filepath.Glob(pattern)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		p, err := profile.ParseData(data)
		if err != nil {
			return nil, err
		}
		samples = append(samples, p.Sample...)
	}
	return samples, err
}

type goroutineShare struct {
	goroutine string
	percent   float64
}

// shares returns each goroutine's part of a stage's samples, largest first. The collector belongs to no stage.
func shares(samples []*profile.Sample, stage string) (all []goroutineShare) {
	counts, total := map[string]int64{}, int64(0)
	for _, s := range samples {
		if s.HasLabel(stageLabel, stage) {
			counts[cmp.Or(strings.Join(s.Label[goroutineLabel], " "), "unlabelled")] += s.Value[0]
			total += s.Value[0]
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		all = append(all, goroutineShare{name, 100 * float64(counts[name]) / float64(total)})
	}
	slices.SortStableFunc(all, func(a, b goroutineShare) int { return cmp.Compare(b.percent, a.percent) })
	return all
}
