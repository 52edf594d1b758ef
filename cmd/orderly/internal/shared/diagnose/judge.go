package diagnose

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// Verdict is the cause of a group's lag.
type Verdict string

// The verdicts.
const (
	Healthy       Verdict = "healthy"
	KeySkew       Verdict = "key_skew"
	SingleOrder   Verdict = "single_order"
	SlowConsumer  Verdict = "slow_consumer"
	Rebalancing   Verdict = "rebalancing"
	SlowBroker    Verdict = "broker"
	UnderCapacity Verdict = "under_capacity"
	// FailingJobs is for a share group whose workers fail every job.
	FailingJobs Verdict = "failing_jobs"
	// Unknown is for a group that is behind, and commits too seldom for the window to show its rates.
	Unknown Verdict = "unknown"
)

// Diagnosis is a verdict, with what it rests on and what follows from it.
type Diagnosis struct {
	Verdict Verdict `json:"verdict"`
	// HotPartition is the busiest of the partitions that are behind, or else of all.
	HotPartition int32    `json:"hot_partition"`
	Evidence     []string `json:"evidence"`
	Advice       []string `json:"advice"`
	Forecast     Forecast `json:"forecast"`
	Observations
}

const (
	// commitSeconds is Kafka's default commit interval with a margin: lag that young may just be uncommitted.
	commitSeconds = 6
	// toleratedSeconds of work, and toleratedRecords, may be unread right after a commit.
	toleratedSeconds = 1
	toleratedRecords = 10
	// A backlog that drains within soonSeconds is no fault.
	soonSeconds = 15
)

// facts are the observations, arranged for the rules.
type facts struct {
	Observations
	behind  []Partition
	hot     Partition
	in, out float64
	// commits is the most that were seen in any partition.
	commits int
	// consumers are the owners, the one that commits least first. Partitions without an owner count as one.
	consumers []consumer
	forecast  Forecast
}

type consumer struct {
	name    string
	in, out float64
	// behind counts its partitions that are behind, and backlogOut is its rate in those.
	behind     int
	backlogOut float64
}

// finding is a rule's answer. The zero value says that the rule does not apply.
type finding struct {
	verdict          Verdict
	evidence, advice []string
}

// Judge returns the verdict on observations, which have one partition at least.
func Judge(o Observations) *Diagnosis {
	if o.Share != nil {
		return judgeShare(o)
	}
	f := arrange(o)
	var found finding
	// The order matters: churn and a slow leader also slow consumers down, and a hot key overloads its consumer.
	for _, rule := range []func() finding{f.unread, f.rebalancing, f.healthy, f.tooFewCommits, f.stopped, f.broker, f.singleOrder, f.keySkew, f.slowConsumer, f.underCapacity} {
		found = rule()
		if found.verdict != "" {
			break
		}
	}
	return &Diagnosis{
		Verdict: found.verdict, HotPartition: f.hot.Number, Forecast: f.forecast, Observations: f.Observations,
		Evidence: found.evidence, Advice: append(append([]string{}, found.advice...), f.outlook()...),
	}
}

func arrange(o Observations) *facts {
	o.Partitions = slices.Clone(o.Partitions)
	f := &facts{Observations: o}
	patience := float64(commitSeconds)
	for _, p := range o.Partitions {
		f.commits = max(f.commits, p.Commits)
		if p.Commits >= 3 { // the group shows how often it commits
			patience = min(patience, max(2*o.Seconds/float64(p.Commits), 2*toleratedSeconds))
		}
	}
	for i := range o.Partitions {
		p := &o.Partitions[i]
		p.Unmeasured = f.isUnmeasured(*p)
		if p.Unmeasured {
			p.Out = 0
		}
		p.Behind = isBehind(*p, patience, o.Seconds)
		if p.Unmeasured && !p.Behind && f.commits > 0 {
			p.Out = p.In // for the rules: it keeps up
		}
		if o.Group != "" {
			p.Slope = p.In - p.Out
		}
		f.in, f.out = f.in+p.In, f.out+p.Out
		at := slices.IndexFunc(f.consumers, func(c consumer) bool { return c.name == p.Owner })
		if at < 0 {
			at, f.consumers = len(f.consumers), append(f.consumers, consumer{name: p.Owner})
		}
		c := &f.consumers[at]
		c.in, c.out = c.in+p.In, c.out+p.Out
		if p.Behind {
			c.behind, c.backlogOut, f.behind = c.behind+1, c.backlogOut+p.Out, append(f.behind, *p)
		}
	}
	slices.SortStableFunc(f.consumers, func(a, b consumer) int { return cmp.Compare(a.out, b.out) })
	among := f.behind
	if len(among) == 0 {
		among = o.Partitions
	}
	f.hot = slices.MaxFunc(among, func(a, b Partition) int { return cmp.Or(cmp.Compare(a.Share, b.Share), cmp.Compare(a.Lag, b.Lag)) })
	f.forecast = f.foresee()
	f.noteUnseen()
	return f
}

// isUnmeasured reports whether a partition's rate cannot be told: one commit covers an unknown time, and none may
// mean that the next is still to come. If the group commits often elsewhere, few commits mean little work.
func (f *facts) isUnmeasured(p Partition) bool {
	if p.Commits == 0 {
		return f.commits < 2 && f.Members > 0 && p.Lag > 0 && !p.LastOnly
	}
	return p.Commits == 1 && f.commits < 3
}

func unmeasured(p Partition) bool { return p.Unmeasured }

func (f *facts) noteUnseen() {
	f.Unseen = slices.Clone(f.Unseen)
	if n := count(f.Partitions, unmeasured); n > 0 {
		f.Unseen = append(f.Unseen, fmt.Sprintf("How fast the group reads %d of the partitions: it committed there less than twice in %s. Give a longer --window.", n, Span(f.Seconds)))
	}
	if n := count(f.Partitions, func(p Partition) bool { return p.LastOnly }); n > 0 {
		f.Unseen = append(f.Unseen, fmt.Sprintf("Whether the last record of %d of the partitions was handled. The group's offset is at it: "+
			"either it commits the last offset that it read, not the next, or that one record is stuck.", n))
	}
}

// isBehind tells real lag from the sawtooth of periodic commits.
func isBehind(p Partition, patience, window float64) bool {
	if p.LastOnly {
		return false
	}
	if p.Commits > 0 && float64(p.LagAtCommit) > max(toleratedSeconds*max(p.In, p.Out), toleratedRecords) {
		return p.Lag > 0
	}
	// Producers may set old timestamps, so the offsets must agree that the lag is old.
	predatesWindow := p.Commits == 0 && float64(p.Lag) > math.Round(p.In*window)
	return p.LagSeconds > patience && (predatesWindow || float64(p.Lag) > max(patience*p.In, toleratedRecords))
}

func count(partitions []Partition, is func(Partition) bool) (n int) {
	for _, p := range partitions {
		if is(p) {
			n++
		}
	}
	return n
}
