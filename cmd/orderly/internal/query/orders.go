package query

import (
	"context"
	"fmt"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/state/query"
)

// Orders scans the orders.
type Orders struct {
	Tenant Bytes        `help:"Only this tenant's orders."`
	Prefix Bytes        `help:"Only orders whose id starts with this."`
	Status query.Status `help:"Only orders with this status: parked, held, quarantined, deferred, pending, unknown, before_start or ok."`
	Stuck  bool         `help:"Only parked, held, quarantined and deferred orders, the longest wait first."`
	After  string       `placeholder:"CURSOR" help:"Go on after the order that has this cursor."`
	Paging
	Remote
	Copy query.Config `embed:""`
}

// Help is shown by --help.
func (*Orders) Help() string {
	return `Without --server it reads the whole table first; --state-dir keeps that for the next run.

Example: orderly orders --stuck --limit 20 --brokers localhost:9092`
}

type scanner interface {
	Orders(context.Context, query.Filter) (query.Answer, error)
}

// Run runs the command.
func (o *Orders) Run(ctx context.Context, streams *cli.IO) error {
	filter := query.Filter{Tenant: string(o.Tenant), Prefix: string(o.Prefix), Status: o.Status, Stuck: o.Stuck, After: o.After}
	if err := filter.Validate(); err != nil {
		return cli.Usage(err)
	}
	if o.Server == "" {
		return withCopy(ctx, streams, o.Copy, func(db *query.DB) error { return o.list(ctx, streams, db, filter) })
	}
	client, err := o.client(o.Copy.Config)
	if err != nil {
		return err
	}
	return o.list(ctx, streams, client, filter)
}

func (o *Orders) list(ctx context.Context, streams *cli.IO, from scanner, filter query.Filter) error {
	var last query.Answer
	lines := [][]string{{"TENANT", "ORDER", "VERSION", "STATUS", "HELD", "WAITED", "WHY"}}
	n, err := scan(streams, o.Paging, o.After, func(after string, limit int) (_ []query.Order, _ string, err error) {
		filter.After, filter.Limit = after, limit
		last, err = from.Orders(ctx, filter)
		return last.Orders, last.Next, err
	}, func(orders []query.Order) error {
		for _, order := range orders {
			lines = append(lines, summary(order))
		}
		defer func() { lines = nil }()
		return streams.Table(lines)
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(streams.Err, "%d orders %s.\n", n, cli.Text(freshness(last.Freshness)))
	for _, id := range last.LateAppliers {
		fmt.Fprintf(streams.Err, "Some events were never sent to applier %s, which began after them or was moved past them. "+
			"--status unknown lists the orders whose last version may be among them, and `orderly get` tells more.\n", cli.Text(id))
	}
	return nil
}
