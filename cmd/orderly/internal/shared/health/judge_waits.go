package health

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/pipeline"
)

// waited is the queues of one cause, described by the oldest.
type waited struct {
	catalog.Wait
	lasted time.Duration
}

// causeOf is empty for a wait that is meant, such as a delay or a processor's own.
func causeOf(w catalog.Wait) Cause {
	switch {
	case w.Parked:
		return Parked
	case w.Kind == formats.Deferred:
		return Quota
	case w.Kind == formats.Held && w.Reason == reasons.Gap:
		return Gap
	case w.Kind == formats.Blocked && w.Reason == pipeline.ReasonRetrying:
		return Retrying
	}
	return ""
}

// waits finds what is stuck in the stage's queues. A stage that is down has changed nothing since its last report.
func (c *stageCase) waits() {
	byCause, waiting := map[Cause]waited{}, &c.report.part.Waiting
	for _, in := range c.facts.instances {
		waiting.Held, waiting.Blocked = waiting.Held+in.Entries[formats.Held], waiting.Blocked+in.Entries[formats.Blocked]
		waiting.Deferred += in.Entries[formats.Deferred]
		for _, w := range in.Waits {
			sum, next := byCause[causeOf(w)], waited{w, in.At.Sub(w.Since)}
			keys := sum.Keys + w.Keys
			if sum.Keys == 0 || next.lasted > sum.lasted {
				sum = next
			}
			sum.Keys = keys
			byCause[causeOf(w)] = sum
		}
	}
	c.parked = byCause[Parked].Keys
	for cause, describe := range map[Cause]func(waited) Finding{Parked: c.parkedOrders, Gap: c.gap, Retrying: c.retrying, Quota: c.quota} {
		if w, ok := byCause[cause]; ok && (cause == Parked || w.lasted >= c.MaxWait) {
			f := describe(w)
			f.Cause, f.Since = cause, w.Since
			c.add(f)
		}
	}
}

// keys counts what a stage's queues are for. A processor's keys need not be orders.
func (c *stageCase) keys(n int64) string {
	if c.kind == Processor {
		return count(n, "key")
	}
	return count(n, "order")
}

// example names a wait's key, with its message.
func example(w waited, message string) string {
	if w.Key == nil {
		return message
	}
	return strings.TrimSuffix(nameOf(w.Key)+": "+message, ": ")
}

func (c *stageCase) parkedOrders(w waited) Finding {
	return Finding{
		Summary: fmt.Sprintf("%s has %s parked behind a failure, the oldest for %s.", c.Group, c.keys(w.Keys), Span(w.lasted)),
		Detail:  example(w, strings.TrimSuffix(w.Reason+": "+w.Message, ": ")), Command: c.command("quarantine list"),
		Advice: "Mend the cause and replay the quarantine entry. The events behind it then follow in sequence.",
	}
}

func (c *stageCase) gap(w waited) Finding {
	return Finding{
		Summary: fmt.Sprintf("%s has a gap in %s, held for a missing version, the oldest for %s.", c.Group, c.keys(w.Keys), Span(w.lasted)),
		Detail:  example(w, ""), Command: c.explain(w.Key, "held"),
		Advice: "See which version is missing, and whether it is in the quarantine or still on its way. If not, have the producer send it. " +
			"If retention had deleted the orders' first versions before the pipeline started, see --first-wait.",
	}
}

func (c *stageCase) retrying(w waited) Finding {
	return Finding{
		Summary: fmt.Sprintf("%s keeps retrying %s, the oldest for %s.", c.Group, c.keys(w.Keys), Span(w.lasted)),
		Detail:  example(w, w.Message), Command: c.explain(w.Key, "parked"),
		Advice: "Mend what the error names. The retries go on by themselves.",
	}
}

func (c *stageCase) quota(w waited) Finding {
	f := Finding{Summary: fmt.Sprintf("%s has deferred %s for a quota, and has been doing so for %s.", c.Group, count(c.report.part.Waiting.Deferred, "event"), Span(w.lasted))}
	if w.Key != nil {
		f.Detail = fmt.Sprintf("%q is over its quota", w.Key)
	}
	if c.kind == Apply {
		f.Command = c.command("admit", "--id", cmp.Or(c.applier.ID, "main"))
		f.Advice = "Nothing is lost. Raise or lift the tenant's quota only if the sink has room."
	}
	return f
}
