package pipeline

import (
	"context"
	"time"

	"github.com/orderly/orderly/internal/formats"
)

// Observer hears of a stage's work as it happens. Either function may be nil.
type Observer struct {
	// Trace is called before a record's handler. It may return a context for the handler and a function that
	// gets the outcome, or two nils.
	Trace func(ctx context.Context, group string, r *formats.Record) (context.Context, func(error))
	// Latency is called for a sample of the records, at their commit, with the time since their source record's
	// timestamp.
	Latency func(group string, age time.Duration)
}
