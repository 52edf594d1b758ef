package audit

import (
	"bytes"
	"context"
	"errors"

	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
)

func (p *pass) chooseOutput() (err error) {
	if p.applier.Sink != "" && p.applier.Sink == p.Sink.Destination() {
		if p.table, err = p.Sink.Reader(sink.Stream{Pipeline: p.Pipeline(), JSON: p.parser.JSON()}); err != nil {
			return err
		}
	}
	const remedy = "only a SQL table of mode latest or events can be read, given --sink and its flags"
	switch sequenced := catalog.SequencedTopic(p.Pipeline()); {
	case p.table != nil:
		p.report.Read = p.applier.Sink
		if p.latest = p.table.Mode() == sink.Latest; p.latest {
			p.note("the table keeps each order's last event, so only the final versions are checked")
		}
	case p.applier.Topic != "":
		p.report.Read = p.applier.Topic
	case p.source.InPlace != "":
		p.outputCut = true
		p.note("the sink was not read, and an in-place applier has no stream before it, so delivery is unchecked; %s", remedy)
	case p.applier.ID == "":
		p.report.Read, p.proxy = sequenced, true
		p.note("the pipeline has no applier yet, so %s stands in for the output", sequenced)
	default:
		p.report.Read, p.proxy = sequenced, true
		p.note("%v was not read, so %s stands in for it; %s", p.applier, sequenced, remedy)
	}
	return nil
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
	var header []byte
	return p.table.Read(ctx, func(row *sink.Row) error {
		header = append(append(header[:0], row.Origin...), "@0"...) // the column has no timestamp
		e := codecs.Event{Tenant: row.Tenant, Order: row.Order, Version: row.Version, Payload: row.Payload}
		f := p.factOf(&e, p.originIn(header), inOutput)
		f.place = uint64(row.Seq)
		p.byOrigin.add(f)
		return p.byOrigin.err
	})
}

// hashPayload gives a payload the hash that it has when it is read back from the output.
func (p *pass) hashPayload(payload []byte) uint64 {
	if p.table != nil {
		if payload = p.table.Sent(payload); p.table.Respells() {
			return p.json.hash(payload)
		}
	}
	return xxh3.Hash(payload)
}
