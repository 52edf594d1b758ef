package query

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
)

const (
	// DefaultDepth is how many offsets of each topic [DB.History] reads when no depth is given.
	DefaultDepth = 100_000
	// MaxDepth is the greatest depth.
	MaxDepth = 10_000_000
	// maxPassages is how many of an order's records a history keeps from each topic.
	maxPassages = 200
)

// History is an order's events, the oldest first, with what each stage has made of them.
type History struct {
	Events []HistoryEvent `json:"events"`
	// Deeper is true if a greater depth would read more. Trimmed is true if a topic has lost its oldest records.
	// Cut is true if the order has so many events that the oldest are left out.
	Deeper  bool `json:"deeper"`
	Trimmed bool `json:"trimmed"`
	Cut     bool `json:"cut"`
}

// HistoryEvent is one source record of an order.
type HistoryEvent struct {
	Version Version         `json:"version"`
	Origin  codecs.Position `json:"origin"`
	Steps   []Step          `json:"steps"`
}

// Step is what a stage has made of an event.
type Step struct {
	Stage string    `json:"stage"`
	State StepState `json:"state"`
	// At is when the event was released, or began to be held.
	At time.Time `json:"at,omitzero"`
	// Record is what the stage wrote.
	Record *codecs.Position `json:"record,omitempty"`
}

// StepState says how far a stage is with an event. That of the order's last release is a [Delivery].
type StepState string

const (
	// StepRekeyed means that the rekey has passed the event on.
	StepRekeyed StepState = "rekeyed"
	// StepReleased means that the sequencer has.
	StepReleased StepState = "released"
	// StepHeld means that the event waits for an earlier version.
	StepHeld StepState = "held"
	// StepRead means that the stage has committed an offset past the event. It may have delivered it, set it aside,
	// or dropped it as a duplicate: only the last release has evidence of which.
	StepRead StepState = "read"
)

// History finds the events of an order that [DB.Get] has returned. No index has them, so it reads depth offsets of
// the order's partition in each topic, around the order's last release. Zero is [DefaultDepth].
func (db *DB) History(ctx context.Context, order Order, depth int64) (History, error) {
	s, err := db.orders()
	if err != nil {
		return History{}, err
	} else if depth < 0 || depth > MaxDepth {
		return History{}, fmt.Errorf("%w: the depth is %d, and must be from 1 to %d", ErrInvalid, depth, MaxDepth)
	}
	t := tracer{snapshot: s, cluster: db.cluster, order: order, depth: cmp.Or(depth, DefaultDepth), found: History{Events: []HistoryEvent{}}}
	if s.source.InPlace != "" {
		err = t.traceInPlace(ctx)
	} else {
		err = t.traceRekeyed(ctx)
	}
	slices.SortStableFunc(t.found.Events, func(a, b HistoryEvent) int {
		return cmp.Or(a.Origin.Timestamp.Compare(b.Origin.Timestamp), cmp.Compare(a.Origin.Offset, b.Origin.Offset))
	})
	return t.found, err
}

// tracer puts one history together.
type tracer struct {
	*snapshot
	cluster *kafka.Cluster
	order   Order
	depth   int64
	found   History
}

// passage is a record of the order in some topic.
type passage struct {
	version    Version
	origin, at codecs.Position
}

func samePlace(a, b codecs.Position) bool {
	return a.Topic == b.Topic && a.Partition == b.Partition && a.Offset == b.Offset
}

// note adds a step to an event. A later step of the same stage, as after a replay, replaces the earlier one.
func (t *tracer) note(p passage, step Step) {
	i := slices.IndexFunc(t.found.Events, func(e HistoryEvent) bool { return samePlace(e.Origin, p.origin) })
	if i < 0 {
		i = len(t.found.Events)
		t.found.Events = append(t.found.Events, HistoryEvent{Origin: p.origin})
	}
	e := &t.found.Events[i]
	e.Version = cmp.Or(p.version, e.Version)
	e.Steps = append(slices.DeleteFunc(e.Steps, func(s Step) bool { return s.Stage == step.Stage }), step)
}

func (t *tracer) noteHeld() {
	for _, held := range t.order.HeldEvents {
		t.note(passage{version: held.Version, origin: held.Origin}, Step{Stage: t.source.OrderGroup(t.identify.name), State: StepHeld, At: held.Since})
	}
}

// lastRelease is known from the table, even if its records are gone.
func (t *tracer) lastRelease() (p passage, ok bool) {
	if t.order.Origin == nil {
		return p, false
	}
	return passage{version: t.order.Version, origin: *t.order.Origin}, true
}

// lastState is what a reader has made of the order's last release.
func (t *tracer) lastState(r *reader) StepState {
	return StepState(cmp.Or(t.order.Appliers[r.id], t.order.Processors[r.group].State, Unknown))
}

func readOrPending(offset, committed int64) StepState {
	if offset < committed {
		return StepRead
	}
	return StepState(Pending)
}

func (t *tracer) traceInPlace(ctx context.Context) error {
	last, released := t.lastRelease()
	records, err := t.read(ctx, t.source.Topic, last.origin.Timestamp)
	if err != nil {
		return err
	}
	for _, r := range t.appliers {
		for _, p := range records {
			t.note(p, Step{Stage: r.group, State: readOrPending(p.at.Offset, r.progress.Committed[t.order.Partition])})
		}
		if released {
			t.note(last, Step{Stage: r.group, State: t.lastState(r), At: t.order.ReleasedAt})
		}
	}
	t.noteHeld()
	return nil
}

func (t *tracer) traceRekeyed(ctx context.Context) error {
	name, partition := t.identify.name, t.order.Partition
	sequencer, byOrder := topology.SequenceGroup(name), topology.ByOrderTopic(name)
	// The offset is read before the topics, so that no event passes for read while its release is missing.
	committed, err := t.cluster.Committed(ctx, sequencer, map[string][]int32{byOrder: {partition}}, false)
	if err != nil {
		return err
	}
	last, released := t.lastRelease()
	rekeyed, err := t.read(ctx, byOrder, last.origin.Timestamp)
	if err != nil {
		return err
	}
	for _, p := range rekeyed {
		t.note(p, Step{Stage: topology.RekeyGroup(name), State: StepRekeyed, Record: &p.at})
		t.note(p, Step{Stage: sequencer, State: readOrPending(p.at.Offset, committed[byOrder][partition])})
	}
	t.noteHeld()
	releases, err := t.read(ctx, t.releasedTopic, t.order.ReleasedAt)
	if err != nil {
		return err
	}
	if released {
		t.note(last, Step{Stage: sequencer, State: StepReleased, At: t.order.ReleasedAt})
	}
	for _, p := range releases {
		t.note(p, Step{Stage: sequencer, State: StepReleased, At: p.at.Timestamp, Record: &p.at})
		for _, r := range t.readers {
			state := readOrPending(p.at.Offset, r.progress.Committed[partition])
			if state == StepRead && r.coverage.Misses(partition, kafka.Span{From: p.at.Offset, To: p.at.Offset + 1}) {
				state = StepState(BeforeStart)
			}
			t.note(p, Step{Stage: r.group, State: state})
		}
	}
	for _, r := range t.readers {
		if released {
			t.note(last, Step{Stage: r.group, State: t.lastState(r)})
		}
	}
	return nil
}

// read returns the order's newest records among the offsets around a time, or at the topic's end if that is zero.
func (t *tracer) read(ctx context.Context, topic string, around time.Time) (found []passage, err error) {
	spans, err := t.cluster.Spans(ctx, topic)
	if err != nil {
		return nil, err
	}
	all := spans[t.order.Partition]
	span := all
	if !around.IsZero() && all.To-all.From > t.depth {
		after, err := t.cluster.After(ctx, around, topic)
		if err != nil {
			return nil, err
		}
		// Most of an order's events come before its last release.
		span.To = min(all.To, after[topic][t.order.Partition]+t.depth/4+1)
	}
	span.From = max(all.From, span.To-t.depth)
	t.found.Deeper, t.found.Trimmed = t.found.Deeper || span != all, t.found.Trimmed || all.From > 0
	want := Lookup{Order: string(t.order.ID), Tenant: string(t.order.Tenant)}.key()
	err = t.cluster.Read(ctx, topic, map[int32]kafka.Span{t.order.Partition: span}, func(r *codecs.Record) error {
		if t.source.InPlace == "" && string(r.Key) != string(t.order.ID) {
			return nil
		}
		key, e, err := t.identify.order(r)
		if !bytes.Equal(key, want) {
			return err
		}
		p := passage{Version(e.Version), r.Position, r.Position}
		if t.source.InPlace == "" {
			if p.origin, err = formats.ParseOrigin(e.Origin); err != nil {
				return fmt.Errorf("%v: %w", r.Position, err)
			}
		}
		p.origin.Timestamp, p.at.Timestamp = p.origin.Timestamp.UTC(), p.at.Timestamp.UTC()
		if len(found) == maxPassages {
			found, t.found.Cut = found[1:], true
		}
		found = append(found, p)
		return nil
	})
	return found, err
}

// HeldRecord returns the record of a held event of an order that [DB.Get] has returned, or nil if it is not held now.
func (db *DB) HeldRecord(order Order, version Version) (record *codecs.Record, err error) {
	s, err := db.orders()
	if err != nil || s.orders == nil {
		return nil, err
	}
	wanted, err := strconv.ParseUint(string(version), 10, 64)
	if err != nil {
		return nil, fmt.Errorf("%w: the version must be a whole number", ErrInvalid)
	}
	t, err := s.orders.part(order.Partition)
	if err != nil {
		return nil, err
	}
	queue := formats.Held.AppendEntryPrefix(nil, orderkey.Append(nil, []byte(order.ID), []byte(order.Tenant)))
	err = mirror.Entries(t, formats.Held, queue, func(held uint64, e formats.Entry) bool {
		if held == wanted {
			record = &e.Record
		}
		return held < wanted
	})
	return record, err
}
