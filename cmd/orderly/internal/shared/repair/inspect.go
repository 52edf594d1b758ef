package repair

import (
	"context"
	"errors"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/pipeline"
)

// Quarantine is `orderly quarantine`.
type Quarantine struct {
	List    List    `cmd:"" help:"List the records that a stage could not use."`
	Show    Show    `cmd:"" help:"Show entries with their keys, headers and values."`
	Replay  Replay  `cmd:"" help:"Run entries through their stage again, perhaps with a corrected payload."`
	Discard Discard `cmd:"" help:"Give entries up, and let the events behind them go on."`
	Export  Export  `cmd:"" help:"Write open entries to a file, one to a line, to correct many at once."`
	Import  Import  `cmd:"" help:"Replay or discard the entries of an exported file, with its corrections."`
}

// View is the flags of the commands that only read.
type View struct {
	pipeline.Address
	Selector
	Repaired bool `help:"Include entries that were replayed or discarded."`
	Notes    bool `help:"Include the stages' notes, such as skipped gaps."`
	JSON     bool `name:"json" help:"Answer in JSON."`
}

// each visits the entries to show, a batch at a time and the oldest first.
func (v *View) each(ctx context.Context, content bool, visit func(*connection, []selected) error) error {
	d, err := dial(ctx, v.Address)
	if err != nil {
		return err
	}
	defer d.close()
	found, err := d.find(ctx, query{Selector: v.Selector, content: content, keep: func(e *Entry) bool {
		return e.Status == statusOpen || len(v.IDs) > 0 || e.Status == statusNote && v.Notes || e.Status != statusNote && v.Repaired
	}})
	if err != nil {
		return err
	}
	defer found.close()
	return found.each(ctx, func(batch []selected) error { return visit(d, batch) })
}

const noEntries = "No entries."

// List is `orderly quarantine list`.
type List struct{ View }

// Run runs the command.
func (l *List) Run(ctx context.Context, streams *cli.IO) error {
	out := cli.List[Entry]{
		Streams: streams, JSON: l.JSON, None: noEntries,
		Heading: []string{"ID", "TIME", "STATUS", "STAGE", "REASON", "TENANT", "ORDER", "VERSION", "MESSAGE"},
		Rows: func(rows [][]string, e *Entry) [][]string {
			return append(rows, []string{e.ID, e.At.Format(time.RFC3339), e.Status, e.Stage, e.Reason, e.Tenant, e.Order, e.Version, e.Message})
		},
	}
	open := false
	err := l.each(ctx, false, func(_ *connection, batch []selected) error {
		entries := make([]Entry, len(batch))
		for i := range batch {
			entries[i], open = batch[i].Entry, open || batch[i].Status == statusOpen
		}
		return out.Write(entries)
	})
	if err == nil {
		err = out.End()
	}
	if err == nil && open {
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
	// DecodedKey and DecodedValue are set for content that has a schema.
	DecodedKey   *Decoded `json:"decoded_key,omitempty"`
	DecodedValue *Decoded `json:"decoded_value,omitempty"`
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
	first := true
	out := cli.List[Whole]{Streams: streams, JSON: s.JSON, None: noEntries, Rows: func(rows [][]string, w *Whole) [][]string {
		if !first {
			rows = append(rows, nil)
		}
		first = false
		return append(rows, w.rows()...)
	}}
	err := s.each(ctx, true, func(d *connection, batch []selected) error {
		entries := make([]Whole, len(batch))
		for i := range batch {
			entries[i] = d.wholeOf(batch[i].Entry, &batch[i].record)
		}
		return out.Write(entries)
	})
	if err != nil {
		return err
	}
	return out.End()
}

func (d *connection) wholeOf(e Entry, r *codecs.Record) Whole {
	w := Whole{e, r.String(), contentOf(r.Key), []Header{}, contentOf(r.Value), nil, d.decode(r, payloads.Value)}
	if !new(codecs.Event).Read(r) || d.fromSource(r) { // the rekey replaces the key, but not a header that names its schema
		w.DecodedKey = d.decode(r, payloads.Key)
	}
	for _, h := range r.Headers {
		w.Headers = append(w.Headers, Header{h.Key, contentOf(h.Value)})
	}
	return w
}

func (w *Whole) rows() [][]string {
	status := w.Status
	if !w.RepairedAt.IsZero() {
		status += " at " + w.RepairedAt.Format(time.RFC3339)
	}
	rows := [][]string{
		{"id", w.ID}, {"status", status}, {"time", w.At.Format(time.RFC3339)}, {"stage", w.Stage}, {"reason", w.Reason},
		{"message", w.Message}, {"tenant", w.Tenant}, {"order", w.Order}, {"version", w.Version}, {"origin", w.Origin},
		{"input", w.Input},
	}
	rows = appendContent(rows, "key", w.Key, w.DecodedKey)
	for _, h := range w.Headers {
		rows = append(rows, []string{"header", h.Name + ": " + h.Value.String()})
	}
	return appendContent(rows, "value", w.Value, w.DecodedValue)
}

func appendContent(rows [][]string, name string, content *Content, decoded *Decoded) [][]string {
	switch {
	case decoded == nil:
		return append(rows, []string{name, content.String()})
	case decoded.Problem == "":
		return append(rows, []string{name + " as JSON", string(decoded.JSON)})
	default:
		return append(rows, []string{name, content.String()}, []string{"not decoded", decoded.Problem})
	}
}
