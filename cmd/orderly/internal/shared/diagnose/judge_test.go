package diagnose

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

// even is ten seconds of n partitions on three brokers, each with a consumer of its own that keeps up.
func even(n int, rate float64) Observations {
	o := Observations{Group: "g", Seconds: 10, Members: n, Rekey: Rekey{Field: "order_id", Found: 1}}
	for i := range n {
		o.Partitions = append(o.Partitions, Partition{
			Number: int32(i), Leader: int32(i % 3), Owner: fmt.Sprint("c", i), In: rate, Out: rate, Share: 1 / float64(n), Commits: 10,
		})
		o.Rekey.Spread = append(o.Rekey.Spread, 1/float64(n))
	}
	for id := range int32(3) {
		o.Brokers = append(o.Brokers, Broker{ID: id, Fetch: 0.002, Ping: 0.001})
	}
	return o
}

// slow has partitions handle out records a second, as they have for ten minutes.
func (o Observations) slow(out float64, numbers ...int) Observations {
	o.Partitions = slices.Clone(o.Partitions)
	for _, n := range numbers {
		p := &o.Partitions[n]
		p.Out, p.Lag, p.LagSeconds = out, int64(600*(p.In-out)), 600*(1-out/p.In)
		p.LagAtCommit = p.Lag
	}
	return o
}

func (o Observations) with(change func(*Observations)) Observations {
	o.Partitions, o.Brokers = slices.Clone(o.Partitions), slices.Clone(o.Brokers)
	change(&o)
	return o
}

func (o Observations) each(change func(*Partition)) Observations {
	return o.with(func(o *Observations) {
		for i := range o.Partitions {
			change(&o.Partitions[i])
		}
	})
}

// skewed is 120,000 records a second on 24 partitions, 45% of them on partition 7.
func skewed() Observations {
	o := even(24, 66_000.0/23).each(func(p *Partition) { p.Share = 0.55 / 23 })
	o.Partitions[7].In, o.Partitions[7].Out, o.Partitions[7].Share = 54_000, 54_000, 0.45
	o.TopKeys = []Key{{"acme", 0.45, 7}}
	return o
}

func TestVerdicts(t *testing.T) {
	calm, incident := even(6, 1000), skewed().slow(8000, 7)
	short := calm.slow(600, 0, 1, 2, 3, 4, 5)
	order := func(share float64) func(*Observations) {
		return func(o *Observations) { o.Rekey.Top = []Key{{"o-1", share, 7}} }
	}
	for name, c := range map[string]struct {
		o    Observations
		want Verdict
		says string
	}{
		"keeps up":                     {calm, Healthy, "0 of 6"},
		"idle":                         {even(6, 0), Healthy, "0 of 6"},
		"skew that is borne":           {skewed(), Healthy, "first to fall behind"},
		"commits every five seconds":   {calm.each(func(p *Partition) { p.Commits, p.Lag, p.LagSeconds, p.LagAtCommit = 2, 4900, 4.9, 50 }), Healthy, ""},
		"no commit in a short window":  {calm.each(func(p *Partition) { p.Commits, p.Out, p.Lag, p.LagSeconds = 0, 0, 4000, 4 }), Healthy, ""},
		"old timestamps":               {calm.each(func(p *Partition) { p.Lag, p.LagSeconds = 100, 1e6 }), Healthy, ""},
		"catching up":                  {calm.each(func(p *Partition) { p.Out, p.Lag, p.LagAtCommit = 2000, 5000, 5000 }), Healthy, "drains in 5 s"},
		"one member joined":            {calm.with(func(o *Observations) { o.Rebalances, o.Unstable = 2, 0.1 }), Healthy, ""},
		"only the last record is left": {even(6, 0).each(func(p *Partition) { p.Commits, p.Lag, p.LagSeconds, p.LastOnly = 0, 1, 3600, true }), Healthy, ""},
		"behind, with one commit":      {short.each(func(p *Partition) { p.Commits, p.Out = 1, 1200 }), Unknown, "cannot be told whether the lag drains"},

		"the incident":           {incident, KeySkew, `Key "acme" alone has 45.0%`},
		"a busy but cool order":  {incident.with(order(0.01)), KeySkew, "busiest partition would have 4.2%"},
		"skew without a key":     {incident.with(func(o *Observations) { o.TopKeys = nil }), KeySkew, "how the producers choose"},
		"skew without the field": {incident.with(func(o *Observations) { o.Rekey = Rekey{} }), KeySkew, "--order-field"},
		"skew and no group":      {skewed().with(func(o *Observations) { o.Group = "" }), KeySkew, "No consumer group"},
		"one order":              {incident.with(order(0.4)), SingleOrder, `"o-1" alone has 40.0%`},
		"one slow consumer":      {calm.slow(200, 4), SlowConsumer, `"c4" gets 1,000/s and handles 200/s`},
		"slow beside a hot one":  {skewed().slow(200, 3), SlowConsumer, `"c3"`},
		"nobody runs":            {calm.slow(0, 0, 1, 2, 3, 4, 5).with(func(o *Observations) { o.Members = 0 }), SlowConsumer, "no members"},
		"all hang":               {calm.slow(0, 0, 1, 2, 3, 4, 5), SlowConsumer, "committed nothing"},
		"a slow sink":            {short.with(func(o *Observations) { o.Instances = []Instance{{Handling: 8, Sink: 7.6}} }), SlowConsumer, "95.0% of its handling time"},
		"garbage collection":     {short.with(func(o *Observations) { o.Instances = []Instance{{Handling: 1, GC: 1.5}} }), SlowConsumer, "1.5 cores"},
		"churn":                  {short.with(func(o *Observations) { o.Rebalances = 5 }), Rebalancing, "10 s: 5"},
		"one endless rebalance":  {short.with(func(o *Observations) { o.Rebalances, o.Unstable = 1, 1 }), Rebalancing, "100.0%"},
		"a slow leader":          {calm.slow(200, 1, 4).with(func(o *Observations) { o.Brokers[1].Fetch = 0.4 }), SlowBroker, "Broker 1 takes 400 ms"},
		"lag follows the leader": {calm.slow(200, 1, 4).each(func(p *Partition) { p.Owner = fmt.Sprint(p.Number / 3) }), SlowBroker, "Broker 1 leads every"},
		"a distant cluster":      {short.with(func(o *Observations) { o.Brokers = []Broker{{0, 0.3, 0.29}, {1, 0.3, 0.29}} }), UnderCapacity, ""},
		"all alike":              {short, UnderCapacity, "600/s: 15. The topic has 6"},
		"a long catch-up":        {short.each(func(p *Partition) { p.Out = 2000 }), UnderCapacity, "waiting is enough"},
		"one consumer for all":   {short.each(func(p *Partition) { p.Owner = "c" }), UnderCapacity, "3,600/s: 3."},
	} {
		t.Run(name, func(t *testing.T) {
			d := Judge(c.o)
			if text := strings.Join(append(d.Evidence, d.Advice...), "\n"); d.Verdict != c.want || !strings.Contains(text, c.says) {
				t.Errorf("got %s, want %s with %q:\n%s", d.Verdict, c.want, c.says, text)
			}
			if _, err := json.Marshal(d); err != nil {
				t.Error(err)
			}
		})
	}
}

func near(t *testing.T, what string, got *float64, want float64) {
	t.Helper()
	if got == nil {
		t.Errorf("%s never comes; want %v", what, want)
	} else if math.Abs(*got-want) > want/1000 {
		t.Errorf("%s is %v, want %v", what, *got, want)
	}
}

func TestForecastOfTheIncident(t *testing.T) {
	incident := skewed().slow(8000, 7).with(func(o *Observations) { o.RetentionSeconds = 3600 })
	d := Judge(incident)
	if c := d.Forecast; d.HotPartition != 7 || c.Slope != 46_000 || c.Growth != 27_600_000 || c.PartitionsNeeded != 22 || c.DrainSeconds != nil {
		t.Errorf("partition %d, %+v", d.HotPartition, c)
	}
	near(t, "the drain after a rekey", d.Forecast.DrainAfterRekeySeconds, 27_600_000.0/(24*8000-120_000))
	// The consumer is at 8/54 of the time since the start, and so an hour behind after 3600*54/46 s.
	near(t, "the loss by age", d.Forecast.LossSeconds, 3600*54.0/46-600)

	small := incident.with(func(o *Observations) { o.RetentionBytes, o.Partitions[7].RecordBytes = 100*(27_600_000+46_000*60), 100 })
	near(t, "the loss by size", Judge(small).Forecast.LossSeconds, 60)

	d = Judge(incident.with(func(o *Observations) { o.Partitions[7].In, o.Partitions[7].Out = 3000, 12_000 }))
	if !slices.Contains(d.Advice, "At these rates the lag drains in 51 minutes.") || d.Forecast.LossSeconds != nil {
		t.Errorf("%q, %+v", d.Advice, d.Forecast)
	}
}

func TestRatesSeeThroughPeriodicCommits(t *testing.T) {
	var moments []moment
	for second := range int64(13) { // 100 records a second, committed at seconds 1, 6 and 11
		moments = append(moments, moment{
			at: time.Unix(second, 0), ends: map[int32]int64{0: 1000 + 100*second}, committed: map[int32]int64{0: 600 + 500*((second+4)/5)},
		})
	}
	if p := progress(moments, 0, 0); p.In != 100 || p.Out != 100 || p.Lag != 100 || p.LagAtCommit != 0 {
		t.Errorf("%+v", p)
	}
	if p := progress(moments, 0, 2150); p.Deleted != 50 || p.Lag != 50 {
		t.Errorf("after retention: %+v", p)
	}
}

// The group reads 100 records a second and commits every 15 seconds, whether it keeps up or not.
func TestRatesAreRightOrLeftOutInAnyWindow(t *testing.T) {
	for _, backlog := range []int64{0, 50_000} {
		for window := int64(2); window <= 45; window++ {
			for phase := range int64(15) {
				var moments []moment
				for second := phase; second <= phase+window; second++ {
					moments = append(moments, moment{
						at: time.Unix(second, 0), ends: map[int32]int64{0: backlog + 100*second}, committed: map[int32]int64{0: 1500 * (second / 15)},
					})
				}
				p := progress(moments, 0, 0)
				p.LagSeconds = float64(p.Lag) / 100
				d := Judge(Observations{Group: "g", Members: 1, Seconds: float64(window), Partitions: []Partition{p}})
				encoded, err := json.Marshal(d)
				declines := strings.Contains(string(encoded), `"records_out":null`) && len(d.Unseen) > 0
				if err != nil || declines && window >= 30 || !declines && d.Partitions[0].Out != 100 {
					t.Fatalf("a window of %d s from second %d gives %s, %v", window, phase, encoded, err)
				}
			}
		}
	}
}
