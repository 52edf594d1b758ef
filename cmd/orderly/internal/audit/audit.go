// Package audit is the command that accounts for every record of a pipeline's source.
package audit

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/internal/cli"
)

// Command is `orderly audit`.
type Command struct {
	Audit audit.Config `embed:""`
	JSON  bool         `name:"json" help:"Answer in JSON."`
}

// Run runs the command.
func (c *Command) Run(ctx context.Context, streams *cli.IO) error {
	c.Audit.Progress = streams.Progress
	report, err := audit.Run(ctx, c.Audit)
	streams.Progress("")
	if err != nil {
		return err
	}
	if c.JSON {
		err = cli.JSON(streams, report)
	} else {
		err = show(streams, report)
	}
	if err == nil && !report.Clean {
		return cli.ErrFindings
	}
	return err
}

func show(streams *cli.IO, report *audit.Report) error {
	for _, output := range report.Outputs {
		title := "Source " + report.Source
		if report.Routes != nil {
			title = "Sources " + strings.Join(report.Routes, " and ")
		}
		if output.Read != "" {
			title += " against " + output.Read
		}
		if output.Applier != "" {
			title += " (applier " + output.Applier + ")"
		}
		fmt.Fprintf(streams.Out, "%s\n  %s\n", cli.Text(title), summary(&output.Counts))
		for _, note := range output.Notes {
			fmt.Fprintf(streams.Out, "  Note: %s.\n", cli.Text(note))
		}
		if len(output.Orders) > 0 {
			fmt.Fprintln(streams.Out)
			rows := [][]string{{"TENANT", "ORDER", "ACCOUNT", "EXAMPLES"}}
			for _, o := range output.Orders {
				rows = append(rows, []string{o.Tenant, o.Order, summary(&o.Counts), strings.Join(o.Examples, ", ")})
			}
			if err := streams.Table(rows); err != nil {
				return err
			}
		}
		if output.MoreOrders > 0 {
			fmt.Fprintf(streams.Out, "%d more orders are not listed; --orders sets how many are.\n", output.MoreOrders)
		}
		fmt.Fprintln(streams.Out)
	}
	for _, p := range report.Processors {
		fmt.Fprintf(streams.Out, "Processor %s (its effects are not checked)\n  unread %d, parked %d, postponed %d, quarantined %d\n\n",
			cli.Text(p.Group), p.Unread, p.Parked, p.Postponed, p.Quarantined)
	}
	for _, w := range report.Workers {
		fmt.Fprintf(streams.Out, "Share group %s on %s (its effects are not checked)\n  members %d, backlog %d, oldest job %.0fs, deleted unfinished %d, quarantined %d\n",
			cli.Text(w.ShareGroup), cli.Text(strings.Join(w.Sources, " and ")), w.Members, w.Backlog, w.OldestSeconds, w.Deleted, w.Quarantined)
		for _, line := range w.Lines() {
			fmt.Fprintf(streams.Out, "  %s\n", cli.Text(line))
		}
		fmt.Fprintln(streams.Out)
	}
	_, err := io.WriteString(streams.Out, verdict(report))
	return err
}

func verdict(report *audit.Report) string {
	if report.Clean {
		return "Clean: every record was checked against the destination, and nothing is lost, repeated, reordered or altered.\n"
	}
	var text strings.Builder
	fmt.Fprintf(&text, "NOT CLEAN. Violations: %d.\n", report.Violations())
	for _, need := range report.Needs {
		fmt.Fprintf(&text, "  - %s.\n", cli.Text(need))
	}
	return text.String()
}

func summary(counts *audit.Counts) string {
	var parts []string
	for i, count := range counts.All() {
		if *count.N != 0 || i == 0 {
			parts = append(parts, fmt.Sprintf("%s %d", count.Name, *count.N))
		}
	}
	return strings.Join(parts, ", ")
}
