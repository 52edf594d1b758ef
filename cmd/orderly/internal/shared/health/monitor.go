package health

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
)

const (
	// CheckEvery is the pause between a monitor's checks.
	CheckEvery = catalog.VitalsEvery
	// staleAfter is longer than a pause and a check that times out.
	staleAfter = 2 * lookTimeout
)

// Monitor checks a pipeline again and again. It is safe for concurrent use.
type Monitor struct {
	checker *Checker
	latest  atomic.Pointer[Verdict]
}

// NewMonitor returns a monitor of the pipeline at an address. It borrows the cluster.
func NewMonitor(cluster *kafka.Cluster, address pipeline.Address, limits Limits) *Monitor {
	m := &Monitor{checker: NewChecker(cluster, address, limits)}
	first := conclude(address.Pipeline(), []Part{}, []Finding{unchecked("", "The first check has not ended yet.", nil)})
	first.At = time.Time{}
	m.latest.Store(&first)
	return m
}

// Run checks until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	for ctx.Err() == nil {
		m.latest.Store(new(m.checker.Check(ctx)))
		_ = wait.Sleep(ctx, CheckEvery) // the loop sees the end
	}
}

// Latest returns the last verdict, or an unknown one if that is no longer current. The caller must not change it.
func (m *Monitor) Latest() Verdict {
	v := *m.latest.Load()
	if age := time.Since(v.At); !v.At.IsZero() && age > staleAfter {
		stale := conclude(v.Name, []Part{}, []Finding{unchecked("", fmt.Sprintf("The last check is %s old.", Span(age)), nil)})
		stale.At = v.At
		return stale
	}
	return v
}
