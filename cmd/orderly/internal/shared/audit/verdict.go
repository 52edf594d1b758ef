package audit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/topology"
)

// needOutcomes says what each kind of record needs that has yet to reach the destination, or could not be checked.
func (p *pass) needOutcomes() {
	c := &p.report.Counts
	for _, open := range []struct {
		records int64
		text    string
	}{
		{c.InFlight, "are in flight; audit again once the stages have caught up, or give a longer --wait"},
		{c.Deferred, "are deferred by a limit that `orderly admit` shows; audit again once they are through"},
		{c.Held, "are held for a missing version; `orderly orders --stuck` lists their orders"},
		{c.Parked, "are parked behind a failure; `orderly orders --stuck` lists their orders"},
		{c.Quarantined, "are quarantined; replay or discard what `orderly quarantine list` shows"},
		{c.Unchecked, "are not in the output, and what could excuse that is gone; check them by other means"},
	} {
		if open.records > 0 {
			p.need("%d records %s", open.records, open.text)
		}
	}
}

// conclude gives the verdict.
func (r *Report) conclude() {
	r.Needs = []string{}
	for _, output := range r.Outputs {
		for _, need := range output.Needs {
			if len(r.Outputs) > 1 && output.Applier == "" {
				need = fmt.Sprintf("topic %s: %s", output.Read, need)
			} else if len(r.Outputs) > 1 {
				need = fmt.Sprintf("applier %s: %s", output.Applier, need)
			}
			r.Needs = append(r.Needs, need)
		}
	}
	for _, p := range r.Processors {
		r.Needs = append(r.Needs, fmt.Sprintf("processor %s has %d quarantined records, which park their orders; "+
			"replay or discard what `orderly quarantine list` shows", p.Group, p.Quarantined))
	}
	r.Clean = r.Violations() == 0 && len(r.Needs) == 0
}

// stuckProcessors returns the user's own stages that have open quarantine entries. Every parked order has one.
func stuckProcessors(ctx context.Context, records *topology.Catalog) (stuck []Processor, err error) {
	stages, err := records.Stages()
	if err != nil {
		return nil, err
	}
	name := records.Name
	shipped := []string{topology.RekeyGroup(name), topology.SequenceGroup(name), topology.RouteGroup(name)}
	appliers, err := records.Appliers()
	if err != nil {
		return nil, err
	}
	for _, applier := range appliers {
		shipped = append(shipped, topology.ApplyGroup(name, applier.ID))
	}
	for _, stage := range stages {
		if slices.Contains(shipped, stage.Group) {
			continue
		}
		open, err := records.OpenEntries(ctx, func(q *formats.Quarantined) bool { return q.Stage == stage.Group })
		if err != nil {
			return nil, err
		}
		if len(open) > 0 {
			stuck = append(stuck, Processor{Group: stage.Group, Quarantined: int64(len(open))})
		}
	}
	slices.SortFunc(stuck, func(a, b Processor) int { return strings.Compare(a.Group, b.Group) })
	return stuck, nil
}
