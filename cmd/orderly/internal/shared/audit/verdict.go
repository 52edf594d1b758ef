package audit

import "fmt"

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
		r.Needs = append(r.Needs, p.needs()...)
	}
	for _, w := range r.Workers {
		r.Needs = append(r.Needs, w.needs()...)
	}
	r.Clean = r.Violations() == 0 && len(r.Needs) == 0
}
