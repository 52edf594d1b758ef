package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline"
)

// Quarantine is `orderly quarantine`.
type Quarantine struct {
	List    List    `cmd:"" help:"List the records that a stage could not use."`
	Show    Show    `cmd:"" help:"Show entries with their keys, headers and values."`
	Replay  Replay  `cmd:"" help:"Run entries through their stage again, perhaps with a corrected payload."`
	Discard Discard `cmd:"" help:"Give entries up, and let the events behind them go on."`
}

// View is the flags of the commands that only read.
type View struct {
	pipeline.Address
	Selector
	Repaired bool `help:"Include entries that were replayed or discarded."`
	Notes    bool `help:"Include the stages' notes, such as skipped gaps."`
	JSON     bool `name:"json" help:"Answer in JSON."`
}

func (v *View) each(ctx context.Context, visit func(Entry, *codecs.Quarantined)) error {
	d, err := dial(ctx, v.Address)
	if err != nil {
		return err
	}
	defer d.close()
	return d.find(ctx, v.Selector, func(e Entry, q *codecs.Quarantined) {
		if e.Status == statusOpen || len(v.IDs) > 0 || e.Status == statusNote && v.Notes || e.Status != statusNote && v.Repaired {
			visit(e, q)
		}
	})
}

// List is `orderly quarantine list`.
type List struct{ View }

// Run runs the command.
func (l *List) Run(ctx context.Context, streams *cli.IO) error {
	entries := []Entry{}
	err := l.each(ctx, func(e Entry, _ *codecs.Quarantined) { entries = append(entries, e) })
	if err != nil {
		return err
	}
	slices.SortStableFunc(entries, oldestFirst)
	switch {
	case l.JSON:
		err = cli.JSON(streams, entries)
	case len(entries) == 0:
		_, err = fmt.Fprintln(streams.Out, "No entries.")
	default:
		rows := [][]string{{"ID", "TIME", "STATUS", "STAGE", "REASON", "TENANT", "ORDER", "VERSION", "MESSAGE"}}
		for _, e := range entries {
			rows = append(rows, []string{e.ID, e.At.Format(time.RFC3339), e.Status, e.Stage, e.Reason, e.Tenant, e.Order, e.Version, e.Message})
		}
		err = streams.Table(rows)
	}
	if err == nil && slices.ContainsFunc(entries, func(e Entry) bool { return e.Status == statusOpen }) {
		return cli.ErrFindings
	}
	return err
}

// Show is `orderly quarantine show`.
type Show struct{ View }

// Whole is an entry with its record.
type Whole struct {
	Entry
	// Input is where the stage read the record.
	Input   string   `json:"input"`
	Key     *Content `json:"key"`
	Headers []Header `json:"headers"`
	Value   *Content `json:"value"`
}

// Header is a record's header.
type Header struct {
	Name  string   `json:"name"`
	Value *Content `json:"value"`
}

// Content is bytes in a form that JSON keeps exactly: Text if they are UTF-8, and else Base64. Nil is Kafka's null.
type Content struct {
	Text   *string `json:"text,omitempty"`
	Base64 []byte  `json:"base64,omitempty"`
}

func contentOf(data []byte) *Content {
	switch {
	case data == nil:
		return nil
	case utf8.Valid(data):
		return &Content{Text: new(string(data))}
	default:
		return &Content{Base64: slices.Clone(data)}
	}
}

func (c *Content) String() string {
	switch {
	case c == nil:
		return "(null)"
	case c.Text != nil:
		return *c.Text
	default:
		return string(c.Base64)
	}
}

// Run runs the command.
func (s *Show) Run(ctx context.Context, streams *cli.IO) error {
	if s.empty() {
		return cli.Usage(errors.New("say which entries to show: give ids from `orderly quarantine list`, or a selector such as --order"))
	}
	entries := []Whole{}
	err := s.each(ctx, func(e Entry, q *codecs.Quarantined) {
		w := Whole{e, q.Record.String(), contentOf(q.Record.Key), []Header{}, contentOf(q.Record.Value)}
		for _, h := range q.Record.Headers {
			w.Headers = append(w.Headers, Header{h.Key, contentOf(h.Value)})
		}
		entries = append(entries, w)
	})
	if err != nil {
		return err
	}
	slices.SortStableFunc(entries, func(a, b Whole) int { return oldestFirst(a.Entry, b.Entry) })
	if s.JSON {
		return cli.JSON(streams, entries)
	}
	rows := [][]string{{"No entries."}}
	for i, w := range entries {
		if rows = append(rows, nil); i == 0 {
			rows = nil
		}
		rows = append(rows, w.rows()...)
	}
	return streams.Table(rows)
}

func (w *Whole) rows() [][]string {
	status := w.Status
	if !w.RepairedAt.IsZero() {
		status += " at " + w.RepairedAt.Format(time.RFC3339)
	}
	rows := [][]string{
		{"id", w.ID}, {"status", status}, {"time", w.At.Format(time.RFC3339)}, {"stage", w.Stage}, {"reason", w.Reason},
		{"message", w.Message}, {"tenant", w.Tenant}, {"order", w.Order}, {"version", w.Version}, {"origin", w.Origin},
		{"input", w.Input}, {"key", w.Key.String()},
	}
	for _, h := range w.Headers {
		rows = append(rows, []string{"header", h.Name + ": " + h.Value.String()})
	}
	return append(rows, []string{"value", w.Value.String()})
}
