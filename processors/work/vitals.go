package work

import (
	"context"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/internal/wait"
)

// vitalsWindow is how many reports the throttled time in one of them goes back.
const vitalsWindow = 5

// reporter tells `orderly status` how a worker is. One goroutine uses it at a time.
type reporter struct {
	*Worker
	sequence  int64
	throttles []throttle
}

type throttle struct {
	at    time.Time
	total time.Duration
}

// run reports until ctx ends. A report that fails is not repeated, and `orderly status` says that the worker is silent.
func (r *reporter) run(ctx context.Context) {
	for ctx.Err() == nil {
		_ = r.receipts.Report(ctx, r.read())
		_ = wait.Sleep(ctx, catalog.VitalsEvery) // the loop sees the end
	}
}

// stopped makes the last report, with the cause unless the worker was asked to stop.
func (r *reporter) stopped(ctx context.Context, asked bool, cause error) {
	v := r.read()
	v.Stopped = true
	if !asked {
		v.Error = formats.Shorten(cause.Error())
	}
	_ = r.receipts.Report(ctx, v)
}

func (r *reporter) read() receipts.Vitals {
	now := throttle{time.Now(), r.cluster.Throttled()}
	r.throttles = append(r.throttles[max(len(r.throttles)-vitalsWindow, 0):], now)
	r.sequence++
	erasures := r.erasures.Load().count() // before the cause, which is then no older
	cause, failing := r.health.trouble(r.dispatcher.holdsFailed())
	return receipts.Vitals{
		Worker: r.id, Sequence: r.sequence, At: now.at, Joining: r.members[0].Lock() == 0,
		Locks: int64(r.members[0].Held() + r.members[1].Held()), Totals: r.metrics.readTotals(),
		Error: formats.Shorten(cause), Failing: failing, Erasures: erasures,
		Window: now.at.Sub(r.throttles[0].at), Throttled: now.total - r.throttles[0].total,
	}
}
