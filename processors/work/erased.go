package work

import (
	"context"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
)

// erasures is what `orderly erase` had erased at one time.
type erasures struct {
	set    *erasure.Set
	owners *topology.Attribution
	loaded time.Time
}

func (e *erasures) count() int {
	if e == nil {
		return 0
	}
	return e.set.Len()
}

// loadErasures takes them from the settings as last read.
func (r *runner) loadErasures() error {
	if erasure.Count(r.records.Settings) == r.erasures.Load().count() {
		return nil
	}
	set, err := erasure.Load(r.records.Settings)
	if err != nil {
		return err
	}
	owners, err := (&topology.Catalog{Catalog: r.records}).Attribution()
	if err == nil {
		r.health.forgetCause()
		r.erasures.Store(&erasures{set, owners, time.Now()})
	}
	return err
}

// followErasures runs until ctx ends. While it fails, `orderly erase` says that the worker has not confirmed.
func (r *runner) followErasures(ctx context.Context) {
	for wait.Sleep(ctx, catalog.VitalsEvery) == nil {
		if r.records.Settings.Refresh(ctx) != nil {
			continue
		}
		if err := r.loadErasures(); err != nil {
			r.warn("cannot read what is erased", "error", err)
		}
	}
}

// erased reports whether a job is one of the pipeline's events, and of an erased order or tenant.
func (r *runner) erased(j *job) (bool, error) {
	e := r.erasures.Load()
	if e == nil {
		return false, nil
	}
	erased, _, err := e.owners.Erased(e.set, &j.Record)
	return erased, err
}

// dropErased concludes the erased jobs as done, with no call, and returns the rest.
func (r *runner) dropErased(jobs []*job, conclude func(*job, result)) (rest []*job) {
	if r.erasures.Load() == nil {
		return jobs
	}
	for _, j := range jobs {
		if erased, err := r.erased(j); erased || err != nil {
			conclude(j, result{err: err})
		} else {
			rest = append(rest, j)
		}
	}
	return rest
}

// justErased reports whether an erasure is so new that `orderly erase` may be waiting for the repair topic's trim.
func (r *runner) justErased() bool {
	e := r.erasures.Load()
	return e != nil && time.Since(e.loaded) < 2*time.Minute
}
