package query

import (
	"cmp"
	"maps"
	"slices"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/pipeline"
)

// reasonReplaying is on a queue whose first event an operator has just replayed.
const reasonReplaying = "replaying"

// tally is some of an order's events. since is when the first began to wait, in Unix milliseconds.
type tally struct {
	count int
	since int64
}

func (t tally) add(since int64) tally { return tally{t.count + 1, earlier(t.since, max(since, 1))} }

// earlier returns the lesser of two times, where zero is none.
func earlier(a, b int64) int64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// stageWaits is what one stage keeps back of an order.
type stageWaits struct {
	// blocked is the head of the queue that the order waits in, which other orders may share.
	blocked formats.Queue

	quarantined, deferred, unfinished tally
}

// at returns what a stage keeps back, for changing it.
func (o *stored) at(stage string) *stageWaits {
	if o.stages == nil {
		o.stages = map[string]*stageWaits{}
	}
	if o.stages[stage] == nil {
		o.stages[stage] = new(stageWaits)
	}
	return o.stages[stage]
}

// partitionOf returns the table partition of the order that a wait belongs to.
func (s *snapshot) partitionOf(order []byte, w waitEntry) int32 {
	if s.source.InPlace != "" {
		return w.partition
	}
	id, _, _ := orderkey.Split(order)
	return s.orders.home(id)
}

// addWait adds a row of the index to an order, unless the snapshot knows that the wait is over.
func (s *snapshot) addWait(o *stored, w waitEntry) error {
	r := s.reader(w.stage)
	switch {
	case w.kind == inQuarantine:
		o.at(w.stage).quarantined = o.at(w.stage).quarantined.add(w.since)
		o.entries = append(o.entries, w)
		if len(o.entries) >= 2*MaxListed {
			o.entries = o.oldestEntries()
		}
	case r == nil || r.table == nil:
		return nil
	case w.kind == unfinished && w.offset < r.progress.Committed[w.partition]:
		return nil
	case w.kind == unfinished:
		o.at(w.stage).unfinished = o.at(w.stage).unfinished.add(w.since)
	case w.queueKind == formats.Deferred:
		o.at(w.stage).deferred = o.at(w.stage).deferred.add(w.since)
	case !o.at(w.stage).blocked.Waiting():
		head, err := r.table.head(w.partition, formats.Blocked, []byte(w.queue))
		if err != nil {
			return err
		}
		o.at(w.stage).blocked = head
	}
	o.indexed = true
	return nil
}

func (o *stored) oldestEntries() []waitEntry {
	slices.SortFunc(o.entries, func(a, b waitEntry) int { return cmp.Or(cmp.Compare(a.since, b.since), cmp.Compare(a.id, b.id)) })
	return o.entries[:min(len(o.entries), MaxListed)]
}

// queueStatus tells a wait behind a failure from a queue that is postponed on purpose, or is being worked off.
func queueStatus(head formats.Queue) Status {
	switch {
	case head.ParkedBy != "" || head.Reason == pipeline.ReasonRetrying:
		return Parked
	case head.Reason == pipeline.ReasonResuming || head.Reason == reasonReplaying:
		return StatusPending
	default:
		return Deferred
	}
}

// heldUp returns the events of an order that a stage's published failure keeps back, if there are any.
func (s *snapshot) heldUp(o *stored, stage string) (events tally, ok bool) {
	r, waits := s.reader(stage), o.stages[stage]
	if r == nil {
		return events, false
	}
	failure, failing := r.progress.Failures[o.partition]
	events = tally{waits.unfinished.count, earlier(waits.unfinished.since, waits.deferred.since)}
	if waits.blocked.Waiting() && waits.blocked.ParkedBy == "" {
		events.since = earlier(events.since, waits.blocked.Since)
	}
	if !failing || events.since == 0 {
		return events, false
	}
	events.since = max(events.since, failure.Since.UnixMilli())
	return events, true
}

// waiting returns the gravest of an order's waits, or nothing, and when the longest began. Being pending is no wait.
func (s *snapshot) waiting(o *stored) (status Status, since int64) {
	note := func(found Status, began int64) {
		status = graver(status, found)
		if found != StatusPending {
			since = earlier(since, began)
		}
	}
	if o.state.Held > 0 {
		note(Held, o.held.Since)
	}
	for stage, waits := range o.stages {
		if waits.blocked.Waiting() {
			note(queueStatus(waits.blocked), waits.blocked.Since)
		}
		if waits.quarantined.count > 0 {
			note(Quarantined, waits.quarantined.since)
		}
		if waits.deferred.count > 0 {
			note(Deferred, waits.deferred.since)
		}
		events, failing := s.heldUp(o, stage)
		if failing {
			note(Parked, events.since)
		} else if waits.unfinished.count > 0 && s.reader(stage).id != "" {
			note(StatusPending, 0)
		}
	}
	return status, since
}

// blocks describes an order's waits in queues and behind failures, by stage.
func (s *snapshot) blocks(o *stored) (blocks []Block) {
	for _, stage := range slices.Sorted(maps.Keys(o.stages)) {
		waits := o.stages[stage]
		if events, failing := s.heldUp(o, stage); failing {
			failure := s.reader(stage).progress.Failures[o.partition]
			blocks = append(blocks, Block{
				Stage: stage, Reason: ReasonFailing, Message: Text(failure.Error), Since: timeOf(events.since),
				Waiting: events.count, PartitionWide: true, ReportedAt: failure.At,
			})
		}
		if head := waits.blocked; head.Waiting() {
			block := Block{
				Stage: stage, Reason: head.Reason, Message: Text(head.Message), Since: timeOf(head.Since),
				Waiting: head.Len, QuarantineID: head.ParkedBy, Attempts: head.Attempts, TenantWide: s.source.TenantWide,
			}
			if head.Reason == pipeline.ReasonRetrying {
				block.RetryAt = timeOf(head.WakeAt)
			}
			blocks = append(blocks, block)
		}
		if events := waits.deferred; events.count > 0 {
			blocks = append(blocks, Block{Stage: stage, Reason: pipeline.ReasonDeferred, Since: timeOf(events.since), Waiting: events.count})
		}
	}
	return blocks
}

// addWaits puts into an order's answer its status, and what keeps its events back.
func (s *snapshot) addWaits(o *stored, status Status, answer *Order) {
	answer.Status, answer.Blocked = status, s.blocks(o)
	if _, since := s.waiting(o); since != 0 {
		answer.StuckSince = timeOf(since)
	}
	for _, waits := range o.stages {
		answer.QuarantinedCount += waits.quarantined.count
	}
	for _, w := range o.oldestEntries() {
		answer.Quarantined = append(answer.Quarantined, QuarantinedEvent{
			ID: w.id, Stage: w.stage, Reason: w.reason, Message: Text(w.message), Version: Version(w.version), Since: timeOf(w.since),
		})
	}
}
