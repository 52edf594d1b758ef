package repair

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/order"
)

// Skip is `orderly skip`.
type Skip struct {
	Sending
	Order  string  `arg:"" help:"The held order's id."`
	Tenant *string `empty:"checked" placeholder:"ID" help:"The order's tenant, if several have that id."`
	To     *uint64 `placeholder:"VERSION" help:"Go on at this version. The default, and the furthest, is the lowest held one."`
}

// Run runs the command.
func (s *Skip) Run(ctx context.Context, streams *cli.IO) error {
	d, err := dial(ctx, s.Address)
	if err != nil {
		return err
	}
	defer d.close()
	if _, err := d.RequireSource(); err != nil {
		return err
	} else if d.parser.Versions != order.Dense {
		return fmt.Errorf("pipeline %q has --versions %s, and only dense versions have gaps", d.Name, d.parser.Versions)
	}
	group := d.source.OrderGroup(d.Name)
	gaps, err := d.readOrders(ctx, s.Order, s.Tenant)
	if err != nil {
		return err
	}
	var jobs []*job
	for at, g := range gaps {
		if j := s.job(d, group, at, g); j != nil {
			jobs = append(jobs, j)
		}
	}
	if err := oneTenant(jobs); err != nil {
		return err
	}
	return s.send(ctx, streams, d, fewRepairs(jobs, "That order has no such gap."))
}

func (s *Skip) job(d *connection, group string, at rowAt, g *stored) *job {
	if len(g.held) == 0 {
		return nil
	}
	from, to := d.parser.Rules().Next(&g.state), slices.Min(slices.Collect(maps.Keys(g.held)))
	if s.To != nil {
		to = min(to, *s.To)
	}
	if to <= from {
		return nil
	}
	j := &job{
		Result: Result{Action: "skip", Stage: group, Tenant: g.tenant, Order: s.Order, Detail: fmt.Sprintf("versions %d to %d", from, to-1)},
		// The command names its version, so it needs no id to be safe to repeat.
		repair: formats.Repair{Action: formats.Command, ID: rand.Text(), Row: []byte(at.key), Record: codecs.Record{
			Position: codecs.Position{Partition: at.partition}, Value: topology.SkipCommand(to),
		}},
	}
	g.refuseIfParked(j)
	return j
}
