// Package inspect is `orderly inspect`: which flags suit some events, and what a pipeline would make of them.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/eventfile"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/state/order"
)

const (
	sampleBytes = 128 << 20
	readTimeout = time.Minute
)

// Command is the command's flags.
type Command struct {
	File    string           `arg:"" optional:"" help:"JSON Lines, one JSON array or a dump of a topic, gzipped or not; - is standard input."`
	Source  string           `placeholder:"TOPIC" help:"Read this topic's oldest records, in place of a file."`
	Sample  int              `default:"100000" help:"Most events to look at."`
	JSON    bool             `help:"Answer in JSON."`
	Cluster pipeline.Address `embed:""`
	eventfile.Options

	// These are the flags of [codecs.Schema] without their defaults: what is left out is suggested.
	Format       string     `group:"Events" placeholder:"NAME" help:"Take the events to have this format, or none."`
	TenantField  string     `group:"Events" placeholder:"PLACE" help:"Take the tenant from here, whatever would be suggested."`
	OrderField   string     `group:"Events" placeholder:"PLACE" help:"Take the order id from here."`
	VersionField string     `group:"Events" placeholder:"PLACE" help:"Take the version from here."`
	EventIDField string     `group:"Events" name:"event-id-field" placeholder:"PLACE" help:"Take the event id from here."`
	Versions     order.Mode `group:"Events" placeholder:"MODE" help:"Use this mode: dense, increasing or arrival."`
	FirstVersion string     `group:"Events" placeholder:"N" help:"Use this first dense version: 0 or 1."`
	Tombstones   string     `group:"Events" placeholder:"WHAT" help:"Do this with null values: quarantine or skip."`
	Duplicates   string     `group:"Events" placeholder:"RULE" help:"Know duplicates by this: content or id."`
}

func (c *Command) given() codecs.Schema {
	s := codecs.Schema{
		TenantField: c.TenantField, OrderField: c.OrderField, VersionField: c.VersionField, EventIDField: c.EventIDField,
		Versions: c.Versions, FirstVersion: c.FirstVersion, Tombstones: c.Tombstones, Duplicates: c.Duplicates,
	}
	if c.Format != codecs.None {
		s.Format = c.Format
	}
	if s.VersionField == codecs.None {
		s.Versions = cmp.Or(s.Versions, order.Arrival)
	}
	return s
}

// Validate reports settings that cannot work, by flag.
func (c *Command) Validate() error {
	if (c.File == "") == (c.Source == "") {
		return errors.New("give a FILE or --source TOPIC, and not both")
	} else if c.Sample < 0 || c.Sample > 1_000_000 {
		return fmt.Errorf("--sample is %d, and must be from 1 to 1000000", c.Sample)
	}
	_, err := c.given().Parser()
	return err
}

// Answer is what the command prints.
type Answer struct {
	// Flags are the arguments that set Schema, and Notes say what they rest on.
	Flags  []string      `json:"flags"`
	Schema codecs.Schema `json:"schema"`
	Notes  []string      `json:"notes"`
	// Open has the choices that the sample does not settle. With any, the flags are only a guess.
	Open []Choice `json:"open"`
	// Partial is true when there are more events than were read.
	Partial bool `json:"partial"`
	Outcome
}

// Run runs the command. It has findings only when it is not sure of its flags.
func (c *Command) Run(ctx context.Context, streams *cli.IO) error {
	decoder, err := codecs.NewDecoder(c.Cluster.Config)
	if err != nil {
		return err
	}
	progress := streams.Progress
	defer progress("")
	read := c.readFile
	if c.Source != "" {
		read = c.readTopic
	}
	records, partial, err := read(ctx, streams.In, progress, cmp.Or(c.Sample, 100_000))
	if err != nil {
		return err
	} else if len(records) == 0 {
		return fmt.Errorf("%s has no events to look at", cmp.Or(c.Source, c.File))
	}
	if err := fetchSchemas(records, decoder); err != nil {
		return err
	}
	progress(fmt.Sprintf("studying %d events", len(records)))
	st := suggest(records, c.given(), c.Format == "", decoder)
	parser, err := st.schema.Using(decoder).Parser()
	if err != nil {
		return err
	}
	progress(fmt.Sprintf("sequencing %d events", len(records)))
	outcome := rehearse(parser, records)
	st.review(outcome)
	progress("")
	a := Answer{Flags: flags(st.schema), Schema: st.schema, Notes: st.notes, Open: st.open, Partial: partial, Outcome: outcome}
	if c.JSON {
		err = cli.JSON(streams, a)
	} else {
		err = a.write(streams)
	}
	if err == nil && len(a.Open) > 0 {
		return cli.ErrFindings
	}
	return err
}

// fetchSchemas fails if the registry gives no answer, so that this is not taken for events without fields.
func fetchSchemas(records []codecs.Record, decoder *payloads.Decoder) error {
	for i := range records {
		for _, decode := range []func(*codecs.Record) ([]byte, error){decoder.Value, decoder.Key} {
			_, err := decode(&records[i])
			if _, permanent := fault.Reason(err); err != nil && !permanent {
				return err
			}
		}
	}
	return nil
}

// readFile gives each record its line as its offset, and no topic.
func (c *Command) readFile(ctx context.Context, stdin io.Reader, progress func(string), limit int) (records []codecs.Record, partial bool, err error) {
	events, err := c.Read(ctx, c.File, stdin, progress)
	for _, e := range events[:min(len(events), limit)] {
		records = append(records, e.Record())
	}
	return records, len(events) > limit, err
}

// readTopic reads from the start, where orders have their first versions.
func (c *Command) readTopic(ctx context.Context, _ io.Reader, progress func(string), limit int) (records []codecs.Record, partial bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	cluster, err := kafka.Dial(ctx, c.Cluster.Config)
	if err != nil {
		return nil, false, err
	}
	defer cluster.Close()
	if found, err := cluster.Find(ctx, c.Source); err != nil {
		return nil, false, err
	} else if found[c.Source] == nil {
		return nil, false, fmt.Errorf("topic %q %w", c.Source, kafka.ErrNoTopic)
	}
	starts, err := cluster.Starts(ctx, c.Source)
	if err != nil {
		return nil, false, err
	}
	ends, err := cluster.StableEnds(ctx, c.Source)
	if err != nil {
		return nil, false, err
	}
	part := min(float64(limit)/float64(max(kafka.Unread(ends[c.Source], starts[c.Source]), 1)), 1)
	spans := map[int32]kafka.Span{}
	for p, end := range ends[c.Source] {
		start := starts[c.Source][p]
		spans[p] = kafka.Span{From: start, To: min(start+max(int64(part*float64(end-start)), 1), end)}
	}
	progress("reading " + c.Source)
	whole, err := cluster.Sample(ctx, c.Source, spans, sampleBytes, func(r *codecs.Record) { records = append(records, *r) })
	for p := range spans {
		partial = partial || part < 1 || !whole[p]
	}
	// Partitions arrive in no fixed order, and the answer should not depend on it.
	slices.SortStableFunc(records, func(a, b codecs.Record) int { return cmp.Compare(a.Partition, b.Partition) })
	return records, partial, err
}

// flags leaves out what a format or a default says already, but without a format it always names the fields.
func flags(s codecs.Schema) (args []string) {
	implied := codecs.Schema{Format: s.Format}.WithDefaults()
	if s.Format == "" {
		implied = codecs.Schema{FirstVersion: implied.FirstVersion, Tombstones: implied.Tombstones, Duplicates: implied.Duplicates}
	}
	if s.Versions == order.Arrival {
		implied.VersionField = s.VersionField
	}
	for _, f := range []struct{ flag, value, implied string }{
		{"--format", s.Format, ""},
		{"--tenant-field", s.TenantField, implied.TenantField},
		{"--order-field", s.OrderField, implied.OrderField},
		{"--version-field", s.VersionField, implied.VersionField},
		{"--event-id-field", s.EventIDField, implied.EventIDField},
		{"--versions", string(s.Versions), string(implied.Versions)},
		{"--first-version", s.FirstVersion, implied.FirstVersion},
		{"--tombstones", s.Tombstones, implied.Tombstones},
		{"--duplicates", s.Duplicates, implied.Duplicates},
	} {
		if f.value != f.implied {
			args = append(args, f.flag, f.value)
		}
	}
	return args
}

func (a *Answer) write(streams *cli.IO) error {
	words := make([]string, len(a.Flags))
	for i, flag := range a.Flags {
		words[i] = cli.ShellWord(flag)
	}
	fmt.Fprintf(streams.Out, "Flags for `rekey` and `orderly run`:\n\n  %s\n\n", cli.Text(strings.Join(words, " ")))
	for _, note := range a.Notes {
		fmt.Fprintln(streams.Out, cli.Text(note))
	}
	if len(a.Open) > 0 {
		fmt.Fprintln(streams.Out, "\nThese flags are only a guess. The sample leaves open:")
	}
	for _, choice := range a.Open {
		fmt.Fprintf(streams.Out, "  %s: %s\n", choice.Flag, cli.Text(choice.Why))
	}
	fmt.Fprintf(streams.Out, "\nWith them: read %d, released %d, duplicates %d, held %d, quarantined %d, skipped %d; orders %d\n",
		a.Read, a.Released, a.Duplicates, a.Held, a.Quarantined, a.Skipped, a.Orders)
	if a.Partial {
		fmt.Fprintln(streams.Out, "There are more events, which may fill gaps; --sample sets how many are read.")
	}
	rows := [][]string{{"OUTCOME", "EVENTS", "FOR EXAMPLE", "TENANT", "ORDER", "VERSION", "WHY"}}
	for _, kind := range a.Kinds {
		name, events := strings.TrimSpace(kind.Outcome+" "+kind.Reason), fmt.Sprint(kind.Events)
		for _, e := range kind.Examples {
			rows, name, events = append(rows, []string{name, events, e.Where, e.Tenant, e.Order, e.Version, e.Why}), "", ""
		}
	}
	fmt.Fprintln(streams.Out)
	return streams.Table(rows)
}
