package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/orderly/orderly/internal/cli"
)

// Write shows a diagnosis on a terminal: the measurements, and last the verdict.
func Write(streams *cli.IO, d *Diagnosis) error {
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(streams.Out, "\n%s\n", title)
		}
		for _, line := range lines {
			fmt.Fprintf(streams.Out, "  %s\n", cli.Text(line))
		}
	}
	if s := d.Share; s != nil {
		fmt.Fprintf(streams.Out, "Topic %s, share group %q, for %s: members %d, backlog %s, oldest job %s\n",
			cli.Text(d.Topic), d.Group, Span(d.Seconds), d.Members, Count(float64(s.Backlog)), Span(s.OldestSeconds))
	} else if d.Group == "" {
		fmt.Fprintf(streams.Out, "Topic %s, which no group reads, for %s: records sampled %s\n", cli.Text(d.Topic), Span(d.Seconds), Count(float64(d.Sampled)))
	} else {
		fmt.Fprintf(streams.Out, "Topic %s, group %q, for %s: members %d, rebalances %d, records sampled %s\n",
			cli.Text(d.Topic), d.Group, Span(d.Seconds), d.Members, d.Rebalances, Count(float64(d.Sampled)))
	}
	if d.Share != nil && d.Share.Jobs != nil {
		section("Workers:", d.Share.Jobs.Lines())
	}
	section("Other groups that read it, for --group:", d.OtherGroups)
	for _, rows := range [][][]string{partitionRows(d), keyRows(d), instanceRows(d)} {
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

// spreadRows is for a topic that no group reads, and so has no lag.
func spreadRows(d *Diagnosis) [][]string {
	rows := [][]string{{"PARTITION", "RECORDS", "IN", "BYTES IN", "LEADER"}}
	for _, p := range d.Partitions {
		rows = append(rows, []string{fmt.Sprint(p.Number), Percent(p.Share), Rate(p.In), byteRate(p.BytesIn), fmt.Sprint(p.Leader)})
	}
	return rows
}

func byteRate(perSecond float64) string { return humanize.Bytes(uint64(max(perSecond, 0))) + "/s" }

func partitionRows(d *Diagnosis) [][]string {
	if d.Group == "" {
		return spreadRows(d)
	}
	rows := [][]string{{"PARTITION", "IN", "BYTES IN", "OUT", "LAG", "SLOPE", "LAG AGE", "LEADER", "OWNER"}}
	for _, p := range d.Partitions {
		number := fmt.Sprint(p.Number)
		if p.Behind {
			number += " behind"
		}
		out, slope := Rate(p.Out), Count(p.Slope)+"/s"
		if p.Unmeasured {
			out, slope = "?", "?"
		}
		rows = append(rows, []string{
			number, Rate(p.In), byteRate(p.BytesIn), out, Count(float64(p.Lag)),
			slope, Span(p.LagSeconds), fmt.Sprint(p.Leader), p.Owner,
		})
	}
	for i := 0; d.Share != nil && i < len(rows); i++ {
		rows[i] = slices.Delete(rows[i][:len(rows[i])-1], 2, 3) // a share group has no owners, and bytes are not sampled
	}
	return rows
}

func keyRows(d *Diagnosis) [][]string {
	rows := [][]string{{"HEAVIEST KEY", "RECORDS", "PARTITION", "HEAVIEST BY BYTES", "BYTES"}}
	for i := range min(len(d.TopKeys), len(d.TopKeysByBytes), 5) {
		k, b := d.TopKeys[i], d.TopKeysByBytes[i]
		rows = append(rows, []string{k.Key, Percent(k.Share), fmt.Sprint(k.Partition), b.Key, Percent(b.Share)})
	}
	return rows
}

func instanceRows(d *Diagnosis) [][]string {
	rows := [][]string{{"INSTANCE", "WORKERS", "HANDLERS", "SINK", "GC", "HANDLER TIME BY KEY"}}
	spent := func(seconds float64) string { return Span(seconds) + "/s" }
	for _, in := range d.Instances {
		var keys []string
		for _, k := range in.Keys {
			keys = append(keys, cli.Text(k.Key)+" "+spent(k.Handling))
		}
		rows = append(rows, []string{in.ID, fmt.Sprint(in.Workers), spent(in.Handling), spent(in.Sink), spent(in.GC), strings.Join(keys, ", ")})
	}
	return rows
}
