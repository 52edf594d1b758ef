// Package repair has the commands that inspect the quarantine and send repairs: quarantine, resume, skip and lower.
package repair

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/work"
)

// The statuses of an entry.
const (
	statusOpen      = "open"
	statusReplayed  = "replayed"
	statusDiscarded = "discarded"
	statusNote      = "note"
)

var statusAfter = map[formats.Action]string{formats.Replay: statusReplayed, formats.Discard: statusDiscarded}

// Entry describes an entry of the quarantine, without its content.
type Entry struct {
	ID string `json:"id"`
	// Status is open, replayed, discarded, or note for something that a stage did, such as skipping a gap.
	Status     string    `json:"status"`
	At         time.Time `json:"at"`
	RepairedAt time.Time `json:"repaired_at,omitzero"`
	Stage      string    `json:"stage"`
	Reason     string    `json:"reason"`
	Message    string    `json:"message"`
	Tenant     string    `json:"tenant_id"`
	Order      string    `json:"order_id"`
	Version    string    `json:"version"`
	// Origin is the source record, as TOPIC/PARTITION/OFFSET.
	Origin string `json:"origin"`
}

// Selector chooses entries. Each field that is set must match.
type Selector struct {
	IDs    []string `arg:"" optional:"" name:"id" help:"Ids of entries."`
	Order  string   `group:"Selection" placeholder:"ID" help:"Only this order's entries."`
	Tenant *string  `group:"Selection" empty:"checked" placeholder:"ID" help:"Only this tenant's."`
	Reason string   `group:"Selection" placeholder:"CODE" help:"Only those with this reason code."`
	Stage  string   `group:"Selection" placeholder:"STAGE" help:"Only those of this stage: rekey, sequence, apply.ID, or a group's full name."`
	Since  string   `group:"Selection" placeholder:"TIME" help:"Only those quarantined from this time on: RFC 3339, a date, or a duration ago such as 90m."`
	Until  string   `group:"Selection" placeholder:"TIME" help:"Only those quarantined before this time."`
}

func (s *Selector) empty() bool {
	return len(s.IDs) == 0 && s.Tenant == nil && s.Order+s.Reason+s.Stage+s.Since+s.Until == ""
}

func (s *Selector) matcher(name string) (func(*Entry) bool, error) {
	parse := func(flag, text string) (at time.Time, err error) {
		if text != "" {
			if at, err = catalog.ParseTime(text); err != nil {
				err = cli.Usage(fmt.Errorf("%s: %w", flag, err))
			}
		}
		return at, err
	}
	since, errSince := parse("--since", s.Since)
	until, errUntil := parse("--until", s.Until)
	ids := map[string]bool{}
	for _, id := range s.IDs {
		ids[id] = true
	}
	is := func(wanted, value string) bool { return wanted == "" || wanted == value }
	return func(e *Entry) bool {
		return (len(ids) == 0 || ids[e.ID]) &&
			is(s.Order, e.Order) && (s.Tenant == nil || *s.Tenant == e.Tenant) && is(s.Reason, e.Reason) &&
			(is(s.Stage, e.Stage) || name+"."+s.Stage == e.Stage) &&
			!e.At.Before(since) && (s.Until == "" || e.At.Before(until))
	}, errors.Join(errSince, errUntil)
}

// connection is a connection to one pipeline.
type connection struct {
	*topology.Catalog
	// source and parser are nil in a pipeline of users' own graphs.
	source *topology.Source
	parser *codecs.Parser
	// decoder reads the pipeline's Avro and Protobuf.
	decoder *codecs.Decoder
	topics  map[string]*kafka.Topic
	stages  map[string]*catalog.Stage
}

func dial(ctx context.Context, address pipeline.Address) (*connection, error) {
	records, err := topology.Dial(ctx, address.Config, address.Pipeline())
	if err != nil {
		return nil, err
	}
	d, err := connect(records)
	if err != nil {
		records.Cluster.Close()
	}
	return d, err
}

func connect(records *topology.Catalog) (d *connection, err error) {
	d = &connection{Catalog: records, topics: map[string]*kafka.Topic{}, stages: map[string]*catalog.Stage{}}
	d.source, err = records.Source()
	if err == nil && d.source != nil {
		d.parser, err = d.source.Schema.Parser()
	}
	if err == nil {
		d.decoder, err = records.Decoder()
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (d *connection) close() { d.Cluster.Close() }

func (d *connection) topic(ctx context.Context, name string) (t *kafka.Topic, err error) {
	t = d.topics[name]
	if t == nil {
		t, err = d.Cluster.Describe(ctx, name)
		d.topics[name] = t
	}
	return t, err
}

// stage decodes a stage's record once, and not for each of its entries.
func (d *connection) stage(group string) (s *catalog.Stage, err error) {
	s = d.stages[group]
	if s == nil {
		s, err = d.Stage(group)
		d.stages[group] = s
	}
	return s, err
}

func (d *connection) fromSource(r *codecs.Record) bool {
	return d.source != nil && slices.Contains(d.source.Routes(), r.Topic)
}

// checkTenant refuses an empty --tenant, unless that is the one tenant of a pipeline that has no tenant field.
func (d *connection) checkTenant(tenant *string) error {
	if tenant == nil || *tenant != "" || d.source != nil && d.source.Schema.TenantField == codecs.None {
		return nil
	}
	return cli.Usage(cli.EmptySelector("--tenant"))
}

func (d *connection) tenantWide() bool { return d.source != nil && d.source.TenantWide }

// scopeOf returns the key of the queue in which an ordering key's records wait behind a failure.
func (d *connection) scopeOf(stage string, row []byte) []byte {
	if d.tenantWide() && stage == d.source.Group(d.Name) && !bytes.HasPrefix(row, []byte(formats.RuntimePrefix)) {
		return orderkey.TenantScope(nil, row)
	}
	return row
}

// isWorker reports whether a stage is a share group's.
func (d *connection) isWorker(stage string) bool {
	return strings.HasPrefix(stage, work.Team{Address: pipeline.Address{Name: d.Name}}.Stage())
}

// describe also returns an error if the entry's order is not known, because the schema registry gave no answer.
func (d *connection) describe(q *formats.Quarantined, repaired catalog.Repaired) (entry Entry, unknown error) {
	entry = Entry{
		ID: q.ID, Status: cmp.Or(statusAfter[repaired.Action], statusOpen), At: q.At.UTC(), RepairedAt: repaired.At,
		Stage: q.Stage, Reason: q.Reason, Message: q.Message,
	}
	var e codecs.Event
	switch {
	case q.Repair != "":
		entry.Status = statusNote
		e.Order, e.Tenant, _ = orderkey.Split(q.Row)
	case d.fromSource(&q.Record):
		refusal := d.parser.Parse(&q.Record, &e)
		if refusal != nil && refusal.Transient {
			unknown = refusal.Err()
		}
	case !e.Read(&q.Record):
		e = codecs.Event{Tenant: q.Record.Header(codecs.HeaderTenant), Order: q.Record.Key, Origin: q.Record.AppendOrigin(nil)}
	}
	if due, err := formats.DecodeDue(q.Record.Value); err == nil && q.Record.Offset == formats.TimerOffset {
		entry.Message = fmt.Sprintf("timer %q, due %s: %s", due.Name, time.UnixMilli(due.At).UTC().Format(time.RFC3339Nano), q.Message)
	}
	entry.Tenant, entry.Order, entry.Version = string(e.Tenant), string(e.Order), string(e.Version)
	entry.Origin, _, _ = strings.Cut(string(e.Origin), "@")
	return entry, unknown
}
