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
	"github.com/orderly/orderly/state/query"
)

// shown is how many gaps and held events a terminal gets of one order.
const shown = 10

func age(since time.Time) string { return max(time.Since(since), 0).Round(time.Second).String() }

func freshness(f query.Freshness) string {
	text := fmt.Sprintf("as of %s (%.1fs ago), with %s source records unread and %s not yet sequenced",
		f.AsOf.Format(time.RFC3339), f.AgeSeconds, humanize.Comma(f.SourceUnread), humanize.Comma(f.Unsequenced))
	if f.Problem != "" {
		text += "; the server cannot refresh: " + f.Problem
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
			say("blocked", fmt.Sprintf("in %s for %s, with %d events queued: %s", b.Stage, age(b.Since), b.Waiting, cause(b)))
			if b.TenantWide {
				say("", "the queue is the whole tenant's, so the event that holds it may be another order's")
			}
			if b.QuarantineID != "" {
				say("", "see `orderly quarantine show "+b.QuarantineID+"`, then replay or discard it")
			} else if !b.RetryAt.IsZero() {
				say("", fmt.Sprintf("%d attempts so far, and the next at %s", b.Attempts, b.RetryAt.Format(time.RFC3339)))
			}
		}
		for _, id := range slices.Sorted(maps.Keys(o.Appliers)) {
			say("applier", fmt.Sprintf("%s: %s", id, o.Appliers[id]))
		}
		say("read", freshness(answer.Freshness))
		lines = append(lines, nil)
	}
	return lines[:len(lines)-1]
}

func cause(b query.Block) string {
	if b.Message == "" {
		return b.Reason
	}
	return b.Reason + ": " + cli.Text(b.Message)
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
	waited, why := "-", "-"
	if !o.StuckSince.IsZero() {
		waited = age(o.StuckSince)
	}
	if len(o.Blocked) > 0 {
		why = o.Blocked[0].Reason + " in " + o.Blocked[0].Stage
	} else if len(o.Missing) > 0 {
		why = "missing " + missing(o, 3)
	}
	return []string{cmp.Or(string(o.Tenant), "-"), cmp.Or(string(o.ID), "(all)"), cmp.Or(string(o.Version), "-"), string(o.Status), fmt.Sprint(o.HeldCount), waited, why}
}
