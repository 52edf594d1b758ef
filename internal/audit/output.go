package audit

import (
	"bytes"
	"context"
	"errors"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
)

// readerOf returns the reader of an applier's table, or nil if --sink is not where that delivers.
func (c Config) readerOf(ctx context.Context, applier catalog.Applier, isJSON bool) (*sink.Reader, error) {
	given, stream := c.Sink.Allowing(c.AllowCleartextSecrets), sink.Stream{Pipeline: c.Pipeline(), Applier: applier.ID, JSON: isJSON}
	if given.URL == "" || applier.Sink == "" {
		return nil, nil
	} else if applier.Claim != "" {
		return given.ReaderOf(ctx, stream, applier.Claim)
	}
	modes := []sink.Mode{given.Mode}
	if given.Mode == "" {
		modes = append(modes, sink.Events, sink.Statement)
	}
	for _, mode := range modes {
		if in := given.ForReading(mode); in.Matches(applier.Sink) {
			return in.Reader(stream)
		}
	}
	return nil, nil
}

func (p *pass) chooseOutput(ctx context.Context) (err error) {
	if p.table, err = p.readerOf(ctx, p.applier, p.parser.JSON()); err != nil {
		return err
	}
	switch {
	case p.table != nil:
		p.report.Read = p.applier.Sink
		p.latest, p.keyed = p.table.Mode() == sink.Latest, p.table.Mode() == sink.Statement
		if p.latest {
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
		p.report.Read, p.proxy = catalog.SequencedTopic(p.Pipeline()), true
		p.note("%s stands in for the output", p.report.Read)
	}
	switch {
	case p.applier.ID == "":
		p.need("the pipeline has no applier, so it has no destination to check; start `apply`")
	case strings.HasPrefix(p.applier.Sink, "postgres") || strings.HasPrefix(p.applier.Sink, "sqlite:"):
		p.need("%v was not read; give --applier %s, with --sink and --sql-table as `apply` has them", p.applier, p.applier.ID)
	default:
		p.need("%v cannot be read back, so its events are only acknowledged; check them at the receiver", p.applier)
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
	if p.latest = topic.Compacted(); p.latest {
		p.note("topic %s is compacted, so only each order's final version is checked for loss", topic.Name)
	}
	if gone := deleted(spans); gone > 0 {
		p.outputCut = true
		p.note("topic %s has lost its first %d offsets: a record that is not in it is unchecked, "+
			"unless an earlier one of its order is", topic.Name, gone)
	}
	return p.read(ctx, topic.Name, spans, func(r *codecs.Record) {
		if _, order, ok := bytes.Cut(r.Key, []byte{'/'}); ok && p.applier.OutputKey == apply.KeyTenantOrder {
			r.Key = order
		}
		f := p.describe(r, inOutput)
		f.place = uint64(at(r.Partition, r.Offset))
		p.byOrigin.add(f)
	})
}

func (p *pass) readTable(ctx context.Context) error {
	p.step("reading %s", p.report.Read)
	if p.keyed {
		return p.table.Keys(ctx, func(key []byte) error {
			p.byKey.add(fact{kind: inOutput, origin: nowhere, stored: xxh3.Hash(key)})
			return p.byKey.err
		})
	}
	var header []byte
	return p.table.Read(ctx, func(row *sink.Row) error {
		header = append(append(header[:0], row.Origin...), "@0"...) // the column has no timestamp
		from, _ := p.originIn(header)
		e := codecs.Event{Tenant: row.Tenant, Order: row.Order, Version: row.Version, Payload: row.Payload}
		f := p.factOf(&e, from, inOutput)
		f.place = uint64(row.Seq)
		f.identified, f.identity = false, 0 // a row has no event id
		p.byOrigin.add(f)
		return p.byOrigin.err
	})
}

// hashStored gives an event the hash that it has when it is read back from the output.
func (p *pass) hashStored(e *codecs.Event) uint64 {
	switch {
	case p.keyed:
		return xxh3.HashString(e.IdempotencyKey(p.applier.KeyScope(p.Pipeline()), p.parser.Versions == order.Arrival))
	case p.table == nil:
		return xxh3.Hash(e.Payload)
	case p.table.Respells():
		return p.json.hash(p.table.Sent(e.Payload))
	default:
		return xxh3.Hash(p.table.Sent(e.Payload))
	}
}
