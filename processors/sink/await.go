package sink

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/orderly/orderly/pipeline/fault"
)

// Await opens a sink, and tries again for as long as it is down.
func Await(ctx context.Context, s Sink, stream Stream, log *slog.Logger) (Limits, error) {
	for wait := 250 * time.Millisecond; ; wait = min(2*wait, 5*time.Second) {
		limits, err := s.Open(ctx, stream)
		if _, permanent := fault.Reason(err); err == nil || permanent {
			return limits, err
		}
		log.Warn("waiting for the sink", "error", err)
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return limits, fmt.Errorf("%w, while the sink was down: %w", context.Cause(ctx), err)
		}
	}
}
