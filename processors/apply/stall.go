package apply

import (
	"context"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/processors/sink"
)

// reportingSink tells queries why it does not open.
type reportingSink struct {
	sink.Sink
	stalls *catalog.StallReporter
}

func (s reportingSink) Open(ctx context.Context, stream sink.Stream) (sink.Limits, error) {
	limits, err := s.Sink.Open(ctx, stream)
	if err != nil && ctx.Err() == nil {
		s.stalls.Report(ctx, err)
	}
	return limits, err
}
