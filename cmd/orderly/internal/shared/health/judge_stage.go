package health

import (
	"cmp"
	"fmt"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/lag"
	"github.com/orderly/orderly/internal/catalog"
)

// stageCase is one stage before the judge.
type stageCase struct {
	judge
	subject
	facts stageFacts
	*report
	// live are the instances that report, and worst is the input that has waited longest.
	live  []instance
	worst input
}

func (j judge) stage(s subject, facts stageFacts) report {
	r := report{part: s.part()}
	if facts.err != nil {
		r.add(unchecked("", s.Group+" could not be checked.", facts.err))
		return r
	}
	r.part.Instances = facts.members
	c := stageCase{judge: j, subject: s, facts: facts, report: &r, worst: j.inputs(&r, facts.inputs, facts.at)}
	for _, in := range facts.instances {
		if in.silence < lag.SilentAfter {
			c.live = append(c.live, in)
		}
	}
	c.waits()
	// The first of these that applies explains the rest.
	for _, rule := range []func() bool{c.standingBy, c.down, c.failing, c.restarting, c.replaying, c.starting, c.throttled, c.slowSink, c.stuck, c.lagging} {
		found := rule()
		if found {
			break
		}
	}
	c.unreported()
	return r
}

func (c *stageCase) backlog() string { return behind(c.report.part.Lag, "event") }

func (c *stageCase) diagnose() string {
	if c.worst.topic == "" {
		return ""
	}
	return c.command("diagnose", "--source", c.worst.topic, "--group", c.Group)
}

func (c *stageCase) standingBy() bool {
	if c.standsBy {
		c.add(Finding{
			Cause: StandingBy, Summary: c.Group + " stands by for a handback, and reads nothing." + c.backlog(),
			Advice: "If the handback is done, the old group has the source and this is as it should be. If it was killed, run it again.",
		})
	}
	return c.standsBy
}

// failure returns the oldest failure that is committed with the stage's offsets, or nil.
func (c *stageCase) failure() (oldest *catalog.Failure) {
	for _, in := range c.facts.inputs {
		if f := in.failure; f != nil && (oldest == nil || f.Since.Before(oldest.Since)) {
			oldest = f
		}
	}
	return oldest
}

func (c *stageCase) down() bool {
	f := Finding{Cause: StageDown}
	if failure := c.failure(); failure != nil {
		f.Detail = "its last error: " + failure.Error
	}
	var silent *instance
	for _, in := range c.facts.instances {
		if in.silence >= lag.SilentAfter {
			silent = &in
		}
	}
	switch {
	case c.Table == "":
		f.Summary = c.Group + " is down: it has not got through its first start."
		f.Advice = "Its log says what it waits for, or why it stopped."
		c.doubtful = true
	case c.facts.members == 0:
		f.Summary = c.Group + " is down: no instance is running." + c.backlog()
		f.Advice = "Start it with its usual flags, and it goes on from its last commit. If it stopped by itself, the last line of its log says why."
	case silent != nil:
		f.Summary = fmt.Sprintf("%s is down, in whole or part: an instance has been silent for %s.%s", c.Group, Span(silent.silence), c.backlog())
		f.Detail = cmp.Or(f.Detail, "instance "+silent.Instance)
		f.Advice = "It is dead, frozen, cut off from Kafka or held up in a rebalance. Read its log, and restart it, which is safe."
		c.doubtful = true
	default:
		return false
	}
	if silent != nil {
		f.Since = silent.At
	}
	c.add(f)
	return true
}

func (c *stageCase) failing() bool {
	failure := c.failure()
	if failure == nil || failure.At.Sub(failure.Since) < failingAfter {
		return false
	}
	// A failure stays with its offset until that is committed again, also after a restart that has cured it.
	for _, in := range c.live {
		if in.At.Sub(failure.At) >= lag.SilentAfter {
			return false
		}
	}
	f := Finding{Cause: Stalled, Since: failure.Since, Detail: failure.Error, Command: c.command("orders", "--status", "parked")}
	lasted := Span(failure.At.Sub(failure.Since))
	if c.applier.Sink != "" {
		f.Cause, f.Summary = SinkDown, fmt.Sprintf("%s cannot deliver: its sink has been failing for %s.%s", c.Group, lasted, c.backlog())
		f.Advice = "Mend the sink. Nothing is lost, and delivery goes on by itself."
	} else {
		f.Summary = fmt.Sprintf("%s is stuck: a record has been failing for %s.%s", c.Group, lasted, c.backlog())
		f.Advice = "Mend what the error names. The record is tried again until it succeeds."
	}
	if c.kind == Processor || c.kind == Rekey {
		f.Command = c.diagnose() // its keys need not be orders
	}
	c.add(f)
	return true
}

func (c *stageCase) restarting() bool {
	for _, in := range c.live {
		if r := in.Restarts; r != nil && r.At.Sub(r.Since) >= failingAfter && in.At.Sub(r.At) < lag.SilentAfter {
			c.add(Finding{
				Cause: Stalled, Since: r.Since, Detail: r.Error, Summary: c.Group + " keeps starting over from its last commit." + c.backlog(),
				Advice: "Mend what the error names. Nothing is lost, and the stage goes on by itself.",
			})
			return true
		}
	}
	return false
}

func (c *stageCase) starting() bool {
	for _, in := range c.live {
		if waited := in.At.Sub(in.Joined); in.Starting != "" && waited >= c.MaxWait {
			c.add(Finding{
				Cause: Stalled, Since: in.Joined, Detail: in.Starting,
				Summary: fmt.Sprintf("%s has an instance that has been starting for %s.%s", c.Group, Span(waited), c.backlog()),
				Advice:  "A large table takes time to restore. For anything else, read the instance's log.",
			})
			return true
		}
	}
	return false
}

func (c *stageCase) throttled() bool {
	var share float64
	for _, in := range c.live {
		share = max(share, lag.Share(in.Throttled, in.Window))
	}
	return c.judge.throttled(c.report, share, "event")
}

func (c *stageCase) lags() bool { return c.worst.Events > 0 && c.worst.Waited >= c.MaxLag }

// replaying is a finding only once new events have waited for the replay.
func (c *stageCase) replaying() bool {
	if !c.replay.Running() || !c.lags() {
		return false
	}
	c.add(Finding{
		Cause: Replaying, Summary: c.Group + " is delivering old events again, and new ones wait for that." + c.backlog(),
		Detail:  fmt.Sprintf("%d of %d partitions have finished the replay", len(c.replay.Done), c.replay.Partitions),
		Advice:  "It goes on by itself. The same command with --cancel ends the replay early.",
		Command: c.command("replay", "--applier", c.applier.ID, "--status"),
	})
	return true
}

// longestStuck returns the partition that has stood still for longest, or nil.
func (c *stageCase) longestStuck() (stuck *catalog.Stuck, lasted time.Duration) {
	for _, in := range c.live {
		if s := in.Stuck; s != nil && in.At.Sub(s.Since) > lasted {
			stuck, lasted = s, in.At.Sub(s.Since)
		}
	}
	return stuck, lasted
}

func (c *stageCase) slowSink() bool {
	if c.applier.Sink == "" {
		return false
	}
	f := Finding{Cause: SinkSlow, Summary: c.Group + " is held back by a slow sink." + c.backlog(), Command: c.diagnose()}
	f.Advice = "Look at the sink's own load. If it has room, raise the applier's --workers."
	var busy float64
	var spent time.Duration
	var calls int64
	for _, in := range c.live {
		busy, spent, calls = max(busy, float64(in.Sink)/float64(max(in.Window, 1))), spent+in.Sink, calls+in.SinkCalls
	}
	stuck, lasted := c.longestStuck()
	switch {
	case c.lags() && busy >= 0.5 && calls > 0:
		f.Detail = fmt.Sprintf("a call takes %v on average", (spent / time.Duration(calls)).Round(time.Millisecond))
	case stuck != nil && stuck.Unfinished && (c.lags() || lasted >= c.MaxWait):
		f.Detail = fmt.Sprintf("a call has had no answer for at least %s", Span(lasted))
	default:
		return false
	}
	c.add(f)
	return true
}

func (c *stageCase) stuck() bool {
	stuck, lasted := c.longestStuck()
	// An instance sees its standstill up to two reports late, which the lag makes up for.
	long := lasted >= c.MaxWait || c.lags() && lasted+2*catalog.VitalsEvery >= c.MaxWait
	if stuck == nil || !long || !stuck.Unfinished && c.worst.Events == 0 {
		return false
	}
	f := Finding{
		Cause: Stalled, Since: stuck.Since, Command: c.diagnose(),
		Summary: fmt.Sprintf("%s is stuck: partition %d has not moved for %s.%s", c.Group, stuck.Partition, Span(lasted), c.backlog()),
		Detail:  "no error is reported, so a handler or a commit has not returned",
		Advice:  "Read its log. SIGQUIT prints where its goroutines are and ends it, and a restart is safe.",
	}
	if len(stuck.Key) > 0 {
		f.Detail = fmt.Sprintf("the handler of %s has not finished", nameOf(stuck.Key))
	}
	c.add(f)
	return true
}

func (c *stageCase) lagging() bool {
	if c.lags() {
		c.add(Finding{
			Cause: Lagging, Summary: fmt.Sprintf("%s is behind in %s.%s", c.Group, c.worst.topic, c.backlog()), Command: c.diagnose(),
			Advice: "The diagnosis says whether the lag drains, and what holds the stage back.",
		})
	}
	return c.lags()
}

// unreported keeps a stage from passing for well while some of its partitions have no running instance's word for that.
func (c *stageCase) unreported() {
	if c.standsBy || c.facts.members == 0 || len(c.live) < len(c.facts.instances) {
		return
	}
	var covered int32
	for _, in := range c.live {
		if in.Starting == "" {
			covered += in.Partitions
		}
	}
	if covered >= c.Topics[c.Table].Partitions && !c.facts.rebalancing {
		return
	}
	f := unchecked("", c.Group+" is starting or rebalancing, so not all of its partitions have reported.", nil)
	if len(c.live) == 0 {
		f.Summary = c.Group + " has not reported how it is."
		f.Advice = "It is starting, or it is of an older release, which does not report. Then only its members, lag and failures are known."
	}
	c.doubtful = true
	c.add(f)
}
