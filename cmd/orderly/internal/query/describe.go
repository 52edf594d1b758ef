package query

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/query"
)

// shown is how many gaps and held events a terminal gets of one order.
const shown = 10

func age(since time.Time) string { return max(time.Since(since), 0).Round(time.Second).String() }

func freshness(f query.Freshness) string {
	text := fmt.Sprintf("as of %s (%.1fs ago), with %s source records unread and %s not yet sequenced",
		f.AsOf.Format(time.RFC3339), f.AgeSeconds, humanize.Comma(f.SourceUnread), humanize.Comma(f.Unsequenced))
	if f.Problem != "" {
		text += "; the answer may be incomplete: " + f.Problem
	}
	return text
}

// describe returns the labelled lines of a lookup.
func describe(answer query.Answer) (lines [][]string) {
	say := func(label, text string) { lines = append(lines, []string{label, text}) }
	for _, o := range answer.Orders {
		say("order", string(o.ID))
		if o.Tenant != "" {
			say("tenant", string(o.Tenant))
		}
		if o.StuckSince.IsZero() {
			say("status", string(o.Status))
		} else {
			say("status", fmt.Sprintf("%s for %s", o.Status, age(o.StuckSince)))
		}
		if o.Origin == nil {
			say("version", "none released")
		} else {
			say("version", fmt.Sprintf("%s, released %s ago, from %v", o.Version, age(o.ReleasedAt), o.Origin))
		}
		if o.Moved {
			say("warning", "it has come from more than one source partition, and nothing orders two partitions")
		}
		if len(o.Missing) > 0 {
			say("missing", missing(o, shown))
		}
		events := o.HeldEvents[:min(len(o.HeldEvents), shown)]
		for _, e := range events {
			say("held", fmt.Sprintf("%s for %s, from %v", e.Version, age(e.Since), e.Origin))
		}
		if more := o.HeldCount - len(events); more > 0 {
			say("held", humanize.Comma(int64(more))+" more")
		}
		for _, b := range o.Blocked {
			describeBlock(say, b)
		}
		describeQuarantined(say, o)
		if o.Output != "" {
			say("output", string(o.Output))
		}
		for _, id := range slices.Sorted(maps.Keys(o.Appliers)) {
			state := o.Appliers[id]
			say("applier", fmt.Sprintf("%s: %s", id, state))
			if meaning := meanings[state]; meaning != "" {
				say("", meaning)
			} else if slices.Contains(answer.LateAppliers, id) {
				say("", "it did not get all of the pipeline's past, so it may lack earlier versions")
			}
		}
		for _, group := range slices.Sorted(maps.Keys(o.Processors)) {
			describeProcessing(say, group, o.Processors[group])
		}
		say("read", freshness(answer.Freshness))
		lines = append(lines, nil)
	}
	return lines[:len(lines)-1]
}

var meanings = map[query.Delivery]string{
	query.BeforeStart: "this version was never sent to it: it began later, or was moved past it",
	query.LeftOut:     "its --types leave this version out",
	query.Unknown:     "nothing proves that it got this version; `orderly audit` checks the destination",
}

func describeProcessing(say func(label, text string), group string, p query.Processing) {
	say("processor", fmt.Sprintf("%s: %s", group, p.State))
	if p.Row != nil {
		const most = 200
		row := fmt.Sprintf("%.*s", most, *p.Row)
		if len(row) < len(*p.Row) {
			row += "... (`orderly table` shows it whole)"
		}
		say("", "row "+row)
	}
	for _, timer := range p.Timers {
		say("", fmt.Sprintf("timer %s at %s", timer.Name, timer.At.Format(time.RFC3339)))
	}
}

func describeBlock(say func(label, text string), b query.Block) {
	switch {
	case b.PartitionWide:
		say("blocked", fmt.Sprintf("in %s for %s: %s", b.Stage, age(b.Since), cause(b.Reason, b.Message)))
		say("", fmt.Sprintf("the whole partition waits for this; the stage last reported it %s ago", age(b.ReportedAt)))
		return
	case b.Reason == pipeline.ReasonDeferred:
		say("blocked", fmt.Sprintf("in %s for %s, with %d events queued: deferred by the tenant's quota", b.Stage, age(b.Since), b.Waiting))
		return
	}
	say("blocked", fmt.Sprintf("in %s for %s, with %d events queued: %s", b.Stage, age(b.Since), b.Waiting, cause(b.Reason, b.Message)))
	if b.TenantWide {
		say("", "the queue is the whole tenant's, so the event that holds it may be another order's")
	}
	if b.QuarantineID != "" {
		say("", repairAdvice(b.QuarantineID))
	} else if !b.RetryAt.IsZero() {
		say("", fmt.Sprintf("%d attempts so far, and the next at %s", b.Attempts, b.RetryAt.Format(time.RFC3339)))
	}
}

// describeQuarantined leaves out the entries that a block has named.
func describeQuarantined(say func(label, text string), o query.Order) {
	entries := o.Quarantined[:min(len(o.Quarantined), shown)]
	for _, e := range entries {
		if slices.ContainsFunc(o.Blocked, func(b query.Block) bool { return b.QuarantineID == e.ID }) {
			continue
		}
		subject := "an event"
		if e.Version != "" {
			subject = "version " + string(e.Version)
		}
		say("quarantined", fmt.Sprintf("%s in %s for %s: %s", subject, e.Stage, age(e.Since), cause(e.Reason, e.Message)))
		say("", repairAdvice(e.ID))
	}
	if more := o.QuarantinedCount - len(entries); more > 0 {
		say("quarantined", humanize.Comma(int64(more))+" more, which `orderly quarantine list --order` shows")
	}
}

func repairAdvice(id string) string {
	return "see `orderly quarantine show " + id + "`, then replay or discard it"
}

func cause(reason string, message query.Text) string {
	if message == "" {
		return reason
	}
	return reason + ": " + cli.Text(message)
}

func missing(o query.Order, limit int) string {
	var gaps []string
	for _, gap := range o.Missing[:min(len(o.Missing), limit)] {
		if gap.From == gap.To {
			gaps = append(gaps, string(gap.From))
		} else {
			gaps = append(gaps, fmt.Sprintf("%s to %s", gap.From, gap.To))
		}
	}
	if len(o.Missing) > limit {
		gaps = append(gaps, "and more")
	} else if o.HeldCount > len(o.Held) {
		gaps = append(gaps, "and perhaps more")
	}
	return strings.Join(gaps, ", ")
}

// summary returns an order's line in a list.
func summary(o query.Order) []string {
	waited := "-"
	if !o.StuckSince.IsZero() {
		waited = age(o.StuckSince)
	}
	var reasons []string
	for _, b := range o.Blocked {
		reason := b.Reason + " in " + b.Stage
		if b.Message != "" && b.QuarantineID == "" { // the quarantine has the others' messages
			reason += fmt.Sprintf(" (%.120s)", b.Message)
		}
		reasons = append(reasons, reason)
	}
	if len(o.Missing) > 0 {
		reasons = append(reasons, "missing "+missing(o, 3))
	}
	for _, e := range o.Quarantined {
		reason := e.Reason + " in " + e.Stage
		if !slices.Contains(reasons, reason) {
			reasons = append(reasons, reason)
		}
	}
	why := cmp.Or(strings.Join(reasons, "; "), "-")
	return []string{cmp.Or(string(o.Tenant), "-"), cmp.Or(string(o.ID), "(all)"), cmp.Or(string(o.Version), "-"), string(o.Status), fmt.Sprint(o.HeldCount), waited, why}
}
