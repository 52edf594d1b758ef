package work

import (
	"cmp"
	"context"
	"errors"

	"github.com/orderly/orderly/processors/sink"
)

const handlerWorkers = 16

func (c Config) newSink() (to sink.Sink, err error) {
	c.Sink = c.Sink.Allowing(c.AllowCleartextSecrets)
	switch url, handler, custom := c.Sink.URL != "", c.Handler != nil, c.Custom != nil; {
	case url && !handler && !custom:
		if c.Ledger != "" && c.Sink.SQL() {
			return nil, errors.New("a SQL sink commits each key with its effect; drop --ledger")
		}
		to, err = sink.New(c.Sink)
	case handler && !url && !custom:
		to = handlerSink{c.Handler}
	case custom && !url && !handler:
		to = c.Custom
	default:
		err = errors.New("give one destination: --sink, or in Go a Handler or a Custom sink")
	}
	if err != nil || c.Ledger == "" {
		return to, err
	}
	return c.Sink.WithLedger(to, c.Ledger)
}

// handlerSink lets a ledger wrap a handler. It finds its one job in the context.
type handlerSink struct{ handle Handler }

type jobKey struct{}

func (handlerSink) Open(_ context.Context, stream sink.Stream) (sink.Limits, error) {
	return sink.Limits{Batch: 1, Workers: cmp.Or(stream.Workers, handlerWorkers)}, nil
}

func (h handlerSink) Write(ctx context.Context, _ []sink.Event) error {
	job := *ctx.Value(jobKey{}).(*Job)
	return h.handle(ctx, &job)
}

func (handlerSink) Close() error { return nil }
