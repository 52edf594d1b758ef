// Package run is `orderly run`: the whole pipeline on a file, with an embedded broker.
package run

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/eventfile"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/processors/sink"
)

// Command is the command's flags.
type Command struct {
	File   string `arg:"" help:"JSON Lines, one JSON array or a dump of a topic, gzipped or not; - is standard input."`
	Out    string `placeholder:"FILE" help:"Write the released events here, not to standard output."`
	Report string `placeholder:"FILE" help:"Write the counts here, as JSON."`
	Name   string `default:"orders" help:"The pipeline's name, which names a sink's table."`
	eventfile.Options
	codecs.Schema
	Registry  conn.Registry `embed:""`
	FirstWait time.Duration `group:"Events" placeholder:"DURATION" help:"If set, an order whose first version is not in the file starts at its lowest."`
	Sink      sink.Config   `embed:"" group:"Destination"`

	AllowCleartextSecrets bool `group:"Destination" help:"Allow the sink's or the registry's credentials to leave this machine without TLS."`
}

func (c *Command) timeouts() sequence.Timeouts {
	// The whole file is in the source before the wait begins, so its length changes nothing.
	return sequence.Timeouts{FirstWait: min(c.FirstWait, time.Millisecond)}
}

// Validate reports settings that cannot work, by flag.
func (c *Command) Validate() error {
	_, err := c.Parser()
	if c.Sink.URL != "" && err == nil {
		_, err = sink.New(c.Sink.Allowing(c.AllowCleartextSecrets))
	}
	for _, output := range []string{c.Out, c.Report} {
		in, _ := os.Stat(c.File)
		if out, _ := os.Stat(output); os.SameFile(in, out) {
			return fmt.Errorf("%s is the input, and would be overwritten; choose another file", output)
		}
	}
	if c.Out != "" && c.Out == c.Report {
		return errors.New("--out and --report are the same file")
	}
	return errors.Join(err, catalog.CheckName("--name", c.Name), c.timeouts().Check(c.Schema))
}

// Report is the counts of a run. The others add up to the first.
type Report struct {
	Read        int `json:"read"`
	Released    int `json:"released"`
	Duplicates  int `json:"duplicates"`
	Held        int `json:"held"`
	Quarantined int `json:"quarantined"`
	// Skipped counts the tombstones, and a format's records that change no row.
	Skipped int `json:"skipped,omitempty"`
}

// Run runs the command.
func (c *Command) Run(ctx context.Context, streams *cli.IO) error {
	c.Schema = c.WithDefaults()
	progress := streams.Progress
	var outcome *outcome
	events, err := c.Read(ctx, c.File, streams.In, progress)
	if err == nil {
		outcome, err = c.process(ctx, streams, progress, events)
	}
	progress("")
	if ctx.Err() != nil {
		return errors.New("stopped before the end, so nothing was written")
	} else if err != nil {
		return err
	}
	report := Report{len(events), len(outcome.released), outcome.duplicates, len(outcome.held), len(outcome.quarantined), outcome.skipped}
	if seen := report.Released + report.Duplicates + report.Held + report.Quarantined + report.Skipped; seen != report.Read {
		return fmt.Errorf("%d events went in and %d came out, so nothing was written; check that %s has room", report.Read, seen, os.TempDir())
	}
	if err := c.write(streams, outcome, report); err != nil {
		return err
	}
	const shown = 20
	for _, list := range [][]finding{outcome.quarantined, outcome.held} {
		for _, f := range list[:min(len(list), shown)] {
			fmt.Fprintf(streams.Err, "line %d: %s\n", events[f.index].Line, cli.Text(f.text))
		}
		if len(list) > shown {
			fmt.Fprintf(streams.Err, "and %d more, on lines %s\n", len(list)-shown, lineList(events, list[shown:]))
		}
	}
	counts := fmt.Sprintf("read %d, released %d, duplicates %d, held %d, quarantined %d",
		report.Read, report.Released, report.Duplicates, report.Held, report.Quarantined)
	if report.Skipped > 0 {
		counts += fmt.Sprintf(", skipped %d", report.Skipped)
	}
	fmt.Fprintln(streams.Err, counts)
	if report.Held+report.Quarantined > 0 {
		return cli.ErrFindings
	}
	return nil
}

// lineList names the findings' lines, with runs as ranges.
func lineList(events []eventfile.Event, findings []finding) []byte {
	var list []byte
	for i := 0; i < len(findings); i++ {
		first := events[findings[i].index].Line
		last := first
		for ; i+1 < len(findings) && events[findings[i+1].index].Line <= last+1; i++ {
			last = events[findings[i+1].index].Line
		}
		list = fmt.Appendf(list, "%d", first)
		if last > first {
			list = fmt.Appendf(list, "-%d", last)
		}
		list = append(list, ", "...)
	}
	return bytes.TrimSuffix(list, []byte(", "))
}

func (c *Command) write(streams *cli.IO, outcome *outcome, report Report) error {
	lines := func(out io.Writer) error {
		w := bufio.NewWriterSize(out, 1<<20)
		for _, r := range outcome.released {
			_, _ = w.Write(oneLine(r.payload)) // Flush has the error
			_ = w.WriteByte('\n')
		}
		return w.Flush()
	}
	var err error
	if c.Out == "" || c.Out == "-" {
		err = lines(streams.Out)
	} else {
		err = writeFile(c.Out, lines)
	}
	if err == nil && c.Report != "" {
		err = writeFile(c.Report, func(w io.Writer) error { return json.NewEncoder(w).Encode(report) })
	}
	return err
}

// oneLine takes the line breaks out of a dump's JSON.
func oneLine(payload []byte) []byte {
	var compact bytes.Buffer
	if bytes.IndexByte(payload, '\n') < 0 || json.Compact(&compact, payload) != nil {
		return payload
	}
	return compact.Bytes()
}

func writeFile(path string, fill func(io.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(fill(file), file.Close())
}
