package relief

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/routing"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/order"
)

// Route steers a migration that `rekey --route-to` has begun.
type Route struct {
	Cutover  cutover  `cmd:"" help:"Send new orders to the order-keyed topic: all, or by tenant or percentage."`
	Rollback rollback `cmd:"" help:"Send new orders to the old topic again."`
	Move     move     `cmd:"" help:"Move one order to the other route."`
	Unpause  unpause  `cmd:"" help:"Call off an order's barrier whose last event will never come."`
	Status   status   `cmd:"" help:"Show the orders left on the old route, and whether it is safe to retire."`
	Retire   retire   `cmd:"" help:"Make the order-keyed topic the pipeline's only source."`
}

// migrating calls do with the records of a pipeline that is moving its producers.
func migrating(ctx context.Context, address pipeline.Address, do func(*topology.Catalog, *topology.Source) error) error {
	records, err := topology.Dial(ctx, address.Config, address.Pipeline())
	if err != nil {
		return err
	}
	defer records.Cluster.Close()
	source, err := routing.RequireMigration(records)
	if err != nil {
		return err
	}
	return do(records, source)
}

func checkMove(source *topology.Source, how string) error {
	switch mode := source.Schema.Versions; {
	case how != routing.Stay && mode == order.Arrival:
		return cli.Usage(errors.New("with --versions arrival no version can mark a barrier, so orders stay on their route until they end"))
	case how == routing.Merge && mode != order.Dense:
		return cli.Usage(errors.New("only dense versions can merge two routes with no pause; use a barrier"))
	}
	return nil
}

type rollback struct {
	pipeline.Address
	Existing string `enum:"stay,barrier,merge" default:"stay" help:"Orders under way: stay on their route, move through a barrier, or with dense versions merge with no pause."`
}

func (r *rollback) Run(ctx context.Context, streams *cli.IO) error {
	return r.set(ctx, streams, routing.Policy{})
}

func (r *rollback) set(ctx context.Context, streams *cli.IO, want routing.Policy) error {
	return migrating(ctx, r.Address, func(records *topology.Catalog, source *topology.Source) error {
		if err := checkMove(source, r.Existing); err != nil {
			return err
		}
		policy, err := kafka.Update(ctx, records.Settings, routing.PolicyKey(records.Name), func(was *routing.Policy) (*routing.Policy, error) {
			want.Version, want.Existing = cmp.Or(was, new(routing.Policy)).Version+1, r.Existing
			want.Since = time.Now().UnixMilli()
			return &want, nil
		})
		if err == nil {
			fmt.Fprintln(streams.Out, describe(policy))
		}
		return err
	})
}

func describe(p *routing.Policy) string {
	text := fmt.Sprintf("Policy %d: %d%% of new orders take the new route", p.Version, p.Percent)
	if len(p.Tenants) > 0 {
		text += fmt.Sprintf(", and all of tenants %q", p.Tenants)
	}
	return text + ". Orders under way: " + cmp.Or(p.Existing, routing.Stay) + "."
}

type cutover struct {
	Common  rollback `embed:""`
	Percent *int     `placeholder:"N" help:"Share of the orders, by a stable hash. The default is 100, or 0 with --tenant."`
	Tenant  []string `sep:"none" help:"A tenant whose orders all move. Repeat the flag for more."`
}

func (c *cutover) Run(ctx context.Context, streams *cli.IO) error {
	policy := routing.Policy{Tenants: c.Tenant}
	if c.Percent != nil {
		policy.Percent = *c.Percent
	} else if len(c.Tenant) == 0 {
		policy.Percent = 100
	}
	if policy.Percent < 0 || policy.Percent > 100 {
		return cli.Usage(errors.New("--percent must be from 0 to 100"))
	}
	return c.Common.set(ctx, streams, policy)
}
