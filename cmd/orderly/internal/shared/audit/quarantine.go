package audit

import (
	"context"
	"slices"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
)

// repair is what the note of a repair says of its entry.
type repair struct {
	action formats.Action
	// recent is set when the repair came after the audit began.
	recent bool
}

// settledQuarantine returns the offsets below which every repair has committed. A replay moves a record
// upstream, so only after these is it sure to be seen in the places that are read next.
func (p *pass) settledQuarantine(ctx context.Context) (map[int32]int64, error) {
	topic := catalog.QuarantineTopic(p.Pipeline())
	if found, err := p.cluster.Find(ctx, topic); len(found) == 0 {
		return nil, err
	}
	ends, err := p.cluster.StableEnds(ctx, topic)
	return ends[topic], err
}

func (p *pass) readQuarantine(ctx context.Context, settled map[int32]int64) error {
	spans, err := p.spans(ctx, catalog.QuarantineTopic(p.Pipeline()))
	if err != nil {
		return err
	}
	repairs, notes := map[string]repair{}, map[string]bool{}
	err = p.eachEntry(ctx, spans, func(q *formats.Quarantined, at *codecs.Position) {
		if q.Repair == formats.Command && notes[q.ID] {
			return // a copy, which pruning has made
		} else if q.Repair == formats.Command {
			notes[q.ID] = true
		}
		if from := p.originOf(q.Record.Topic, &q.Record.Position); from != nowhere && q.Repair == formats.Command && string(q.Record.Value) == formats.ErasedValue {
			p.byOrigin.add(fact{origin: from, kind: erasedEntry})
		}
		if _, ok := topology.ReadLowered(q); ok {
			p.lowered = true
		}
		if q.Repair == formats.Replay || q.Repair == formats.Discard {
			repairs[q.ID] = repair{q.Repair, at.Offset >= settled[at.Partition]}
		} else if versions, ok := topology.ReadSkipped(q); ok {
			order, tenant, _ := orderkey.Split(q.Row)
			p.byOrder.add(fact{kind: skipped, order: p.names.hash(order, tenant), place: versions.To - versions.From + 1})
		}
	})
	if err != nil {
		return err
	}
	err = p.eachEntry(ctx, spans, func(q *formats.Quarantined, _ *codecs.Position) {
		switch r := repairs[q.ID]; {
		case q.Repair != "":
		case r.action == "":
			p.saw(&q.Record, quarantined)
		case r.action == formats.Discard:
			p.saw(&q.Record, discarded)
		case r.recent:
			p.saw(&q.Record, inFlight)
		}
	})
	if err != nil || len(repairs) == 0 {
		return err
	}
	return p.readReplays(ctx, repairs)
}

// eachEntry visits the entries and notes of the stages on the way to this output.
func (p *pass) eachEntry(ctx context.Context, spans map[int32]kafka.Span, visit func(*formats.Quarantined, *codecs.Position)) error {
	topic, hops := catalog.QuarantineTopic(p.Pipeline()), p.hops()
	p.step("reading %s", topic)
	return p.records.ReadQuarantineIn(ctx, spans, func(q *formats.Quarantined, at *codecs.Position) error {
		if slices.ContainsFunc(hops, func(hop kafka.Hop) bool { return hop.Group == q.Stage }) {
			visit(q, at)
		}
		return nil
	})
}

// readReplays notes each record as it was replayed, since its payload may have been corrected.
func (p *pass) readReplays(ctx context.Context, repairs map[string]repair) error {
	var sequence uint64
	for _, hop := range p.hops() {
		k := replaced
		if hop.Topic == p.source.Released(p.Pipeline()) {
			k = amended
			if p.proxy {
				continue // the correction came after what stands in for the output
			}
		}
		topic := catalog.RepairTopic(hop.Group)
		spans, err := p.spans(ctx, topic)
		if err != nil {
			return err
		}
		err = p.cluster.Read(ctx, topic, spans, func(record *codecs.Record) error {
			r, err := formats.DecodeRepair(record.Value)
			if err != nil || r.Action != formats.Replay || repairs[r.ID].action != formats.Replay {
				return err
			}
			delete(repairs, r.ID) // a stage carries out only the first
			sequence++
			f := p.describe(&r.Record, k)
			if p.keepsKey(&r.Record) {
				f.kind = amended
			}
			f.place, f.late, f.millis = sequence, f.kind == replaced, formats.WrittenAt(record).UnixMilli()
			if f.origin != nowhere {
				p.byOrigin.add(f)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// keepsKey reports whether a replayed source record stands in for the one that an in-place applier had released.
func (p *pass) keepsKey(r *codecs.Record) bool {
	var e codecs.Event
	return p.source.InPlace != "" && p.parser.Parse(r, &e) == nil && e.Key != nil
}
