package telemetry

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/orderly/orderly/pipeline"
)

// maxCounters bounds the series that names given to [pipeline.Context.Count] can make.
const maxCounters = 64

// counters are the counts with a metric of their own. They start at zero, so that an alert sees the first one.
var counters = map[string]string{
	"commits":     "Transactions committed.",
	"aborts":      "Commits that failed, after which the stage started over.",
	"retries":     "Failures that are tried again.",
	"duplicates":  "Events dropped as proven duplicates.",
	"conflicts":   "Events whose version was taken by other content.",
	"quarantined": "Records sent to the quarantine.",
	"parked":      "Times that a key was parked behind a quarantined record.",
}

func (t *Telemetry) measureLatency() error {
	latency, err := t.Meter.Float64Histogram("orderly.latency", metric.WithUnit("s"),
		metric.WithDescription("Time from a source record's timestamp to this stage's commit, for a sample of the records."),
		metric.WithExplicitBucketBoundaries(.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 21600))
	t.Observer.Latency = func(group string, age time.Duration) {
		latency.Record(context.Background(), max(age.Seconds(), 0), metric.WithAttributes(attribute.String("group", group)))
	}
	return err
}

// instruments makes asynchronous instruments, and keeps them and their errors for one registration.
type instruments struct {
	meter metric.Meter
	all   []metric.Observable
	err   error
}

func (in *instruments) gauge(name, unit, help string) metric.Float64Observable {
	return in.keep(in.meter.Float64ObservableGauge("orderly."+name, metric.WithUnit(unit), metric.WithDescription(help)))
}

func (in *instruments) counter(name, unit, help string) metric.Float64Observable {
	return in.keep(in.meter.Float64ObservableCounter("orderly."+name, metric.WithUnit(unit), metric.WithDescription(help)))
}

func (in *instruments) keep(made metric.Float64Observable, err error) metric.Float64Observable {
	in.all, in.err = append(in.all, made), errors.Join(in.err, err)
	return made
}

// measureStatus reads the metrics from the statuses when they are collected, so a record pays nothing for them.
func (t *Telemetry) measureStatus() error {
	in := instruments{meter: t.Meter}
	var (
		ready       = in.gauge("ready", "", "1 when every stage of the process runs, and 0 before and otherwise.")
		restoring   = in.gauge("restore.remaining", "{offset}", "Offsets of the table still to read before the stage runs.")
		delivering  = in.counter("sink.time", "s", "Time spent in the sink, summed over the workers.")
		throttled   = in.counter("throttled", "s", "Time for which a Kafka quota has delayed reads or writes.")
		paused      = in.gauge("sink.paused", "", "1 while the destination rejects every order, and is only probed.")
		stalled     = in.gauge("event_time.stalled", "s", "Time for which timers and windows have waited for the stages to catch up.")
		counted     = in.counter("counted", "", "Other counts, by name.")
		records     = in.counter("records", "{record}", "Input records committed.")
		lag         = in.gauge("lag", "{offset}", "Offsets known to be readable and not committed.")
		inFlight    = in.gauge("in_flight", "{record}", "Records started and not behind the watermark.")
		oldest      = in.gauge("oldest_unfinished", "s", "Age of the record that holds the watermark.")
		held        = in.gauge("held", "{record}", "Events that wait for a missing version.")
		blocked     = in.gauge("blocked", "{record}", "Records that wait behind a failure.")
		blockedKeys = in.gauge("blocked_keys", "{key}", "Keys that are parked or wait for a retry.")
	)
	named := map[string]metric.Float64Observable{}
	for name, help := range counters {
		named[name] = in.counter(name, "", help)
	}
	_, err := t.Meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		statuses := t.statuses()
		if allRunning(statuses) {
			o.ObserveFloat64(ready, 1)
		} else {
			o.ObserveFloat64(ready, 0)
		}
		for _, s := range statuses {
			group := attribute.String("group", s.Group)
			of := metric.WithAttributes(group)
			o.ObserveFloat64(restoring, float64(s.Restoring), of)
			o.ObserveFloat64(delivering, s.Delivering.Seconds(), of)
			o.ObserveFloat64(throttled, s.Throttled.Seconds(), of)
			o.ObserveFloat64(paused, float64(min(len(s.Paused), 1)), of)
			var waited time.Duration
			if s.Time != nil {
				waited = time.Since(s.Time.Checked)
			}
			o.ObserveFloat64(stalled, waited.Seconds(), of)
			for name, counter := range named {
				o.ObserveFloat64(counter, float64(s.Counts[name]), of)
			}
			for _, name := range otherCounts(s) {
				o.ObserveFloat64(counted, float64(s.Counts[name]), metric.WithAttributes(group, attribute.String("name", exportable(name))))
			}
			for _, lane := range s.Lanes {
				of := metric.WithAttributes(group, attribute.Int("partition", int(lane.Partition)))
				o.ObserveFloat64(records, float64(lane.Records), of)
				o.ObserveFloat64(lag, float64(lane.Lag), of)
				o.ObserveFloat64(inFlight, float64(lane.InFlight), of)
				o.ObserveFloat64(oldest, unfinishedFor(lane).Seconds(), of)
				o.ObserveFloat64(held, float64(lane.Held), of)
				o.ObserveFloat64(blocked, float64(lane.Blocked), of)
				o.ObserveFloat64(blockedKeys, float64(lane.BlockedKeys), of)
			}
		}
		return nil
	}, in.all...)
	return errors.Join(in.err, err)
}

func otherCounts(s pipeline.Status) []string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(s.Counts)), func(name string) bool { return counters[name] != "" })
	return names[:min(len(names), maxCounters)]
}
