package query

import (
	"math"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/state/order"
)

// releases proves, without a request to Kafka, that an applier is past an order's last release.
//
// Each partition's rows are grouped into runs, in the order in which the copy took them in. A run knows an
// offset of NAME.sequenced that all its releases are below, and the earliest time that any of them has. So
// a release that is earlier than every run that an applier has not finished is behind that applier.
type releases struct {
	mu   sync.Mutex
	runs [][]run
}

type run struct{ end, earliest int64 }

const (
	// unknownEnd is the end of a run until Kafka has been asked for it.
	unknownEnd = math.MaxInt64
	// maxRuns bounds a partition's runs while an applier stands still.
	maxRuns = 256
)

func newReleases(partitions int32) *releases { return &releases{runs: make([][]run, partitions)} }

func (r *releases) add(p int, earliest int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if runs := r.runs[p]; len(runs) > 0 && runs[len(runs)-1].end == unknownEnd {
		runs[len(runs)-1].earliest = min(runs[len(runs)-1].earliest, earliest)
	} else {
		r.runs[p] = append(runs, run{unknownEnd, earliest})
	}
}

// see takes rows that readers cannot find yet.
func (r *releases) see(p int32, records []*kgo.Record) {
	earliest := int64(math.MaxInt64)
	for _, record := range records {
		var state order.State
		if !isRuntime(record.Key) && state.Decode(record.Value) == nil && len(state.Version) > 0 {
			earliest = min(earliest, state.ReleasedAt)
		}
	}
	if earliest < math.MaxInt64 {
		r.add(int(p), earliest)
	}
}

// seeUnknown stands for rows that come in unseen.
func (r *releases) seeUnknown() {
	for p := range r.runs {
		r.add(p, 0)
	}
}

// cut ends the open runs, at the offsets that ask returns. Rows that come meanwhile start new runs.
func (r *releases) cut(ask func() (map[int32]int64, error)) error {
	const asking = unknownEnd - 1
	r.replaceEnds(unknownEnd, func(int32) int64 { return asking })
	ends, err := ask()
	if err == nil {
		r.replaceEnds(asking, func(p int32) int64 { return ends[p] })
	}
	return err
}

func (r *releases) replaceEnds(old int64, end func(p int32) int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for p, runs := range r.runs {
		for i := range runs {
			if runs[i].end == old {
				runs[i].end = end(int32(p))
			}
		}
	}
}

// merge joins the runs that end at or before an offset, and any beyond the limit. It can only lose proofs.
func (r *releases) merge(p int32, offset int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	runs := r.runs[p]
	for len(runs) > 1 && (runs[1].end <= offset || len(runs) > maxRuns) {
		i := 0
		if runs[1].end > offset {
			i = 1 // the first run has the old orders, which the slowest applier is past
		}
		runs[i+1].earliest = min(runs[i].earliest, runs[i+1].earliest)
		runs = slices.Delete(runs, i, i+1)
	}
	r.runs[p] = runs
}

// behind reports whether a release, read from the copy before the call, is certainly below an offset.
func (r *releases) behind(p int32, releasedAt, offset int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !slices.ContainsFunc(r.runs[p], func(run run) bool { return run.end > offset && run.earliest <= releasedAt })
}
