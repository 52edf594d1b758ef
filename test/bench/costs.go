package main

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/pprof/profile"
)

// profiling has Orderly's processes write profiles, until stop is called.
func (r *rig) profiling() (stop func()) {
	given := r.Profile
	r.Profile = cmp.Or(given, r.dir)
	return func() { r.Profile = given }
}

// profileDrain is timeDrain with the samples of the trial's processes. It needs [rig.profiling].
func profileDrain(ctx context.Context, t *trial) (figures, []*profile.Sample, error) {
	f, err := timeDrain(ctx, t)
	err = errors.Join(err, t.stop()) // a profile is written at the exit
	if err != nil {
		return nil, nil, err
	}
	samples, err := readProfiles(filepath.Join(t.Profile, t.name+"-*.prof"))
	if err == nil && len(samples) == 0 {
		err = errors.New("the processes left no profile")
	}
	return f, samples, err
}

// costing is draining for one of Orderly's paths. It also says whose code the CPU went to.
func costing(c contender, w workload) entry {
	return entry{c, w, backlog, func(ctx context.Context, t *trial) (figures, error) {
		f, samples, err := profileDrain(ctx, t)
		if err == nil {
			f.split(samples, runtime.NumCPU())
		}
		return f, err
	}}
}

// split divides the contender's CPU among the owners of the samples. The ceiling is the rate at which everything but
// Orderly's own code would fill the cores.
func (f figures) split(samples []*profile.Sample, cores int) {
	var total float64
	for _, s := range samples {
		total += float64(s.Value[0])
	}
	for _, s := range samples {
		f[ownerOf(s)] += f[cpu] * float64(s.Value[0]) / total
	}
	if broker, ok := f[brokerCPU]; ok {
		f[ceiling] = float64(cores) * 1e6 / (f[cpu] - f[ownCPU] + broker + f[harnessCPU])
	}
}

// ownerOf charges a sample to its innermost function outside Go's own library. So the copying, hashing and allocating
// that Orderly asks for are Orderly's.
func ownerOf(s *profile.Sample) metric {
	for _, location := range s.Location {
		for _, line := range location.Line {
			name := line.Function.Name
			host, _, hasPath := strings.Cut(name, "/")
			switch {
			case strings.HasPrefix(name, "syscall."):
				return systemCPU
			case strings.HasPrefix(name, "github.com/orderly/orderly/"):
				return ownCPU
			case strings.HasPrefix(name, "github.com/klauspost/compress/"), strings.HasPrefix(name, "github.com/pierrec/lz4/"):
				return compressionCPU
			case hasPath && strings.Contains(host, ".") && !strings.Contains(host, "["): // a type argument may have a path
				return libraryCPU
			}
		}
	}
	return systemCPU
}

// raceTarget judges a path's rate against a peer's, and then its ceiling, which shows whether any work on Orderly's own code
// could meet the target.
func (r *rig) raceTarget(measure string, ours, theirs figures, target float64) {
	r.report.atLeast(measure, times(perSecond, ours, theirs), target)
	r.report.atLeast("the same if Orderly's own code cost nothing", ours.of(ceiling)/theirs.of(perSecond), target)
}
