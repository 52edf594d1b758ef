package health

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Metrics serves the latest verdict to Prometheus. It has group names and counts, and no order data.
func (m *Monitor) Metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collect(m.Latest(), out) }))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("orderly_health_"+name, help, append([]string{"pipeline"}, labels...), nil)
}

var (
	stateMetric     = describe("state", "1 for the pipeline's present state, and 0 for the other two.", "state")
	findingMetric   = describe("finding", "1 while a part has a finding of this cause.", "group", "cause", "state")
	instancesMetric = describe("instances", "A part's running instances.", "group")
	lagMetric       = describe("lag_events", "Committed input records that a part has not finished.", "group")
	ageMetric       = describe("lag_seconds", "How long the oldest of them has waited.", "group")
	waitingMetric   = describe("waiting", "Events that a part has set aside.", "group", "queue")
	locksMetric     = describe("locks", "Jobs that a group's workers hold.", "group")
)

func collect(v Verdict, out chan<- prometheus.Metric) {
	gauge := func(metric *prometheus.Desc, value float64, labels ...string) {
		made, err := prometheus.NewConstMetric(metric, prometheus.GaugeValue, value, append([]string{v.Name}, labels...)...)
		if err != nil {
			made = prometheus.NewInvalidMetric(metric, err)
		}
		out <- made
	}
	for _, state := range []State{Well, Unknown, Unwell} {
		gauge(stateMetric, map[State]float64{v.State: 1}[state], string(state))
	}
	seen := map[[3]string]bool{}
	for _, f := range v.Findings {
		if labels := [...]string{f.Group, string(f.Cause), string(f.State)}; !seen[labels] {
			seen[labels] = true
			gauge(findingMetric, 1, labels[:]...)
		}
	}
	for _, p := range v.Parts {
		gauge(instancesMetric, float64(p.Instances), p.Group)
		if p.Lag != nil {
			gauge(lagMetric, float64(p.Lag.Events), p.Group)
			gauge(ageMetric, p.Lag.Seconds, p.Group)
		}
		w := p.Waiting
		for queue, n := range map[string]int64{"held": w.Held, "blocked": w.Blocked, "deferred": w.Deferred, "quarantined": w.Quarantined} {
			gauge(waitingMetric, float64(n), p.Group, queue)
		}
		if p.Jobs != nil {
			gauge(locksMetric, float64(p.Jobs.Locks), p.Group)
		}
	}
}
