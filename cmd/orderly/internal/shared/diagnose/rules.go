package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	// One cooperative join already makes two rebalances.
	churnRebalances = 3
	churnShare      = 0.3
	// A hot partition has skewFactor times the mean load of the others.
	skewFactor = 2
	// A slow leader takes slowFetchSeconds, and slowFetchFactor times the best round trip.
	slowFetchSeconds = 0.1
	slowFetchFactor  = 5
)

// unread judges a topic that no group reads, by its keys alone.
func (f *facts) unread() finding {
	const why = "No consumer group reads the topic, so only the spread of its records is judged."
	switch {
	case f.Group != "":
		return finding{}
	case f.skewed():
		return finding{KeySkew, append([]string{why}, f.skewEvidence()...), f.rekeyAdvice()}
	}
	return finding{verdict: Healthy, evidence: []string{why, "No partition has twice the load of the others."}}
}

func (f *facts) rebalancing() finding {
	if f.Rebalances < churnRebalances && f.Unstable < 2*churnShare && (len(f.behind) == 0 || f.Unstable < churnShare) {
		return finding{}
	}
	return finding{Rebalancing,
		[]string{fmt.Sprintf("Rebalances in %s: %d, which took %s of that time.", Span(f.Seconds), f.Rebalances, Percent(f.Unstable)), f.lagEvidence()},
		[]string{"Look for members that crash, restart, or outlast max.poll.interval.ms. Static membership (group.instance.id) lets one restart without a rebalance."}}
}

func (f *facts) healthy() finding {
	if drain := f.forecast.DrainSeconds; drain == nil || *drain > soonSeconds {
		return finding{}
	}
	found := finding{verdict: Healthy, evidence: []string{f.lagEvidence()}}
	if f.skewed() {
		found.evidence = append(found.evidence, f.skewEvidence()...)
		found.advice = []string{"The load is uneven, so that partition will be the first to fall behind."}
	}
	return found
}

func (f *facts) tooFewCommits() finding {
	if f.commits == 0 || count(f.behind, unmeasured) == 0 {
		return finding{}
	}
	found := finding{Unknown,
		[]string{fmt.Sprintf("The group commits too seldom for %s to show how fast it reads.", Span(f.Seconds)), f.lagEvidence()},
		[]string{"Give a --window of three times the group's commit interval."}}
	if f.skewed() {
		found.evidence = append(found.evidence, f.skewEvidence()...)
	}
	return found
}

func (f *facts) stopped() finding {
	switch {
	case f.out > 0:
		return finding{}
	case f.Members == 0:
		return finding{SlowConsumer, []string{"The group has no members and commits nothing.", f.lagEvidence()}, []string{"Start its consumers."}}
	case f.onSlowBrokers() == len(f.behind):
		return finding{}
	}
	return finding{SlowConsumer,
		[]string{fmt.Sprintf("The group has members and committed nothing in %s.", Span(f.Seconds)), f.lagEvidence()},
		[]string{"Look for a sink that is down or a record that keeps failing. If the group commits less often than that, give a longer --window."}}
}

func (f *facts) slowBrokers() (slow []Broker) {
	for _, b := range f.Brokers {
		best := slices.MinFunc(f.Brokers, func(a, b Broker) int { return cmp.Compare(a.Ping, b.Ping) })
		if b.Fetch >= max(slowFetchSeconds, slowFetchFactor*best.Ping) {
			slow = append(slow, b)
		}
	}
	return slow
}

func (f *facts) onSlowBrokers() (n int) {
	for _, b := range f.slowBrokers() {
		n += count(f.behind, func(p Partition) bool { return p.Leader == b.ID })
	}
	return n
}

// broker blames leaders that answer slowly, or one that the lag follows across consumers that otherwise keep up.
func (f *facts) broker() finding {
	found := finding{SlowBroker, nil, []string{"Look at that broker's CPU, disk, network and quotas, and move leaders off it. More consumers will not help."}}
	if slow := f.onSlowBrokers(); 2*slow > len(f.behind) {
		for _, b := range f.slowBrokers() {
			found.evidence = append(found.evidence, fmt.Sprintf("Broker %d takes %s to answer a fetch that need not wait.", b.ID, Span(b.Fetch)))
		}
		found.evidence = append(found.evidence, fmt.Sprintf("%d of the %d partitions that are behind have such a leader.", slow, len(f.behind)), f.lagEvidence())
		return found
	}
	leader := f.hot.Leader
	led := func(p Partition) bool { return p.Leader == leader }
	var witnesses int
	for _, c := range f.consumers {
		if c.behind > 0 && count(f.Partitions, func(p Partition) bool { return p.Owner == c.name && !led(p) && p.Out > 0 }) > 0 {
			witnesses++
		}
	}
	if f.skewed() || witnesses < 2 || count(f.behind, led) < len(f.behind) || 3*len(f.behind) < 2*count(f.Partitions, led) {
		return finding{}
	}
	found.evidence = []string{fmt.Sprintf("Broker %d leads every partition that is behind, and %d of their consumers keep up with other brokers.", leader, witnesses), f.lagEvidence()}
	return found
}

func (f *facts) skewed() bool { return Hot(f.hot.Share, len(f.Partitions)) }

// Hot reports whether a share of a topic's load, from 0 to 1, is too much for one of its partitions.
func Hot(share float64, partitions int) bool {
	return share > 0 && partitions > 1 && share >= skewFactor*(1-share)/float64(partitions-1)
}

// hotIsCause reports whether the hot partition would be behind even with a good consumer to itself.
func (f *facts) hotIsCause() bool {
	if f.hot.In > f.consumers[len(f.consumers)-1].out {
		return true
	}
	outdone := f.hot.In > 0 && slices.ContainsFunc(f.consumers, func(c consumer) bool { return c.name != f.hot.Owner && c.out >= f.hot.In })
	return !outdone && 2*len(f.behind) <= len(f.Partitions)
}

func (f *facts) singleOrder() finding {
	if len(f.Rekey.Top) == 0 || !f.skewed() && len(f.Partitions) > 1 || !f.hotIsCause() {
		return finding{}
	}
	order := f.Rekey.Top[0]
	rate, part := order.Share*f.in, ratio(order.Share, f.hot.Share)
	if tooHot := rate > f.forecast.Capacity && part >= 0.2 || f.hot.In == 0 && part >= 0.5; !tooHot || order.Partition != f.hot.Number {
		return finding{}
	}
	return finding{SingleOrder,
		[]string{fmt.Sprintf("%s %q alone has %s of the records (%s), and a consumer handles %s.",
			f.Rekey.Field, order.Key, Percent(order.Share), Rate(rate), Rate(f.forecast.Capacity)), f.hotEvidence(), f.lagEvidence()},
		[]string{"No rekeying helps, since one order's events run one after another. Look for a producer in a loop or a placeholder id; else make its events cheaper, by batching or by keeping only the latest."}}
}

func (f *facts) keySkew() finding {
	if !f.skewed() || !f.hotIsCause() {
		return finding{}
	}
	return finding{KeySkew, append(f.skewEvidence(), f.hotEvidence(), f.lagEvidence()),
		append([]string{"More consumers will not help: a partition has only one."}, f.rekeyAdvice()...)}
}

// slowConsumer blames a sink or a collector that an instance names, or a consumer that does far less than a peer.
func (f *facts) slowConsumer() finding {
	var evidence []string
	for _, in := range f.Instances {
		if in.Sink >= 0.5 && in.Sink >= 0.7*in.Handling {
			evidence = append(evidence, fmt.Sprintf("Instance %s spends %s of its handling time in the sink, with %.1f of %d workers busy.",
				in.ID, Percent(ratio(in.Sink, in.Handling)), in.Handling, in.Workers))
		} else if in.GC >= 0.5 && in.GC >= in.Handling {
			evidence = append(evidence, fmt.Sprintf("Instance %s spends %.1f cores on garbage collection.", in.ID, in.GC))
		}
	}
	best := f.consumers[len(f.consumers)-1]
	for _, c := range f.consumers {
		// A peer that keeps up may have more to give, so it need only do somewhat more than this one.
		if c.behind > 0 && (3*c.out < best.out || best.behind == 0 && 1.2*c.out < best.out) {
			evidence = append(evidence, fmt.Sprintf("Consumer %q gets %s and handles %s, while %q handles %s.", c.name, Rate(c.in), Rate(c.out), best.name, Rate(best.out)))
		}
	}
	if evidence == nil {
		return finding{}
	}
	return finding{SlowConsumer, append(evidence, f.lagEvidence()),
		[]string{"Look at that consumer's sink, host and garbage collection. The keys are not the cause."}}
}

func (f *facts) underCapacity() finding {
	advice := "Add consumers, or make each record cheaper."
	if f.Members >= len(f.Partitions) {
		advice = "Every partition has its own consumer already: handle each partition's keys in parallel (`apply --workers`), or make each record cheaper."
	}
	if f.forecast.DrainSeconds != nil && f.forecast.LossSeconds == nil {
		advice = "The group is catching up, so waiting is enough. To get there sooner: " + strings.ToLower(advice[:1]) + advice[1:]
	}
	return finding{UnderCapacity,
		[]string{f.lagEvidence(), "No key, consumer or broker explains it. A sink that slows every consumer alike would look the same."}, []string{advice}}
}
