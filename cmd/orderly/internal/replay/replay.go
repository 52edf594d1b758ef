// Package replay is `orderly replay`: it has an applier deliver events again.
package replay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
)

// Command has an applier deliver events again.
type Command struct {
	pipeline.Address
	Applier string  `required:"" placeholder:"ID" help:"The applier that delivers the events again. An applier with no --id is main."`
	Since   string  `group:"Selection" placeholder:"TIME" help:"Events whose source timestamp is this or later: 2026-05-01T12:00:00Z, a date, or a duration ago such as 90m."`
	Until   string  `group:"Selection" placeholder:"TIME" help:"Only orders with an event before this time."`
	Tenant  *string `group:"Selection" empty:"checked" placeholder:"ID" help:"Only this tenant's events."`
	Order   string  `group:"Selection" placeholder:"ID" help:"Only this order's events."`
	Later   string  `group:"Selection" placeholder:"deliver|omit" help:"What to do with those orders' events from --until on. A table always gets them; for other destinations you must choose."`
	DryRun  bool    `xor:"action" help:"Count the events and say what would happen, but deliver nothing."`
	Status  bool    `xor:"action" help:"Show the applier's last replay, and wait for its end."`
	Cancel  bool    `xor:"action" help:"End the applier's replay where it is."`
	Detach  bool    `help:"Do not wait for the end."`
	Yes     bool    `help:"Do not ask."`
	JSON    bool    `name:"json" help:"Answer in JSON."`
}

// Help is the long form.
func (*Command) Help() string {
	return `The applier's live events wait while it replays. The replay goes on if this command or the applier is stopped.

Example: orderly replay --applier main --since 2h --tenant acme --dry-run`
}

// target is the applier that the command is about.
type target struct {
	*topology.Catalog
	applier *topology.Applier
	group   string
}

// Run runs the command.
func (c *Command) Run(ctx context.Context, streams *cli.IO) error {
	request, err := c.request()
	if err != nil {
		return cli.Usage(err)
	}
	records, err := topology.Dial(ctx, c.Config, c.Pipeline())
	if err != nil {
		return err
	}
	defer records.Cluster.Close()
	applier, err := records.Applier(c.Applier)
	if err != nil {
		return err
	} else if applier == nil {
		return fmt.Errorf("pipeline %q has no applier %q; check --applier. The output of `rekey --to-topic` and an applier with --no-topics cannot be replayed", records.Name, c.Applier)
	}
	t := &target{records, applier, topology.ApplyGroup(records.Name, applier.ID)}
	last, err := t.Replay(applier.ID)
	switch {
	case err != nil:
		return err
	case request == nil && last == nil:
		return fmt.Errorf("applier %q has had no replay", applier.ID)
	case c.Cancel:
		return c.cancel(ctx, streams, t, last)
	case c.Status:
		return c.follow(ctx, streams, t, &Result{Replay: last.ID})
	case last.Running() && !c.DryRun:
		return errBusy(t, last)
	}
	return c.start(ctx, streams, t, request)
}

func errBusy(t *target, running *topology.Replay) error {
	return fmt.Errorf("applier %q has not finished replay %s; wait for it with --status, or end it with --cancel", t.applier.ID, running.ID)
}

// request returns the replay as far as the flags give it, or nil for --status and --cancel.
func (c *Command) request() (r *topology.Replay, err error) {
	selects := c.Since != "" || c.Until != "" || c.Tenant != nil || c.Order != "" || c.Later != ""
	switch {
	case (c.Status || c.Cancel) && selects:
		return nil, errors.New("--status and --cancel are about the applier's last replay, and take no selection")
	case c.Status || c.Cancel:
		return nil, nil
	case c.Since == "":
		return nil, errors.New("give --since, such as 2h or 2026-05-01T12:00:00Z")
	case c.Later != "" && c.Later != "deliver" && c.Later != "omit":
		return nil, fmt.Errorf("--later is %q; use deliver or omit", c.Later)
	case c.Later != "" && c.Until == "":
		return nil, errors.New("--later needs --until")
	}
	r = &topology.Replay{ID: formats.NewID(), OmitLater: c.Later == "omit"}
	if r.Since, err = catalog.ParseTime(c.Since); err != nil {
		return nil, fmt.Errorf("--since: %w", err)
	}
	r.Since = r.Since.UTC().Truncate(time.Millisecond) // as Kafka's timestamps are
	if c.Until != "" {
		if r.Until, err = catalog.ParseTime(c.Until); err != nil {
			return nil, fmt.Errorf("--until: %w", err)
		}
		r.Until = r.Until.UTC().Truncate(time.Millisecond)
		if !r.Until.After(r.Since) {
			return nil, errors.New("--until must be after --since")
		}
	}
	if c.Tenant != nil {
		r.Tenant = r.Hash([]byte(*c.Tenant))
	}
	if c.Order != "" {
		r.Order = r.Hash([]byte(c.Order))
	}
	return r, nil
}

// start plans a replay, asks, and hands it to the applier.
func (c *Command) start(ctx context.Context, streams *cli.IO, t *target, request *topology.Replay) error {
	source, err := t.RequireSource()
	if err != nil {
		return err
	} else if c.Tenant != nil && *c.Tenant == "" && source.Schema.TenantField != codecs.None {
		return cli.Usage(cli.EmptySelector("--tenant"))
	}
	plan, err := c.plan(ctx, streams, t, source, request)
	if err != nil {
		return err
	}
	if c.Order != "" && plan.Orders > 1 {
		return cli.Usage(fmt.Errorf("%d tenants have an order %q; choose one with --tenant", plan.Orders, c.Order))
	}
	result := &Result{Outcome: outcomeNotStarted, Plan: plan}
	told := streams.Out
	if c.JSON {
		told = streams.Err
	}
	plan.write(told)
	if plan.Events+plan.Erased == 0 && (c.Tenant != nil || c.Order != "") {
		fmt.Fprintln(told, "No delivery in that time has this tenant or order. Check the spelling.")
	}
	if plan.Later > 0 && plan.Kind.Repeats() && c.Later == "" {
		return cli.Usage(fmt.Errorf("these orders have %d more events from --until on, so choose: `--later deliver` gives those their effect again too; "+
			"`--later omit` does not, and the destination then gets an older event of each such order last", plan.Later))
	}
	if c.DryRun || plan.Events == 0 {
		return c.report(streams, result)
	}
	if plan.needsConsent() && !c.Yes && !streams.Confirm("Deliver them again?", "yes") {
		return errors.New("nothing was replayed; answer yes, or give --yes")
	}
	request.Events = plan.Events
	if request.Live, err = t.running(ctx); err != nil {
		return err
	}
	_, err = t.ChangeReplay(ctx, t.applier.ID, func(last *topology.Replay) (*topology.Replay, error) {
		if last.Running() && last.ID != request.ID {
			return nil, errBusy(t, last)
		} else if last != nil && last.ID == request.ID {
			return last, nil // the applier has already added to it
		}
		return request, nil
	})
	if err != nil {
		return fmt.Errorf("start the replay (--status shows whether it has started): %w", err)
	}
	result.Replay = request.ID
	return c.follow(ctx, streams, t, result)
}

func (c *Command) cancel(ctx context.Context, streams *cli.IO, t *target, last *topology.Replay) error {
	now, err := t.ChangeReplay(ctx, t.applier.ID, func(now *topology.Replay) (*topology.Replay, error) {
		if now.Running() && now.ID == last.ID {
			now.Cancelled = true
		}
		return now, nil
	})
	if err != nil {
		return err
	} else if now == nil || !now.Cancelled {
		return fmt.Errorf("replay %s has already finished; --status shows its outcome", last.ID)
	}
	return c.write(streams, &Result{Replay: last.ID, Outcome: outcomeCancelled, Planned: last.Events})
}
