package audit

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/versions"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
)

// addressed returns --sink in the applier's mode, or nil if that is not the applier's recorded address.
func (c Config) addressed(applier topology.Applier) *sink.Config {
	given := c.Sink.Allowing(c.AllowCleartextSecrets)
	if given.URL == "" || applier.Sink == "" {
		return nil
	}
	modes := []sink.Mode{given.Mode}
	if given.Mode == "" {
		modes = append(modes, sink.Events, sink.Statement, sink.Columns)
	}
	for _, mode := range modes {
		if in := given.ForReading(mode); in.Matches(applier.Sink) {
			return &in
		}
	}
	return nil
}

// readerOf returns the reader of an applier's table, or nil if --sink does not have that.
func (c Config) readerOf(ctx context.Context, applier topology.Applier, stream sink.Stream) (*sink.Reader, error) {
	stream.Pipeline, stream.Applier = c.Pipeline(), applier.ID
	addressed := c.addressed(applier)
	switch {
	case applier.Claim != "" && c.Sink.URL != "":
		reader, err := c.Sink.Allowing(c.AllowCleartextSecrets).ReaderOf(ctx, stream, applier.Claim)
		if addressed != nil && errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return reader, err
	case addressed != nil:
		return addressed.Reader(stream)
	default:
		return nil, nil
	}
}

// checkPosition finds a database that has lost transactions, even if their events are gone from every topic.
func (p *pass) checkPosition(ctx context.Context) error {
	if p.applier.Claim == "" {
		return nil
	}
	// Kafka comes first, since the database is ahead of it at every moment.
	hops := p.hops()
	last := hops[len(hops)-1]
	acknowledged, err := topology.Acknowledged(ctx, p.cluster, last.Group, last.Topic)
	if err != nil {
		return err
	}
	positions, err := p.table.Positions(ctx)
	if errors.Is(err, sink.ErrVanished) {
		p.need("the applier's table has vanished from %s; restore a backup of the database", p.applier.Sink)
		return nil
	} else if err != nil {
		return err
	}
	var behind int64
	for part, writes := range acknowledged {
		behind += max(writes-positions[part].Writes, 0)
	}
	if behind > 0 {
		p.need("the database lacks %d transactions that it had committed, as after a restore; a running `apply` catches it up, or says why it cannot", behind)
	}
	return nil
}

func (p *pass) chooseOutput(ctx context.Context) (err error) {
	stream := sink.Stream{JSON: p.getsJSON(), Format: p.parser.Format, Row: p.parser.Row(), Decoder: p.parser.Decoder(), Filled: p.applier.Filled}
	if p.table, err = p.readerOf(ctx, p.applier, stream); err != nil {
		return err
	}
	if p.table != nil && p.table.Mode() == sink.Columns {
		err := p.openColumns(ctx)
		if errors.Is(err, sink.ErrVanished) {
			p.table = nil
			p.need("the applier's table has vanished from %s; restore a backup of the database", p.applier.Sink)
		} else if err != nil {
			return err
		}
	}
	switch {
	case p.table != nil:
		p.report.Read, p.shared = p.applier.Sink, p.table.Shared()
		p.latest, p.keyed = p.table.Mode() == sink.Latest, p.table.Mode() == sink.Statement
		if p.columns != nil {
			p.latest = true
			p.note("each column of each order's row is checked against the newest event that sets it")
		} else if p.latest {
			p.note("the table keeps each order's last event, so only the final versions are checked")
		} else if p.keyed {
			p.note("each event is checked against its deduplication row, which commits with the statement; the statement's own tables are not read")
		}
	case p.applier.Topic != "":
		p.report.Read = p.applier.Topic
	default:
		p.standIn()
	}
	return nil
}

// standIn makes do with what Kafka knows of a destination that is not read.
func (p *pass) standIn() {
	p.unread = true
	if p.source.InPlace == "" {
		p.report.Read, p.proxy = p.source.Released(p.Pipeline()), true
		p.note("%s stands in for the output", p.report.Read)
	}
	switch {
	case p.applier.ID == "":
		p.need("the pipeline has no applier, so it has no destination to check; start `apply`")
	case strings.HasPrefix(p.applier.Sink, "http") || strings.HasPrefix(p.applier.Sink, "custom:"):
		p.need("%v cannot be read back, so its events are only acknowledged; check them at the receiver", p.applier)
	case p.addressed(p.applier) != nil:
		p.need("%v has no record of this applier, so its destination has vanished; give the database that has its rows, or restore a backup", p.applier)
	default:
		p.need("%v was not read; give --applier %s, with --sink and --sql-table as `apply` has them", p.applier, p.applier.ID)
	}
}

func (p *pass) readOutput(ctx context.Context) error {
	if p.table != nil {
		return p.readTable(ctx)
	} else if p.report.Read == "" {
		return nil
	}
	topic, err := p.cluster.Describe(ctx, p.report.Read)
	if errors.Is(err, kafka.ErrNoTopic) {
		return nil // whatever should be in it will be lost
	} else if err != nil {
		return err
	}
	spans, err := p.cluster.Spans(ctx, topic.Name)
	if err != nil {
		return err
	}
	p.latest = topic.Compacted()
	if p.latest {
		p.note("topic %s is compacted, so only each order's final version is checked for loss", topic.Name)
	}
	if gone := deleted(spans); gone > 0 {
		p.outputCut = true
		p.note("topic %s has lost its first %d offsets: a record that is not in it is unchecked, "+
			"unless an earlier one of its order is", topic.Name, gone)
	}
	_, tookOver := catalog.Point(p.source.Start).Group()
	strangers := false
	err = p.read(ctx, topic.Name, spans, func(r *codecs.Record) {
		if _, order, ok := bytes.Cut(r.Key, []byte{'/'}); ok && p.applier.OutputKey == apply.KeyTenantOrder {
			r.Key = order
		}
		f := p.describe(r, inOutput)
		f.place, f.replay = uint64(at(r.Partition, r.Offset)), p.replayOf(r)
		p.byOrigin.add(f)
		early := f.origin != nowhere && len(p.source.Cutoffs) > 0 && p.early(f.origin)
		strangers, p.inherited = strangers || early || f.origin == nowhere, p.inherited || early && tookOver
	})
	if p.replayed > 0 {
		p.note("%d records are from `orderly replay`; each is checked against the event's first copy, and must come once per replay", p.replayed)
	}
	if err != nil || !strangers || p.proxy {
		return err
	}
	writers, err := topology.Writers(ctx, p.cluster, topic.Name, slog.New(slog.DiscardHandler))
	hops := p.hops()
	own := hops[len(hops)-1].Group
	p.shared = slices.ContainsFunc(writers, func(w topology.Writer) bool { return w.Group != own })
	return err
}

func (p *pass) readTable(ctx context.Context) error {
	p.step("reading %s", p.report.Read)
	if err := p.checkPosition(ctx); err != nil {
		return err
	}
	if p.keyed {
		return p.table.Keys(ctx, func(key []byte) error {
			if bytes.IndexByte(key, '.') >= 0 {
				return nil // a replay's, which commits with the event's own
			}
			p.byKey.add(fact{kind: inOutput, origin: nowhere, stored: xxh3.Hash(key)})
			return p.byKey.err
		})
	}
	if p.columns != nil {
		return p.readColumns(ctx)
	}
	return p.table.Read(ctx, func(row *sink.Row) error {
		f := p.factOfRow(row)
		f.stored = p.hashSent(row.Payload)
		p.byOrigin.add(f)
		return p.byOrigin.err
	})
}

func (p *pass) factOfRow(row *sink.Row) fact {
	from, _ := p.originIn(slices.Concat(row.Origin, []byte("@0"))) // the column has no timestamp
	e := codecs.Event{Tenant: row.Tenant, Order: row.Order, Version: row.Version, Era: versions.EraOf(string(row.Rank))}
	f := p.factOf(&e, from, inOutput)
	f.place = uint64(row.Seq)
	f.identified, f.identity = false, 0 // a row has no event id
	return f
}

// getsJSON reports whether the applier's sink takes payloads as JSON.
func (p *pass) getsJSON() bool {
	return p.applier.Payload == sink.JSON || p.applier.Payload == "" && p.parser.JSON()
}

// hashStored gives an event the hash that it has when it is read back from the output.
func (p *pass) hashStored(e *codecs.Event) uint64 {
	switch {
	case p.keyed:
		return xxh3.HashString(e.IdempotencyKey(p.applier.KeyScope(p.Pipeline()), p.parser.Versions == order.Arrival))
	case p.table == nil:
		return xxh3.Hash(e.Payload)
	case p.columns != nil:
		return p.keepEvent(e, p.sent(e))
	default:
		return p.hashSent(p.sent(e))
	}
}

// sent returns the payload that a table gets for an event. One that cannot be decoded equals no row's.
func (p *pass) sent(e *codecs.Event) []byte {
	if !p.getsJSON() || !p.parser.Decoder().HasSchemas() {
		return e.Payload
	}
	payload, err := p.parser.Decoder().Value(&codecs.Record{Value: e.Payload, Headers: e.Headers})
	if _, permanent := fault.Reason(err); permanent {
		return e.Payload
	} else if err != nil {
		p.byOrigin.err = err
	}
	return payload
}

func (p *pass) hashSent(payload []byte) uint64 {
	if p.table.Respells() {
		return p.json.hash(p.table.Sent(payload))
	}
	return xxh3.Hash(p.table.Sent(payload))
}

func (p *pass) typeOf(e *codecs.Event) []byte {
	kind, err := p.parser.ReadType(&codecs.Record{Value: e.Payload, Headers: e.Headers})
	if err != nil {
		p.byOrigin.err = err
	}
	return kind
}

// filtered reports whether the applier's --types may have left out an event that was produced at millis.
func (p *pass) filtered(e *codecs.Event, millis int64) bool {
	if p.applier.Filters == nil {
		return false
	}
	leaves, _ := p.applier.Filtering(p.typeOf(e), time.UnixMilli(millis))
	return leaves
}
