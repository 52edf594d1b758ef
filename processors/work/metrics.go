package work

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/processors/work/internal/share"
)

type metrics struct {
	meter metric.Meter
	group metric.MeasurementOption
	// adding and recording are group as lists, which each call would otherwise allocate.
	adding    []metric.AddOption
	recording []metric.RecordOption

	acquired, timeouts, attempts, duplicates, rescued metric.Int64Counter
	settled                                           map[share.Ack]metric.Int64Counter
	completion, handler                               metric.Float64Histogram
	tally                                             tallier

	mu sync.Mutex
	// recent is the handler times since p99 was last taken.
	recent histogram
	p99    atomic.Int64
	totals receipts.Totals
}

func newMetrics(meter metric.Meter, group string) (*metrics, error) {
	m := &metrics{meter: meter, group: metric.WithAttributeSet(attribute.NewSet(attribute.String("group", group)))}
	m.adding, m.recording = []metric.AddOption{m.group}, []metric.RecordOption{m.group}
	var errs error
	counter := func(name, help string) metric.Int64Counter {
		c, err := meter.Int64Counter("orderly.work."+name, metric.WithDescription(help))
		errs = errors.Join(errs, err)
		if err == nil {
			c.Add(context.Background(), 0, m.group) // so that an alert sees the first one
		}
		return c
	}
	seconds := func(name, help string) metric.Float64Histogram {
		h, err := meter.Float64Histogram("orderly.work."+name, metric.WithUnit("s"), metric.WithDescription(help),
			metric.WithExplicitBucketBoundaries(.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600))
		errs = errors.Join(errs, err)
		return h
	}
	released := counter("released", "Jobs given back, by a release or through the repair topic.")
	m.settled = map[share.Ack]metric.Int64Counter{
		share.Accept: counter("acknowledged", "Records acknowledged as done."), share.Release: released, share.Moved: released,
		share.Reject: counter("rejected", "Records rejected after they were quarantined."),
	}
	m.acquired = counter("acquired", "Records acquired.")
	m.timeouts = counter("lock.timeouts", "Locks that expired or were lost before an acknowledgement was confirmed.")
	m.attempts = counter("attempts", "Delivery attempts: calls of the handler or sink, per job.")
	m.duplicates = counter("duplicates", "Jobs skipped because their key was already applied.")
	m.rescued = counter("rescued", "Jobs that the broker had passed without a receipt, and that were sent again.")
	m.completion = seconds("completion", "Time from a job's timestamp until it is done.")
	m.handler = seconds("handler", "Time of an attempt.")
	return m, errs
}

func (m *metrics) count(c metric.Int64Counter, n int) {
	if n > 0 {
		c.Add(context.Background(), int64(n), m.adding...)
	}
}

func (m *metrics) attempted(j *job, outcome string, res result) {
	took := res.took
	age := max(res.started.Add(took).Sub(j.Timestamp), 0)
	m.count(m.attempts, 1)
	m.handler.Record(context.Background(), took.Seconds(), m.recording...)
	switch outcome {
	case done:
		m.completion.Record(context.Background(), age.Seconds(), m.recording...)
	case duplicate:
		m.count(m.duplicates, 1)
	}
	m.tally.add(func(t *Tally) { t.note(outcome, age) })
	m.mu.Lock()
	defer m.mu.Unlock()
	m.recent.add(took)
	m.totals.Executions++
	if res.err == nil || res.final {
		m.totals.Finished(j.Attempts)
	}
}

// confirmed counts acknowledgements that the broker has taken.
func (m *metrics) confirmed(ack share.Ack, n int) {
	m.count(m.settled[ack], n)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch ack {
	case share.Accept:
		m.totals.Acknowledged += int64(n)
	case share.Reject:
		m.totals.Rejected += int64(n)
	default:
		m.totals.Released += int64(n)
	}
}

// exhausted counts a job that has used up its attempts.
func (m *metrics) exhausted(j *job) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.totals.Finished(j.Attempts)
}

func (m *metrics) readTotals() receipts.Totals {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.totals
}

// handlerP99 returns the p99 of the attempts since the last call that saw any.
func (m *metrics) handlerP99() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.recent) > 0 {
		m.p99.Store(int64(m.recent.p99()))
		m.recent = nil
	}
	return time.Duration(m.p99.Load())
}

// watch reports the members' locks until unwatch is called.
func (m *metrics) watch(members []*share.Member) (unwatch func(), err error) {
	active, errActive := m.meter.Int64ObservableGauge("orderly.work.locks", metric.WithDescription("Locks held now."))
	used, errUsed := m.meter.Float64ObservableGauge("orderly.work.lock.use", metric.WithDescription("Recent p99 handler time, as a share of the lock duration."))
	registration, err := m.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		o.ObserveInt64(active, int64(members[0].Held()+members[1].Held()), m.group)
		if lock := members[0].Lock(); lock > 0 {
			o.ObserveFloat64(used, float64(m.p99.Load())/float64(lock), m.group)
		}
		return nil
	}, active, used)
	return func() { _ = registration.Unregister() }, errors.Join(errActive, errUsed, err)
}
