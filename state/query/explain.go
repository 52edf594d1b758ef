package query

import (
	"bytes"
	"cmp"
	"fmt"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/state/order"
)

// stored is what the tables have of one order.
type stored struct {
	key       []byte
	partition int32
	hasRow    bool
	state     order.State
	held      formats.Queue
	// stages has, by group, what keeps the order back in each. entries are some of its open ones in the quarantine.
	stages  map[string]*stageWaits
	entries []waitEntry
	// indexed is true if the index has an event of it.
	indexed bool
}

// blockers returns the tables in which an order can wait behind a failure.
func (s *snapshot) blockers() []*loaded {
	tables := []*loaded{s.orders}
	for _, r := range s.readers {
		if r.table != nil && r.table != s.orders {
			tables = append(tables, r.table)
		}
	}
	return tables
}

func (l *loaded) get(p int32, key []byte) ([]byte, error) {
	t, err := l.part(p)
	if err != nil {
		return nil, err
	}
	return t.Get(key)
}

func (l *loaded) head(p int32, queueKind formats.QueueKind, key []byte) (formats.Queue, error) {
	row, err := l.get(p, queueKind.AppendQueueKey(nil, key))
	if err != nil {
		return formats.Queue{}, err
	}
	return formats.DecodeQueue(row)
}

// load reads what the copy has under an order key. row, unless nil, is the order's own, as a scan found it.
func (s *snapshot) load(p int32, key, row []byte) (*stored, error) {
	o := &stored{key: key, partition: p}
	waits, err := s.index.ofOrder(key)
	if err != nil {
		return nil, err
	}
	err = s.index.each(key, waits, func(w waitEntry) error {
		if s.partitionOf(key, w) != p {
			return nil
		}
		return s.addWait(o, w)
	})
	if err != nil {
		return nil, err
	}
	return o, s.addRows(o, row)
}

// addRows adds what the tables have under an order's key.
func (s *snapshot) addRows(o *stored, row []byte) (err error) {
	scope := o.key
	if s.source.TenantWide {
		scope = orderkey.TenantScope(nil, o.key)
	}
	for _, table := range s.blockers() {
		if head, err := table.head(o.partition, formats.Blocked, scope); err != nil {
			return err
		} else if head.Waiting() {
			o.at(table.stage.Group).blocked = head
		}
	}
	if row == nil {
		if row, err = s.orders.get(o.partition, o.key); err != nil {
			return err
		}
	}
	if err := o.state.Decode(row); err != nil {
		return fmt.Errorf("%s/%d, key %q: %w", s.orders.Topic.Name, o.partition, o.key, err)
	}
	o.hasRow = row != nil
	if o.state.Held > 0 {
		o.held, err = s.orders.head(o.partition, formats.Held, o.key)
	}
	return err
}

// exists reports whether the copy has an event of an order. A tenant's queue proves that only for the tenant's own key.
func (s *snapshot) exists(o *stored) bool {
	if o.hasRow || o.indexed {
		return true
	}
	return len(o.stages) > 0 && (!s.source.TenantWide || bytes.Equal(o.key, orderkey.TenantScope(nil, o.key)))
}

// origin returns the source record of the order's last release.
func (s *snapshot) origin(o *stored) *codecs.Position {
	from := o.state.Source
	topic, partition := s.source.Place(from.Partition)
	if o.state.NewRoute {
		topic = cmp.Or(s.source.RouteTo, s.source.Topic)
	}
	return &codecs.Position{Topic: topic, Partition: partition, Offset: from.Offset, Timestamp: timeOf(from.Millis)}
}

// explain reads an order for [snapshot.addWaits] to complete, and again if its rows disagree: a commit comes into the copy row by row.
func (s *snapshot) explain(p int32, key, row []byte) (o *stored, answer Order, err error) {
	for pause := time.Millisecond; ; pause, row = 2*pause, nil {
		if o, err = s.load(p, key, row); err == nil {
			answer, err = s.describe(o)
		}
		if err != nil {
			return nil, answer, err
		}
		whole := len(answer.Held) == min(answer.HeldCount, MaxListed) && (answer.HeldCount == 0 || o.held.Since != 0)
		if whole || pause > 4*time.Millisecond {
			return o, answer, nil
		}
		time.Sleep(pause)
	}
}

func (s *snapshot) describe(o *stored) (Order, error) {
	id, tenant, _ := orderkey.Split(o.key)
	answer := Order{
		Tenant: Text(tenant), ID: Text(id), Partition: o.partition,
		Version: Version(o.state.Version), Final: o.state.Final, Moved: o.state.Moved, HeldCount: o.state.Held, Held: []Version{},
	}
	if answer.Version != "" {
		answer.ReleasedAt = timeOf(o.state.ReleasedAt)
		answer.Origin = s.origin(o)
	}
	if o.state.Held == 0 {
		return answer, nil
	}
	err := s.listHeld(o, &answer)
	return answer, err
}

func (s *snapshot) listHeld(o *stored, answer *Order) error {
	t, err := s.orders.part(o.partition)
	if err != nil {
		return err
	}
	next := s.source.Schema.Rules().Next(&o.state)
	return mirror.Entries(t, formats.Held, formats.Held.AppendEntryPrefix(nil, o.key), func(version uint64, e formats.Entry) bool {
		if version < next {
			return true // released, and its deletion is on the way
		} else if version > next {
			answer.Missing = append(answer.Missing, Gap{versionOf(next), versionOf(version - 1)})
		}
		next = version + 1
		origin := e.Position
		if s.source.InPlace == "" {
			origin, _ = formats.ParseOrigin(formats.OriginOf(&e.Record)) // the sequencer has read it before
		}
		origin.Timestamp = origin.Timestamp.UTC()
		answer.Held = append(answer.Held, versionOf(version))
		answer.HeldEvents = append(answer.HeldEvents, HeldEvent{versionOf(version), e.Since.UTC(), secondsSince(e.Since), origin})
		return len(answer.Held) < MaxListed
	})
}
