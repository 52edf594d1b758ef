// Package diagnose is `orderly diagnose`: why a consumer group lags, and what to do.
package diagnose

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/diagnose"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
)

// Command is the command's flags.
type Command struct {
	Cluster pipeline.Address `embed:""`
	diagnose.Config
	JSON bool `help:"Answer in JSON."`
}

// Run runs the command. Every verdict is an answer, so none is a failure.
func (c *Command) Run(ctx context.Context, streams *cli.IO) error {
	cluster, err := kafka.Dial(ctx, c.Cluster.Config)
	if err != nil {
		return err
	}
	defer cluster.Close()
	c.Progress = streams.Progress
	d, err := c.Diagnose(ctx, cluster)
	streams.Progress("")
	switch {
	case ctx.Err() != nil:
		return errors.New("stopped before the end of the window")
	case err != nil:
		return err
	case c.JSON:
		return cli.JSON(streams, d)
	}
	return Write(streams, d)
}

// Write shows a diagnosis on a terminal: the measurements, and last the verdict.
func Write(streams *cli.IO, d *diagnose.Diagnosis) error {
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(streams.Out, "\n%s\n", title)
		}
		for _, line := range lines {
			fmt.Fprintf(streams.Out, "  %s\n", cli.Text(line))
		}
	}
	fmt.Fprintf(streams.Out, "Topic %s, group %q, for %s: members %d, rebalances %d, records sampled %s\n",
		cli.Text(d.Topic), d.Group, diagnose.Span(d.Seconds), d.Members, d.Rebalances, diagnose.Count(float64(d.Sampled)))
	section("Other groups that read it, for --group:", d.OtherGroups)
	for _, rows := range [][][]string{partitions(d), keys(d), instances(d)} {
		if len(rows) > 1 {
			fmt.Fprintln(streams.Out)
			if err := streams.Table(rows); err != nil {
				return err
			}
		}
	}
	section("Cannot see:", d.Unseen)
	section("Verdict: "+string(d.Verdict), d.Evidence)
	section("What to do:", d.Advice)
	return nil
}

func partitions(d *diagnose.Diagnosis) [][]string {
	rows := [][]string{{"PARTITION", "IN", "BYTES IN", "OUT", "LAG", "SLOPE", "LAG AGE", "LEADER", "OWNER"}}
	for _, p := range d.Partitions {
		number := fmt.Sprint(p.Number)
		if p.Behind {
			number += " behind"
		}
		out, slope := diagnose.Rate(p.Out), diagnose.Count(p.Slope)+"/s"
		if p.Unmeasured {
			out, slope = "?", "?"
		}
		rows = append(rows, []string{
			number, diagnose.Rate(p.In), humanize.Bytes(uint64(max(p.BytesIn, 0))) + "/s", out, diagnose.Count(float64(p.Lag)),
			slope, diagnose.Span(p.LagSeconds), fmt.Sprint(p.Leader), p.Owner,
		})
	}
	return rows
}

func keys(d *diagnose.Diagnosis) [][]string {
	rows := [][]string{{"HEAVIEST KEY", "RECORDS", "PARTITION", "HEAVIEST BY BYTES", "BYTES"}}
	for i := range min(len(d.TopKeys), len(d.TopKeysByBytes), 5) {
		k, b := d.TopKeys[i], d.TopKeysByBytes[i]
		rows = append(rows, []string{k.Key, diagnose.Percent(k.Share), fmt.Sprint(k.Partition), b.Key, diagnose.Percent(b.Share)})
	}
	return rows
}

func instances(d *diagnose.Diagnosis) [][]string {
	rows := [][]string{{"INSTANCE", "WORKERS", "HANDLERS", "SINK", "GC", "HANDLER TIME BY KEY"}}
	spent := func(seconds float64) string { return diagnose.Span(seconds) + "/s" }
	for _, in := range d.Instances {
		var keys []string
		for _, k := range in.Keys {
			keys = append(keys, cli.Text(k.Key)+" "+spent(k.Handling))
		}
		rows = append(rows, []string{in.ID, fmt.Sprint(in.Workers), spent(in.Handling), spent(in.Sink), spent(in.GC), strings.Join(keys, ", ")})
	}
	return rows
}
