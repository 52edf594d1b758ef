package query

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/mirror"
)

// searchTimeout bounds the search for a released record, which is all that a lookup can need Kafka for.
const searchTimeout = 10 * time.Second

// release identifies one released event.
type release struct {
	key, version string
	tie          int64
	partition    int32 // of the source
	offset       int64
}

// releaseOf returns the release that a record of NAME.sequenced is.
func releaseOf(r *codecs.Record) release {
	var e codecs.Event
	e.Read(r)
	_, origin, _ := codecs.SplitOrigin(e.Origin) // a foreign record matches no order
	return release{string(codecs.OrderOf(nil, r)), string(e.Version), e.Tie, origin.Partition, origin.Offset}
}

// discards are the events that an operator has told one applier to give up.
type discards struct {
	entries  map[string]bool
	releases map[release]bool
}

// readDeliveries completes what a snapshot needs to say where the appliers are.
func (db *DB) readDeliveries(ctx context.Context, records *catalog.Catalog, s *snapshot) error {
	sequenced := catalog.SequencedTopic(records.Name)
	err := s.orders.releases.cut(func() (map[int32]int64, error) {
		ends, err := db.cluster.Ends(ctx, sequenced)
		return ends[sequenced], err
	})
	if err != nil {
		return err
	}
	for _, p := range s.orders.Topic.All() {
		slowest := int64(math.MaxInt64 / 2)
		for _, a := range s.appliers {
			slowest = min(slowest, a.committed[p])
		}
		s.orders.releases.merge(p, slowest)
	}
	for _, a := range s.appliers {
		if a.table == nil {
			continue
		}
		before := new(applier)
		if last := db.current.Load(); last != nil {
			if i := slices.IndexFunc(last.appliers, func(b *applier) bool { return b.table != nil && b.table.replica == a.table.replica }); i >= 0 {
				before = last.appliers[i]
			}
		}
		if err := a.readDiscards(ctx, records, before); err != nil {
			return err
		}
	}
	return nil
}

// readDiscards reads the quarantine only after a new discard: the table has no more than its entry's id.
func (a *applier) readDiscards(ctx context.Context, records *catalog.Catalog, before *applier) error {
	a.discards = before.discards
	if before.table != nil && slices.Equal(before.table.next, a.table.next) {
		return nil
	}
	found := discards{map[string]bool{}, map[release]bool{}}
	prefix := codecs.AppendRepairedKey(nil, "")
	for _, p := range a.table.Topic.All() {
		t := a.table.Table(p)
		if t == nil {
			continue
		}
		err := t.Scan(prefix, nil, func(key, action []byte) bool {
			if codecs.Action(action) == codecs.Discard {
				found.entries[string(key[len(prefix):])] = true
			}
			return true
		})
		if err != nil {
			return err
		}
	}
	if len(found.entries) == len(a.discards.entries) {
		return nil
	}
	a.discards = found
	return records.ReadQuarantine(ctx, func(q *codecs.Quarantined) error {
		if q.Repair == "" && found.entries[q.ID] {
			found.releases[releaseOf(&q.Record)] = true
		}
		return nil
	})
}

// deliveries says what each applier has made of an order's last release.
func (db *DB) deliveries(ctx context.Context, s *snapshot, o *stored) (map[string]Delivery, error) {
	states := map[string]Delivery{}
	last := release{string(o.key), string(o.state.Version), o.state.Tie, o.state.Source.Partition, o.state.Source.Offset}
	search := search{cluster: db.cluster, topic: catalog.SequencedTopic(db.config.Name), order: o, want: last}
	for _, a := range s.appliers {
		blocked := o.blocked[a.group]
		committed, started := a.committed[o.partition]
		// A tenant's events pass its gate in order, so for them the applier stands at the first that waits there.
		err := a.deferred(o, func(e codecs.Entry) bool {
			committed = min(committed, e.Offset)
			return false
		})
		switch {
		case err != nil:
			return nil, err
		case last.version == "":
			states[a.id] = Pending
		case s.source.Seed(s.origin(o)) != "":
			states[a.id] = BeforeStart
		case s.source.InPlace != "":
			states[a.id] = Applied // the row commits with the delivery
		case a.discards.releases[last]:
			states[a.id] = Discarded
		case blocked.ParkedBy != "":
			states[a.id] = DeliveryParked
		case blocked.Waiting() || !started:
			states[a.id] = Pending
		case s.orders.releases.behind(o.partition, o.state.ReleasedAt, committed):
			states[a.id] = Applied
		default:
			if states[a.id], err = search.at(ctx, a, committed); err != nil {
				if db.only != nil || ctx.Err() != nil {
					return nil, err
				}
				states[a.id] = Unknown
			}
		}
	}
	return states, nil
}

// deferred visits in order, until visit returns false, the events of an order's tenant that wait at the gate.
func (a *applier) deferred(o *stored, visit func(codecs.Entry) bool) error {
	if a.table == nil || a.committed == nil {
		return nil
	}
	_, tenant, _ := codecs.SplitOrderKey(o.key)
	if head, err := a.table.head(o.partition, codecs.Deferred, tenant); err != nil || !head.Waiting() {
		return err
	}
	t, err := a.table.part(o.partition)
	if err != nil {
		return err
	}
	return mirror.Entries(t, codecs.Deferred, codecs.Deferred.AppendEntryPrefix(nil, tenant), func(_ uint64, e codecs.Entry) bool { return visit(e) })
}

// search looks for a released record in NAME.sequenced.
type search struct {
	cluster *kafka.Cluster
	topic   string
	order   *stored
	want    release
	failed  error
}

// at says whether an applier with this committed offset has the record behind it.
func (s *search) at(ctx context.Context, a *applier, committed int64) (Delivery, error) {
	if s.failed != nil {
		return "", s.failed
	}
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	var behind bool
	if behind, s.failed = s.below(ctx, a, committed); behind {
		return Applied, s.failed
	}
	return Pending, s.failed
}

func (s *search) below(ctx context.Context, a *applier, committed int64) (bool, error) {
	// The record is not older than the release, and seldom more than a commit younger.
	after, err := s.cluster.After(ctx, time.UnixMilli(s.order.state.ReleasedAt), s.topic)
	if err != nil {
		return false, err
	}
	spans, err := s.cluster.Spans(ctx, s.topic)
	if err != nil {
		return false, err
	}
	from, span := after[s.topic][s.order.partition], spans[s.order.partition]
	if from > span.From || span.From == 0 {
		return s.within(ctx, kafka.Span{From: from, To: committed})
	}
	// It may have been trimmed, so only its absence from what is unread proves anything.
	ahead, err := s.within(ctx, kafka.Span{From: max(committed, span.From), To: span.To})
	if !ahead && err == nil && committed < span.From { // the gate has events that the topic no longer has
		err = a.deferred(s.order, func(e codecs.Entry) bool {
			ahead = releaseOf(&e.Record) == s.want
			return !ahead && e.Offset < span.From
		})
	}
	return !ahead, err
}

var errFound = errors.New("found")

func (s *search) within(ctx context.Context, span kafka.Span) (bool, error) {
	id, _, _ := codecs.SplitOrderKey([]byte(s.want.key))
	err := s.cluster.Read(ctx, s.topic, map[int32]kafka.Span{s.order.partition: span}, func(r *codecs.Record) error {
		if slices.Equal(r.Key, id) && releaseOf(r) == s.want {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}
