package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/state/query"
)

// WindowFlags make `orderly table` list open windows. Each implies the first.
type WindowFlags struct {
	Windows bool   `group:"Windows" help:"List the open windows and running totals, not the rows."`
	Since   string `group:"Windows" placeholder:"TIME" help:"Only windows that end after this time, date or duration ago."`
	Until   string `group:"Windows" placeholder:"TIME" help:"Only windows that start before it."`
	Topic   string `group:"Windows" help:"Only the windows whose results go to this topic."`
}

func (t *Table) windowFilter() (f query.WindowFilter, err error) {
	if t.Tenant != "" || t.Prefix != "" {
		return f, errors.New("--tenant and --prefix choose rows; choose windows by KEY, or by --from and --to")
	}
	f = query.WindowFilter{Topic: t.Topic, Key: string(t.Key), From: string(t.From), To: string(t.To), After: t.After}
	if t.Since != "" {
		if f.Since, err = catalog.ParseTime(t.Since); err != nil {
			return f, fmt.Errorf("--since: %w", err)
		}
	}
	if t.Until != "" {
		if f.Until, err = catalog.ParseTime(t.Until); err != nil {
			return f, fmt.Errorf("--until: %w", err)
		}
	}
	return f, f.Validate()
}

func (t *Table) runWindows(ctx context.Context, streams *cli.IO) error {
	filter, err := t.windowFilter()
	if err != nil {
		return cli.Usage(err)
	}
	if t.Server == "" {
		t.Copy.Tables, t.Copy.NoOrders = []string{t.Group}, true
		return withCopy(ctx, streams, t.Copy, func(db *query.DB) error {
			return t.listWindows(streams, filter, func(f query.WindowFilter) (query.Windows, error) { return db.Table(t.Group).Windows(ctx, f) })
		})
	}
	client, err := t.client(t.Copy.Config)
	if err != nil {
		return err
	}
	return t.listWindows(streams, filter, func(f query.WindowFilter) (query.Windows, error) { return client.Windows(ctx, t.Group, f) })
}

func (t *Table) listWindows(streams *cli.IO, filter query.WindowFilter, read func(query.WindowFilter) (query.Windows, error)) error {
	lines := [][]string{{"TOPIC", "KEY", "START", "END", "EVENTS", "VALUE"}}
	n, err := scan(streams, t.Paging, t.After, func(after string, limit int) ([]query.Window, string, error) {
		filter.After, filter.Limit = after, limit
		page, err := read(filter)
		return page.Windows, page.Next, err
	}, func(windows []query.Window) error {
		for _, w := range windows {
			lines = append(lines, []string{w.Topic, cmp.Or(string(w.Key), "-"), edge(w.Start), edge(w.End), fmt.Sprint(w.Events), string(w.Value)})
		}
		page := lines
		lines = nil
		return streams.Table(page)
	})
	if err == nil && t.Key != "" && n == 0 {
		fmt.Fprintf(streams.Err, "Group %s has no such open window of %s. The results of closed ones are in their topic.\n", cli.Text(t.Group), cli.Text(t.Key))
		return cli.ErrFindings
	}
	return err
}

// edge shows a window's start or end, which a running total lacks.
func edge(at time.Time) string {
	if at.IsZero() {
		return "-"
	}
	return at.Format(time.RFC3339Nano)
}
