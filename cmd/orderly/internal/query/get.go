package query

import (
	"context"
	"fmt"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/query"
)

// Get explains one order.
type Get struct {
	Order  Bytes `arg:"" name:"order-id" help:"The order's id."`
	Tenant Bytes `help:"Only this tenant's order. The default is every tenant that has the id."`
	JSON   bool  `name:"json" help:"Print a JSON array, with an object for each tenant."`
	Remote
	pipeline.Address
}

// Help is shown by --help.
func (*Get) Help() string {
	return `The exit status is 3 if there is no such order.

Example: orderly get o-17 --brokers localhost:9092`
}

// freshOrder is an order as get prints it.
type freshOrder struct {
	query.Order
	Freshness    query.Freshness `json:"freshness"`
	LateAppliers []string        `json:"late_appliers,omitempty"`
}

// Run runs the command.
func (g *Get) Run(ctx context.Context, streams *cli.IO) error {
	answer, err := g.ask(ctx)
	if err != nil {
		return err
	}
	if g.JSON {
		orders := []freshOrder{}
		for _, order := range answer.Orders {
			orders = append(orders, freshOrder{order, answer.Freshness, answer.LateAppliers})
		}
		err = cli.JSON(streams, orders)
	} else if len(answer.Orders) > 0 {
		err = streams.Table(describe(answer))
	}
	if err != nil || len(answer.Orders) > 0 {
		return err
	}
	fmt.Fprintf(streams.Err, "Order %s was not found %s.\nA refused event whose order id cannot be read is only in `orderly quarantine list`.\n",
		cli.Text(g.Order), cli.Text(freshness(answer.Freshness)))
	return cli.ErrFindings
}

func (g *Get) ask(ctx context.Context) (query.Answer, error) {
	lookup := query.Lookup{Order: string(g.Order), Tenant: string(g.Tenant)}
	if err := lookup.Validate(); err != nil {
		return query.Answer{}, cli.Usage(err)
	}
	if g.Server == "" {
		return query.Get(ctx, g.Address, lookup)
	}
	client, err := g.client(g.Config)
	if err != nil {
		return query.Answer{}, err
	}
	return client.Get(ctx, lookup)
}
