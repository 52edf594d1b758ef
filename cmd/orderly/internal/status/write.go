package status

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/health"
	"github.com/orderly/orderly/internal/cli"
)

var headlines = map[health.State]string{health.Well: "well", health.Unwell: "NOT WELL", health.Unknown: "UNKNOWN"}

// write shows the verdict first, then each finding, and last the parts.
func write(streams *cli.IO, v health.Verdict) error {
	out := streams.Out
	if _, err := fmt.Fprintf(out, "Pipeline %s is %s, as of %s.\n", v.Name, headlines[v.State], v.At.Format(time.RFC3339)); err != nil {
		return err
	}
	for _, f := range v.Findings {
		fmt.Fprintf(out, "\n%s: %s\n", f.Cause.Words(), cli.Text(f.Summary))
		for _, line := range [][2]string{{"seen", f.Detail}, {"do", f.Advice}, {"next", f.Command}} {
			if line[1] != "" {
				fmt.Fprintf(out, "  %-5s %s\n", line[0], cli.Text(line[1]))
			}
		}
	}
	if len(v.Parts) == 0 {
		return nil
	}
	rows := [][]string{{"GROUP", "STATE", "INSTANCES", "LAG", "OLDEST", "HELD", "BLOCKED", "DEFERRED", "QUARANTINED"}}
	for _, p := range v.Parts {
		row := []string{p.Group, p.Activity, fmt.Sprint(p.Instances), "?", "?"}
		if p.Lag != nil {
			row[3], row[4] = p.Lag.String(), health.Span(p.Lag.Age())
		}
		for _, n := range []int64{p.Waiting.Held, p.Waiting.Blocked, p.Waiting.Deferred, p.Waiting.Quarantined} {
			row = append(row, humanize.Comma(n))
		}
		rows = append(rows, row)
	}
	fmt.Fprintln(out)
	if err := streams.Table(rows); err != nil {
		return err
	}
	for _, p := range v.Parts {
		if p.Jobs != nil {
			fmt.Fprintf(out, "\nShare group %s\n", cli.Text(p.Jobs.ShareGroup))
			for _, line := range p.Jobs.Lines() {
				fmt.Fprintf(out, "  %s\n", cli.Text(line))
			}
		}
	}
	return nil
}
