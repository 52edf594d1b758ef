// Package sequencer releases each order's events in version order, once each.
package sequencer

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/versions"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/state/order"
)

// Counters in the stage's status.
const (
	CountDuplicates     = "duplicates"
	CountConflicts      = "conflicts"
	CountMoved          = "changed_partition"
	CountSkips          = "skips"
	CountExpired        = "expired"
	countRouteConflicts = "route_conflicts"
	CountCoalesced      = "coalesced"
)

// Sequencer runs the order state machine on a stage's table and held queue.
type Sequencer struct {
	Rules order.Rules
	sequence.Timeouts
	// Horizon, which the timeouts need, says up to what time the source has been sequenced.
	Horizon *Horizon
	// Source is set when the input is the source itself, and not NAME.by-order.
	Source *ingest.Source
	// Release passes an event on.
	Release func(c *pipeline.Context, e codecs.Event)
	// OneByOne gives each release a task of its own, so that a failure is blamed on the right event.
	OneByOne bool
	// NeedsOwnTask, if set, does that for some held records: above all one that the output may be too small for,
	// so that the event which filled the gap is not blamed.
	NeedsOwnTask func(c *pipeline.Context, r *formats.Record) bool
	// Coalesce, if set, returns a waiting record that would make the task's event needless.
	Coalesce func(c *pipeline.Context) (formats.Entry, bool)

	placement *placement
	// several is set if the source has several topics. An order's row then says which its last event came from.
	several *topology.Source
}

// Stream returns the sequencer as an input of a graph that has a table.
func (s *Sequencer) Stream(topic string) pipeline.Stream {
	stream := pipeline.Stream{Topic: topic, Handle: s.offer, OrderBy: orderkey.Of, Command: s.command}
	if s.Source != nil {
		stream.OrderBy, stream.Select, stream.Owner = s.Source.OrderOf, s.Source.Select, s.Source.Identify
		stream.WhenGrown = toRekey
		s.placement = &placement{source: s.Source}
	}
	s.schedule(&stream)
	return stream
}

// offer handles one arriving event.
func (s *Sequencer) offer(c *pipeline.Context) error {
	var e codecs.Event
	if s.Source != nil {
		if !s.Source.Read(c, &e) {
			return nil
		}
	} else if !e.Read(c.Record()) || (e.Version == nil) != (s.Rules.Mode == order.Arrival) {
		c.Quarantine("foreign_record", "the rekey stage did not write this record; produce to the source instead")
		return nil
	}
	var state order.State
	load(c, &state)
	if s.placement != nil && !state.Alone {
		if err := s.placement.check(c, &e); err != nil {
			return err
		}
		state.Alone = e.Seed == ""
	}
	step := s.stepAgainst(c, &state, &e)
	step.Handover = step.Handover || c.Replayed() && step.NewRoute != state.NewRoute // the operator vouches for it
	if s.Source != nil {
		// Here a sink sees the tie before it is committed, so a replay or a zombie must arrive at the same one.
		step.Clock = max(step.Source.Millis*1000, 1)
	}
	moved := state.Moved
	switch verdict := s.Rules.Step(&state, step, c.Now().UnixMicro()); {
	case verdict == order.Release:
		keepSpill(c, &state)
		s.release(c, &state, e)
		s.drain(c, &state, !s.OneByOne)
	case verdict == order.Hold:
		c.Held().Put(versions.Number(e.Version), c.Record(), reasons.Gap)
		if e.Seed == "" && state.Held > 1 && len(state.Version) == 0 {
			s.adoptSeeds(c, &state)
		}
	case verdict == order.RouteConflict:
		c.Tally(countRouteConflicts)
		return fault.Permanent(string(verdict), fmt.Errorf("order %.100q came on both routes with no handover, so a producer does not follow the routing table; "+
			"fix it, and then `orderly resume` merges the order by version", e.Order))
	case verdict == order.Unproven:
		s.refuse(c, verdict, &state, &e) // and the state remembers the doubt
	case e.Seed != "":
		c.Count(ingest.CountBeforeStart)
		return nil
	case verdict == order.Duplicate:
		c.Count(CountDuplicates)
		return nil
	default:
		s.refuse(c, verdict, &state, &e)
		return nil
	}
	if state.Moved && !moved {
		c.Count(CountMoved)
		c.Note(fmt.Sprintf("order %q now comes from source partition %d, and without dense versions nothing orders two partitions", e.Order, step.Source.Partition))
	}
	save(c, &state)
	return nil
}

func (s *Sequencer) stepOf(c *pipeline.Context, e *codecs.Event) order.Event {
	topic, origin, err := formats.SplitOrigin(e.Origin)
	if err != nil {
		c.Fail(fault.Permanent("foreign_record", errors.New(err.Error()))) // not a stored format, so no reason to stop
	}
	if s.several != nil {
		origin.Partition, _ = s.several.Slot(string(topic), origin.Partition)
	}
	source := order.Source{Partition: origin.Partition, Offset: origin.Offset, Millis: origin.Timestamp.UnixMilli()}
	return order.Event{
		Version: e.Version, Fingerprint: e.Fingerprint(), Digest: e.Digest(), Final: e.Final, Marks: e.Marks,
		Source: source, Replayed: e.Replayed, NewRoute: e.NewRoute, Handover: e.Handover,
	}
}

// stepAgainst is stepOf with the earlier event that e may repeat, where the order's row does not have it.
func (s *Sequencer) stepAgainst(c *pipeline.Context, state *order.State, e *codecs.Event) order.Event {
	step := s.stepOf(c, e)
	var rival order.Print
	if state.Held > 0 {
		rival = s.heldAt(c, e.Version)
	} else if state.Spilled {
		rival = spilled(c, step.Fingerprint)
	}
	step.Rival, step.RivalDigest = rival.Fingerprint, rival.Digest
	return step
}

// reread returns the event of a held record, which was read once before.
func (s *Sequencer) reread(entry *formats.Entry) (e codecs.Event) {
	if s.Source != nil {
		s.Source.Parse(&entry.Record, &e)
	} else {
		e.Read(&entry.Record)
	}
	return e
}

func (s *Sequencer) heldAt(c *pipeline.Context, version []byte) order.Print {
	entry, ok := c.Held().Get(versions.Number(version))
	if !ok {
		return order.Print{}
	}
	held := s.reread(&entry)
	return order.Print{Fingerprint: held.Fingerprint(), Digest: held.Digest()}
}

func (s *Sequencer) release(c *pipeline.Context, state *order.State, e codecs.Event) {
	if e.Seed != "" {
		c.Count(ingest.CountBeforeStart)
		return
	}
	if s.Coalesce != nil && s.superseded(c, state) {
		c.Count(CountCoalesced)
		return
	}
	e.Tie, e.Era, e.Replayed, e.Marks = state.Tie, state.Era, false, 0
	if e.Version == nil {
		e.Version = []byte(string(state.Version)) // a copy keeps state off the heap
	}
	s.Release(c, e)
}

// superseded tries the superseding record on a copy of the state, since only one that will be released counts.
func (s *Sequencer) superseded(c *pipeline.Context, current *order.State) bool {
	next, ok := s.Coalesce(c)
	return ok && current.Held == 0 && s.wouldRelease(c, *current, next)
}

// wouldRelease is a function of its own because its copies go to the heap, which every event would pay for.
func (s *Sequencer) wouldRelease(c *pipeline.Context, state order.State, next formats.Entry) bool {
	e := s.reread(&next)
	sameOrder := bytes.Equal(orderkey.Append(nil, e.Order, e.Tenant), c.OrderingKey())
	usable := e.Payload != nil && e.Seed == "" && (e.Version != nil || s.Rules.Mode == order.Arrival)
	return sameOrder && usable && s.Rules.Step(&state, s.stepAgainst(c, &state, &e), 0) == order.Release
}

// drain releases the held events that are next. What does not fit this task goes on in the order's next one,
// so a commit stays small however many were held.
func (s *Sequencer) drain(c *pipeline.Context, state *order.State, inThisTurn bool) {
	const turnBytes, perEvent = 1 << 20, 8 << 10
	for spent := 0; state.Held > 0; {
		entry, ok := c.Held().Take(s.Rules.Next(state))
		if !ok {
			return
		}
		spent += perEvent + len(entry.Value)
		if spent > turnBytes || !inThisTurn || s.NeedsOwnTask != nil && s.NeedsOwnTask(c, &entry.Record) {
			state.Held--
			c.Requeue(&entry.Record)
			return
		}
		e := s.reread(&entry)
		s.Rules.Unhold(state, s.stepOf(c, &e), c.Now().UnixMicro())
		s.release(c, state, e)
	}
}

// adoptSeeds lets an order go on whose first versions were consumed, and had expired, before the start.
func (s *Sequencer) adoptSeeds(c *pipeline.Context, state *order.State) {
	lowest := c.Held().Lowest()
	if entry, _ := c.Held().Get(lowest); s.reread(&entry).Seed == codecs.PartialPast {
		s.Rules.Skip(state, lowest)
		s.drain(c, state, !s.OneByOne)
	}
}

var explanations = map[order.Verdict]string{
	order.Conflict:        "came before with another event id or content, and the first stands; check --version-field and --event-id-field",
	order.ContentConflict: "has the event id of an earlier one, but other bytes, and the first stands; if retries differ only in details, set --duplicates id",
	order.Unproven: "has the bytes of an earlier event of that version, and no id, so it may be a retry or a change back; " +
		"discard a retry, and replay a change with an event id in its --payload",
	order.BelowFirst: "is below the first version; set --first-version 0 if orders start there",
	order.TooOld:     fmt.Sprintf("is over %d versions old, or its order has expired, so a duplicate cannot be told from a conflict", order.Remembered),
	order.Skipped:    "came after its gap was skipped",
	order.Stale:      "is older than the last released one; if that one's version is wrong, `orderly lower` takes the order back",
	order.Overtaken:  "is older than the last released event, and would overwrite it; discard it, and produce it anew if it is still wanted",
	order.MixedKinds: "and the last released one are a number and a time, which do not compare; check --version-field",
	order.Overflow:   fmt.Sprintf("cannot wait, since the order holds %d events already; fill or skip the gap, then replay", order.MaxHeld),
	order.PartitionChanged: "came from another source partition, with no later timestamp than the last released event, so it may be older; " +
		"discard it, and produce it anew if it is still wanted",
}

func (s *Sequencer) refuse(c *pipeline.Context, verdict order.Verdict, state *order.State, e *codecs.Event) {
	if e.Seed != "" {
		c.Count(ingest.CountBeforeStart)
		return
	}
	if verdict == order.Conflict || verdict == order.ContentConflict {
		c.Count(CountConflicts)
	}
	subject := "an event"
	if e.Version != nil {
		subject = "version " + string(e.Version)
	}
	c.Quarantine(string(verdict), fmt.Sprintf("%.80s of order %.100q (last released: %.80q) %s", subject, e.Order, string(state.Version), explanations[verdict]))
}
