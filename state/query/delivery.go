package query

import (
	"context"
	"math"
	"strings"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/topology"
)

// reader is an applier, or a user's processor that reads the sequenced events.
type reader struct {
	// id is empty for a processor.
	id, group, input string
	// table is nil until the stage has started.
	table    *loaded
	progress catalog.Progress

	// delivered is what an event is once the reader has committed it.
	delivered Delivery
	coverage  catalog.Coverage
	applier   topology.Applier
}

func (s *snapshot) reader(group string) *reader {
	for _, r := range s.readers {
		if r.group == group {
			return r
		}
	}
	return nil
}

// deliveredTo returns the most that can be said of an event that a destination has taken.
func deliveredTo(a topology.Applier) Delivery {
	scheme, _, _ := strings.Cut(a.Sink, ":")
	if scheme == "http" || scheme == "https" || scheme == "custom" {
		return Acknowledged
	}
	return Applied
}

// readDeliveries completes what a snapshot needs to say where the appliers are.
func (db *DB) readDeliveries(ctx context.Context, s *snapshot) error {
	sequenced := s.releasedTopic
	err := s.orders.releases.cut(func() (map[int32]int64, error) {
		ends, err := db.cluster.Ends(ctx, sequenced)
		s.released = ends[sequenced]
		return s.released, err
	})
	if err != nil {
		return err
	}
	for _, p := range s.orders.Topic.All() {
		slowest := int64(math.MaxInt64 / 2)
		for _, a := range s.appliers {
			slowest = min(slowest, a.progress.Committed[p])
		}
		s.orders.releases.merge(p, slowest)
	}
	return nil
}

// delivery says what an applier has made of an order's last release, as far as the copy can tell. Where it
// says Unknown, the record's offset would tell.
func (s *snapshot) delivery(a *reader, o *stored) (Delivery, error) {
	switch {
	case len(o.state.Version) == 0:
		return Pending, nil
	case s.source.Seed(s.origin(o)) != "":
		return BeforeStart, nil
	case s.source.InPlace != "":
		return a.delivered, nil // the row commits with the delivery
	}
	if s.index.hasDiscards.Load() {
		discarded, err := s.index.discarded(a.group, o.lastRelease())
		if discarded || err != nil {
			return Discarded, err
		}
	}
	var waits stageWaits
	if o.stages[a.group] != nil {
		waits = *o.stages[a.group]
	}
	committed, started := a.progress.Committed[o.partition]
	switch {
	case waits.blocked.ParkedBy != "" || waits.quarantined.count > 0:
		return DeliveryParked, nil
	case waits.blocked.Waiting() || waits.deferred.count > 0 || waits.unfinished.count > 0 || !started:
		return Pending, nil // an order's events keep their sequence, so its last waits if any does
	}
	// The order has no event in the indexed backlog, so a release below its end is committed.
	known := committed
	if backlog, ok := s.indexed[lane{a.group, o.partition}]; ok {
		known = max(committed, backlog.To)
	}
	if s.orders.releases.behind(o.partition, o.state.ReleasedAt, known) && a.coverage.Has(o.partition, timeOf(o.state.ReleasedAt)) {
		return a.delivered, nil
	}
	return Unknown, nil
}

// output says what the rekey's own output topic has of an order's last release. It is empty without such a topic.
func (s *snapshot) output(o *stored) Delivery {
	switch {
	case s.source == nil || s.source.Output == nil:
		return ""
	case len(o.state.Version) == 0:
		return Pending
	case s.source.Seed(s.origin(o)) != "":
		return BeforeStart
	default:
		return Applied // the row commits with the record
	}
}

// addDeliveries says what each applier and processor has made of an order's last release, and asks Kafka where it must.
func (db *DB) addDeliveries(ctx context.Context, s *snapshot, o *stored, answer *Order) error {
	answer.Appliers, answer.Processors = map[string]Delivery{}, map[string]Processing{}
	search := search{cluster: db.cluster, topic: s.releasedTopic, order: o}
	for _, a := range s.readers {
		state, err := s.delivery(a, o)
		if err != nil {
			return err
		}
		if state == Unknown {
			state, err = search.delivery(ctx, a)
			if err != nil && (db.only != nil || ctx.Err() != nil) {
				return err
			}
			if state == Pending {
				o.at(a.group).unfinished = tally{1, o.state.ReleasedAt}
			}
		}
		if state == a.delivered && a.applier.Filters != nil {
			state = db.filtered(ctx, s, a, o)
		}
		if a.id != "" {
			answer.Appliers[a.id] = state
		} else if answer.Processors[a.group], err = a.processing(o, state); err != nil {
			return err
		}
	}
	return nil
}

// status is an order's status, given what each applier has made of it.
func (s *snapshot) status(o *stored, deliveries map[string]Delivery) Status {
	status, _ := s.waiting(o)
	for _, state := range deliveries {
		switch state {
		case Pending:
			status = graver(status, StatusPending)
		case Unknown:
			status = graver(status, Unproven)
		case BeforeStart:
			status = graver(status, NeverSent)
		}
	}
	if s.output(o) == BeforeStart {
		status = graver(status, NeverSent)
	}
	if s.hidesEvents(o.partition) {
		status = graver(status, Unproven)
	}
	return graver(status, OK)
}

// scannedStatus is [snapshot.status] for a scan, which cannot ask Kafka about each order.
func (s *snapshot) scannedStatus(o *stored) (Status, error) {
	states := make(map[string]Delivery, len(s.appliers))
	for _, a := range s.appliers {
		state, err := s.delivery(a, o)
		if err != nil {
			return "", err
		}
		if state == Unknown && !s.orders.releases.behind(o.partition, o.state.ReleasedAt, s.released[o.partition]) {
			state = Pending // it was released as the offsets were read, or later
		}
		states[a.id] = state
	}
	return s.status(o, states), nil
}
