package repair

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/versions"
	"github.com/orderly/orderly/state/order"
)

// Lower is `orderly lower`.
type Lower struct {
	Sending
	Order  string  `arg:"" help:"The order's id."`
	Tenant *string `empty:"checked" placeholder:"ID" help:"The order's tenant, if several have that id."`
	From   string  `required:"" placeholder:"VERSION" help:"The wrong version that the order is at, as 'orderly get' shows it."`
	To     string  `required:"" placeholder:"VERSION" help:"The last right version that the order released. Quarantined events above it are replayed."`
}

// Run runs the command.
func (l *Lower) Run(ctx context.Context, streams *cli.IO) error {
	lowered, err := l.lowered()
	if err != nil {
		return cli.Usage(err)
	}
	d, err := dial(ctx, l.Address)
	if err != nil {
		return err
	}
	defer d.close()
	if _, err := d.RequireSource(); err != nil {
		return err
	} else if d.parser.Versions != order.Increasing {
		return fmt.Errorf("pipeline %q has --versions %s, and only increasing versions can be lowered", d.Name, d.parser.Versions)
	}
	command, err := l.command(ctx, d, lowered)
	if err != nil {
		return err
	}
	selector := Selector{Order: l.Order, Tenant: &command.Tenant, Stage: command.Stage}
	refused, err := d.find(ctx, query{Selector: selector, content: true, asRead: true, keep: func(e *Entry) bool {
		byVersion := e.Reason == string(order.Stale) || e.Reason == string(order.MixedKinds)
		version, to := []byte(e.Version), []byte(lowered.To)
		return e.Status == statusOpen && byVersion && versions.SameKind(version, to) && versions.Compare(version, to) > 0
	}})
	if err != nil {
		return err
	}
	defer refused.close()
	// The command goes out with the first replays, so that a new event can hardly come between.
	return l.send(ctx, streams, d, repairs{each: func(visit func([]*job) error) error {
		first := []*job{command}
		if refused.len() == 0 {
			return visit(first)
		}
		return refused.each(ctx, func(entries []selected) error {
			jobs := append(first, newJobs(formats.Replay, entries)...)
			first = nil
			return visit(jobs)
		})
	}})
}

func (l *Lower) lowered() (topology.Lowered, error) {
	from, err := order.Increasing.Canonical([]byte(l.From))
	if err != nil {
		return topology.Lowered{}, fmt.Errorf("--from %q %w", l.From, err)
	}
	to, err := order.Increasing.Canonical([]byte(l.To))
	if err != nil {
		return topology.Lowered{}, fmt.Errorf("--to %q %w", l.To, err)
	} else if versions.SameKind(from, to) && versions.Compare(to, from) >= 0 {
		return topology.Lowered{}, errors.New("--to must be below --from")
	}
	// A count would start again in the next pipeline that fills the same table.
	return topology.Lowered{From: string(from), To: string(to), Era: time.Now().UnixMilli()}, nil
}

// command returns the repair for the one order that is at --from. Naming that version makes it safe to repeat.
func (l *Lower) command(ctx context.Context, d *connection, lowered topology.Lowered) (*job, error) {
	group := d.source.OrderGroup(d.Name)
	orders, err := d.readOrders(ctx, l.Order, l.Tenant)
	if err != nil {
		return nil, err
	}
	var jobs []*job
	for at, o := range orders {
		if !bytes.Equal(o.state.Version, []byte(lowered.From)) {
			continue
		}
		jobs = append(jobs, &job{
			Result: Result{Action: "lower", Stage: group, Tenant: o.tenant, Order: l.Order, Detail: fmt.Sprintf("from %s to %s", lowered.From, lowered.To)},
			repair: formats.Repair{Action: formats.Command, ID: rand.Text(), Row: []byte(at.key), Record: codecs.Record{
				Position: codecs.Position{Partition: at.partition}, Value: lowered.Encode(),
			}},
		})
		o.refuseIfParked(jobs[len(jobs)-1])
	}
	if len(jobs) == 0 {
		return nil, fmt.Errorf("no order %q is at version %s; `orderly get` shows its version", l.Order, lowered.From)
	}
	return jobs[0], oneTenant(jobs)
}
