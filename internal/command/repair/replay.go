package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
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
	Payload string `placeholder:"FILE" help:"Replay one entry with this file's bytes as its value; - is standard input."`
}

// Run runs the command.
func (r *Replay) Run(ctx context.Context, streams *cli.IO) error {
	payload, err := r.readPayload(streams.In)
	if err != nil {
		return fmt.Errorf("--payload: %w", err)
	}
	return r.run(ctx, streams, codecs.Replay, payload)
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
	return d.run(ctx, streams, codecs.Discard, nil)
}

func (c *Change) run(ctx context.Context, streams *cli.IO, action codecs.Action, payload []byte) error {
	if c.empty() && !c.All {
		return cli.Usage(fmt.Errorf("say which entries to %s: give ids, a selector such as --order, or --all", action))
	}
	d, err := dial(ctx, c.Address)
	if err != nil {
		return err
	}
	defer d.close()
	var jobs []*job
	err = d.find(ctx, c.Selector, func(e Entry, q *codecs.Quarantined) {
		if e.Status == statusOpen || len(c.IDs) > 0 {
			jobs = append(jobs, newJob(action, e, q))
		}
	})
	if err != nil {
		return err
	}
	if payload != nil && len(jobs) != 1 {
		return cli.Usage(fmt.Errorf("--payload corrects one entry, but %d are selected; give its id", len(jobs)))
	}
	return c.repair(ctx, streams, d, jobs, payload, "No open entry is selected.")
}

func newJob(action codecs.Action, e Entry, q *codecs.Quarantined) *job {
	j := &job{
		Result: Result{ID: e.ID, Action: string(action), Stage: e.Stage, Tenant: e.Tenant, Order: e.Order},
		repair: codecs.Repair{Action: action, ID: q.ID, Row: slices.Clone(q.Row), Record: codecs.Record{Position: q.Record.Position}},
		reason: e.Reason,
	}
	switch {
	case e.Status == statusNote:
		j.end(outcomeRefused, "it is a note, which has no record")
	case e.Status != statusOpen:
		j.end(outcomeAlready, "it was "+e.Status+" before")
	case action == codecs.Replay:
		// A copy lets go of the fetch that the record came in.
		j.repair.Record = q.Record
		j.repair, _ = codecs.DecodeRepair(j.repair.Encode())
	}
	return j
}

// repair sends the repairs of entries, each stage's in the order in which it read them.
func (s *Sending) repair(ctx context.Context, streams *cli.IO, d *desk, jobs []*job, payload []byte, none string) error {
	slices.SortStableFunc(jobs, func(a, b *job) int {
		x, y := &a.repair.Record, &b.repair.Record
		return cmp.Or(strings.Compare(a.Stage, b.Stage), cmp.Compare(x.Partition, y.Partition), cmp.Compare(x.Offset, y.Offset))
	})
	for _, j := range jobs {
		if j.Outcome != "" || j.repair.Action != codecs.Replay {
			continue
		}
		err := d.prepare(ctx, j, payload)
		if why, ok := errors.AsType[refusal](err); ok {
			j.end(outcomeRefused, string(why))
		} else if err != nil {
			return err
		}
	}
	return s.send(ctx, streams, d, jobs, none)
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
	var jobs []*job
	selector, none := Selector{Order: r.Order, Tenant: r.Tenant}, "Nothing parks that order."
	if d.tenantWide() && r.Tenant != nil {
		selector.Order = "" // any of the tenant's orders can be what parks this one
	} else if d.tenantWide() {
		none = "No event of that order is parked. If it waits behind another order of its tenant, give --tenant."
	}
	err = d.find(ctx, selector, func(e Entry, q *codecs.Quarantined) {
		if e.Status == statusOpen {
			jobs = append(jobs, newJob(codecs.Replay, e, q))
		}
	})
	if err != nil {
		return err
	}
	if jobs, err = d.parkers(ctx, jobs); err != nil {
		return err
	}
	if err := oneTenant(jobs); err != nil {
		return err
	}
	return r.repair(ctx, streams, d, jobs, nil, none)
}

func oneTenant(jobs []*job) error {
	for _, j := range jobs {
		if j.Tenant != jobs[0].Tenant {
			return cli.Usage(fmt.Errorf("order %q waits in tenants %q and %q; choose one with --tenant", j.Order, jobs[0].Tenant, j.Tenant))
		}
	}
	return nil
}
