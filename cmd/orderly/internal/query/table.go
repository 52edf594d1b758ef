package query

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/state/query"
)

// Table prints the rows of a processor's table.
type Table struct {
	Group  string `arg:"" help:"The processor's group."`
	Key    Bytes  `arg:"" optional:"" help:"Only the row with this key or, after the sequencer, the rows of this order id."`
	Tenant Bytes  `help:"After the sequencer: only this tenant's rows."`
	Prefix Bytes  `help:"Only rows whose key starts with this."`
	From   Bytes  `placeholder:"KEY" help:"Only keys or, after the sequencer, order ids from this one on."`
	To     Bytes  `placeholder:"KEY" help:"Only those before this one."`
	WindowFlags
	After string `placeholder:"CURSOR" help:"Go on after the row that has this cursor."`
	Paging
	Remote
	Copy query.Config `embed:""`
}

// Help is shown by --help.
func (*Table) Help() string {
	return `The exit status is 3 if a key is given and has no row or window.

Example: orderly table orders.total o-17 --tenant acme --brokers localhost:9092`
}

// Run runs the command.
func (t *Table) Run(ctx context.Context, streams *cli.IO) error {
	if t.WindowFlags != (WindowFlags{}) {
		return t.runWindows(ctx, streams)
	}
	filter := query.RowFilter{Key: string(t.Key), Tenant: string(t.Tenant), Prefix: string(t.Prefix), From: string(t.From), To: string(t.To), After: t.After}
	if err := filter.Validate(); err != nil {
		return cli.Usage(err)
	}
	if t.Server == "" {
		t.Copy.Tables, t.Copy.NoOrders = []string{t.Group}, true
		return withCopy(ctx, streams, t.Copy, func(db *query.DB) error {
			return t.list(streams, filter, func(f query.RowFilter) (query.Rows, error) { return db.Table(t.Group).Rows(ctx, f) })
		})
	}
	client, err := t.client(t.Copy.Config)
	if err != nil {
		return err
	}
	return t.list(streams, filter, func(f query.RowFilter) (query.Rows, error) { return client.Rows(ctx, t.Group, f) })
}

func (t *Table) list(streams *cli.IO, filter query.RowFilter, read func(query.RowFilter) (query.Rows, error)) error {
	var headed, byOrder bool
	n, err := scan(streams, t.Paging, t.After, func(after string, limit int) ([]query.Row, string, error) {
		filter.After, filter.Limit = after, limit
		page, err := read(filter)
		return page.Rows, page.Next, err
	}, func(rows []query.Row) error {
		var lines [][]string
		if !headed {
			headed, byOrder = true, slices.ContainsFunc(rows, func(row query.Row) bool { return row.Order != "" })
			lines = [][]string{{"PARTITION", "KEY", "VALUE"}}
			if byOrder {
				lines[0] = []string{"PARTITION", "TENANT", "ORDER", "VALUE"}
			}
		}
		for _, row := range rows {
			key := []string{string(row.Key)}
			if byOrder {
				key = []string{cmp.Or(string(row.Tenant), "-"), string(cmp.Or(row.Order, row.Key))}
			}
			lines = append(lines, slices.Concat([]string{fmt.Sprint(row.Partition)}, key, []string{string(row.Value)}))
		}
		return streams.Table(lines)
	})
	if err == nil && t.Key != "" && n == 0 {
		fmt.Fprintf(streams.Err, "Group %s has no row %s.\n", cli.Text(t.Group), cli.Text(t.Key))
		return cli.ErrFindings
	}
	return err
}
