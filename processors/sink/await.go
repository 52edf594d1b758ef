package sink

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/fault"
)

// Await opens a sink, and tries again for as long as it is down.
func Await(ctx context.Context, s Sink, stream Stream, log *slog.Logger) (limits Limits, err error) {
	for range (wait.Backoff{First: 250 * time.Millisecond, Max: 5 * time.Second}).Attempts(ctx) {
		limits, err = s.Open(ctx, stream)
		if _, permanent := fault.Reason(err); err == nil || permanent {
			return limits, err
		}
		log.Warn("waiting for the sink", "error", err)
	}
	return limits, fmt.Errorf("%w, while the sink was down: %w", context.Cause(ctx), err)
}
