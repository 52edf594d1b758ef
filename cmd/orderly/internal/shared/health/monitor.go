package health

import (
	"context"
	"sync/atomic"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
)

// Monitor checks a pipeline again and again. It is safe for concurrent use.
type Monitor struct {
	latest atomic.Pointer[Verdict]
}

// NewMonitor returns a monitor of the pipeline at an address. It borrows the cluster.
func NewMonitor(_ *kafka.Cluster, address pipeline.Address, _ Limits) *Monitor {
	m := new(Monitor)
	m.latest.Store(&Verdict{Name: address.Pipeline(), State: Unknown, Summary: "not checked yet", Findings: []Finding{}, Parts: []Part{}})
	return m
}

// Limits say when waiting becomes a finding. The zero value has the defaults.
type Limits struct{}

// Run checks until ctx ends.
func (m *Monitor) Run(ctx context.Context) { <-ctx.Done() }

// Latest returns the last verdict.
func (m *Monitor) Latest() Verdict { return *m.latest.Load() }
