package repair

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// Change is the flags that replay and discard share.
type Change struct {
	Sending
	Selector
	All bool `group:"Selection" help:"Every open entry. Needed when nothing else selects."`
}

// Replay is `orderly quarantine replay`.
type Replay struct {
	Change
	Payload string `placeholder:"FILE" help:"Replay one entry with this file as its value. JSON is encoded by the record's schema, if it has one; - is standard input."`
}

// Run runs the command.
func (r *Replay) Run(ctx context.Context, streams *cli.IO) error {
	payload, err := r.readPayload(streams.In)
	if err != nil {
		return fmt.Errorf("--payload: %w", err)
	}
	return r.run(ctx, streams, formats.Replay, payload)
}

func (r *Replay) readPayload(in io.Reader) ([]byte, error) {
	if r.Payload == "" {
		return nil, nil
	} else if r.Payload != "-" {
		file, err := os.Open(r.Payload)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	payload, err := io.ReadAll(io.LimitReader(in, kafka.MaxRecordBytes+1))
	if len(payload) > kafka.MaxRecordBytes {
		return nil, fmt.Errorf("it has over %d bytes, the most that a record can have", kafka.MaxRecordBytes)
	}
	return append([]byte{}, payload...), err // not nil, even when empty
}

// Discard is `orderly quarantine discard`.
type Discard struct{ Change }

// Run runs the command.
func (d *Discard) Run(ctx context.Context, streams *cli.IO) error {
	return d.run(ctx, streams, formats.Discard, nil)
}

func (c *Change) run(ctx context.Context, streams *cli.IO, action formats.Action, payload []byte) error {
	if c.empty() && !c.All {
		return cli.Usage(fmt.Errorf("say which entries to %s: give ids, a selector such as --order, or --all", action))
	}
	d, err := dial(ctx, c.Address)
	if err != nil {
		return err
	}
	defer d.close()
	found, err := d.find(ctx, query{Selector: c.Selector, content: action == formats.Replay, asRead: true, keep: func(e *Entry) bool {
		return e.Status == statusOpen || len(c.IDs) > 0
	}})
	if err != nil {
		return err
	}
	defer found.close()
	if payload != nil && found.len() != 1 {
		return cli.Usage(fmt.Errorf("--payload corrects one entry, but %d are selected; give its id", found.len()))
	}
	return c.send(ctx, streams, d, repairs{payload: payload, none: "No open entry is selected.", each: func(visit func([]*job) error) error {
		return found.each(ctx, func(entries []selected) error { return visit(newJobs(action, entries)) })
	}})
}

func newJobs(action formats.Action, entries []selected) (jobs []*job) {
	for i := range entries {
		e := &entries[i]
		j := &job{
			Result: Result{ID: e.ID, Action: string(action), Stage: e.Stage, Tenant: e.Tenant, Order: e.Order},
			repair: formats.Repair{Action: action, ID: e.ID, Row: e.row, Record: e.record},
			reason: e.Reason,
		}
		if e.Status == statusNote {
			j.end(outcomeRefused, "it is a note, which has no record")
		} else if e.Status != statusOpen {
			j.end(outcomeAlready, "it was "+e.Status+" before, and that stands; another action or correction changes nothing")
		}
		jobs = append(jobs, j)
	}
	return jobs
}

// Resume is `orderly resume`.
type Resume struct {
	Sending
	Order  string  `arg:"" help:"The parked order's id."`
	Tenant *string `empty:"checked" placeholder:"ID" help:"The order's tenant, if several have that id."`
}

// Run runs the command.
func (r *Resume) Run(ctx context.Context, streams *cli.IO) error {
	d, err := dial(ctx, r.Address)
	if err != nil {
		return err
	}
	defer d.close()
	selector, none := Selector{Order: r.Order, Tenant: r.Tenant}, "Nothing parks that order."
	if d.tenantWide() && r.Tenant != nil {
		selector.Order = "" // any of the tenant's orders can be what parks this one
	} else if d.tenantWide() {
		none = "No event of that order is parked. If it waits behind another order of its tenant, give --tenant."
	}
	found, err := d.find(ctx, query{Selector: selector, content: true, asRead: true, keep: func(e *Entry) bool { return e.Status == statusOpen }})
	if err != nil {
		return err
	}
	defer found.close()
	var jobs []*job
	err = found.each(ctx, func(entries []selected) error {
		parking, err := d.onlyParking(ctx, newJobs(formats.Replay, entries))
		jobs = append(jobs, parking...)
		return err
	})
	if err != nil {
		return err
	}
	if err := oneTenant(jobs); err != nil {
		return err
	}
	return r.send(ctx, streams, d, fewRepairs(jobs, none))
}

func oneTenant(jobs []*job) error {
	for _, j := range jobs {
		if j.Tenant != jobs[0].Tenant {
			return cli.Usage(fmt.Errorf("order %q waits in tenants %q and %q; choose one with --tenant", j.Order, jobs[0].Tenant, j.Tenant))
		}
	}
	return nil
}
