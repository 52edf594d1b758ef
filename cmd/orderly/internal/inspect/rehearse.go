package inspect

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/versions"
	"github.com/orderly/orderly/state/order"
)

const examplesShown = 3

// Outcome is what a pipeline would do with the events. Read is the sum of the next five.
type Outcome struct {
	Read        int    `json:"read"`
	Released    int    `json:"released"`
	Duplicates  int    `json:"duplicates"`
	Held        int    `json:"held"`
	Quarantined int    `json:"quarantined"`
	Skipped     int    `json:"skipped"`
	Orders      int    `json:"orders"`
	Kinds       []Kind `json:"outcomes"`
}

// Kind is the events with one outcome and reason code.
type Kind struct {
	Outcome  string    `json:"outcome"`
	Reason   string    `json:"reason,omitempty"`
	Events   int       `json:"events"`
	Examples []Example `json:"examples"`
}

// Example is one event.
type Example struct {
	Where   string `json:"where"`
	Tenant  string `json:"tenant_id"`
	Order   string `json:"order_id"`
	Version string `json:"version"`
	Why     string `json:"why,omitempty"`
}

// event is a parsed record, with its place in the sample.
type event struct {
	codecs.Event
	at    codecs.Position
	index int
	step  order.Event
}

type orderState struct {
	order.State
	spilled map[uint64]uint32
	held    map[uint64]*event
}

// rehearse runs the real parser and state machine, in memory.
func rehearse(parser *codecs.Parser, records []codecs.Record) Outcome {
	o, rules, orders := Outcome{Read: len(records)}, parser.Rules(), map[string]*orderState{}
	for i := range records {
		r := &records[i]
		e := &event{at: r.Position, index: i}
		if refusal := parser.Parse(r, &e.Event); refusal != nil {
			if refusal.Reason == reasons.Tombstone && parser.Tombstones == "skip" {
				o.add(&o.Skipped, "skipped", refusal.Reason, e, "")
			} else {
				o.add(&o.Quarantined, "quarantined", refusal.Reason, e, refusal.Message)
			}
			continue
		}
		key := string(orderkey.Append(nil, e.Order, e.Tenant))
		if orders[key] == nil {
			orders[key] = &orderState{held: map[uint64]*event{}}
		}
		o.offer(rules, orders[key], e)
	}
	var held []*event
	awaited := map[*event]uint64{}
	for _, s := range orders {
		for _, e := range s.held {
			held, awaited[e] = append(held, e), rules.Next(&s.State)
		}
	}
	slices.SortFunc(held, func(a, b *event) int { return cmp.Compare(a.index, b.index) })
	for _, e := range held {
		o.add(&o.Held, "held", "", e, fmt.Sprintf("waits for version %d", awaited[e]))
	}
	o.Orders = len(orders)
	return o
}

func (o *Outcome) offer(rules order.Rules, s *orderState, e *event) {
	e.step = order.Event{
		Version: e.Version, Fingerprint: e.Fingerprint(), Digest: e.Digest(), Marks: e.Marks,
		Source: order.Source{Partition: e.at.Partition, Offset: e.at.Offset, Millis: e.at.Timestamp.UnixMilli()},
	}
	if rival := s.held[versions.Number(e.Version)]; rival != nil {
		e.step.Rival, e.step.RivalDigest = rival.step.Fingerprint, rival.step.Digest
	} else if digest, ok := s.spilled[e.step.Fingerprint]; ok {
		e.step.Rival, e.step.RivalDigest = e.step.Fingerprint, digest
	}
	switch verdict := rules.Step(&s.State, e.step, 0); verdict {
	case order.Release:
		if spill, ok := s.Spill(); ok {
			if s.spilled == nil {
				s.spilled = map[uint64]uint32{}
			}
			s.spilled[spill.Fingerprint] = spill.Digest
		}
		o.add(&o.Released, "released", "", e, "")
		for next := s.held[rules.Next(&s.State)]; next != nil; next = s.held[rules.Next(&s.State)] {
			delete(s.held, rules.Next(&s.State))
			rules.Unhold(&s.State, next.step, 0)
			o.add(&o.Released, "released", "", next, "after a wait")
		}
	case order.Hold:
		s.held[versions.Number(e.Version)] = e
	case order.Duplicate:
		o.add(&o.Duplicates, "duplicate", "", e, "")
	default:
		o.add(&o.Quarantined, "quarantined", string(verdict), e, fmt.Sprintf("the last released version is %s", cmp.Or(string(s.Version), "none")))
	}
}

func (o *Outcome) add(total *int, outcome, reason string, e *event, why string) {
	*total++
	at := slices.IndexFunc(o.Kinds, func(k Kind) bool { return k.Outcome == outcome && k.Reason == reason })
	if at < 0 {
		at, o.Kinds = len(o.Kinds), append(o.Kinds, Kind{Outcome: outcome, Reason: reason})
	}
	kind := &o.Kinds[at]
	kind.Events++
	if len(kind.Examples) < examplesShown {
		where := fmt.Sprintf("line %d", e.at.Offset)
		if e.at.Topic != "" {
			where = fmt.Sprintf("partition %d offset %d", e.at.Partition, e.at.Offset)
		}
		kind.Examples = append(kind.Examples, Example{where, string(e.Tenant), string(e.Order), string(e.Version), why})
	}
}
