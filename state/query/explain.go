package query

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/state/order"
)

// stored is what the tables have of one order.
type stored struct {
	key       []byte
	partition int32
	hasRow    bool
	state     order.State
	held      codecs.Queue
	blocked   map[string]codecs.Queue // by group
}

// blockers returns the tables in which an order can wait behind a failure.
func (s *snapshot) blockers() []*loaded {
	tables := []*loaded{s.orders}
	for _, a := range s.appliers {
		if a.table != nil && a.table != s.orders {
			tables = append(tables, a.table)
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

func (l *loaded) head(p int32, line codecs.Line, key []byte) (codecs.Queue, error) {
	row, err := l.get(p, line.AppendQueueKey(nil, key))
	if err != nil {
		return codecs.Queue{}, err
	}
	return codecs.DecodeQueue(row)
}

// load reads what the tables have under an order key. row, unless nil, is the order's own, as a scan found it.
func (s *snapshot) load(p int32, key, row []byte) (o *stored, err error) {
	o = &stored{key: key, partition: p, blocked: map[string]codecs.Queue{}}
	scope := key
	if s.source.TenantWide {
		scope = codecs.TenantScope(nil, key)
	}
	for _, table := range s.blockers() {
		if head, err := table.head(p, codecs.Blocked, scope); err != nil {
			return nil, err
		} else if head.Waiting() {
			o.blocked[table.stage.Group] = head
		}
	}
	if row == nil {
		if row, err = s.orders.get(p, key); err != nil {
			return nil, err
		}
	}
	if err := o.state.Decode(row); err != nil {
		return nil, fmt.Errorf("%s/%d, key %q: %w", s.orders.Topic.Name, p, key, err)
	}
	if o.hasRow = row != nil; o.state.Held > 0 {
		o.held, err = s.orders.head(p, codecs.Held, key)
	}
	return o, err
}

func (o *stored) exists() bool { return o.hasRow || len(o.blocked) > 0 }

// stuck tells a wait behind a failure from a queue that is postponed on purpose, or being worked off.
func stuck(head codecs.Queue) bool {
	return head.ParkedBy != "" || head.Reason == pipeline.ReasonRetrying
}

// origin returns the source record of the order's last release.
func (s *snapshot) origin(o *stored) *codecs.Position {
	from, topic := o.state.Source, s.source.Original()
	if o.state.NewRoute {
		topic = cmp.Or(s.source.RouteTo, s.source.Topic)
	}
	return &codecs.Position{Topic: topic, Partition: from.Partition, Offset: from.Offset, Timestamp: timeOf(from.Millis)}
}

// status also returns when the order's longest wait began, or zero.
func (o *stored) status() (status Status, since int64) {
	status = OK
	if o.state.Held > 0 {
		status, since = Held, o.held.Since
	}
	for _, head := range o.blocked {
		if !stuck(head) {
			continue
		}
		if status = Parked; since == 0 || head.Since < since {
			since = head.Since
		}
	}
	return status, since
}

// explain reads an order, and again if its rows disagree: a commit comes into the copy row by row.
func (s *snapshot) explain(p int32, key, row []byte) (o *stored, answer Order, err error) {
	for wait := time.Millisecond; ; wait, row = 2*wait, nil {
		if o, err = s.load(p, key, row); err == nil {
			answer, err = s.describe(o)
		}
		whole := len(answer.Held) == min(answer.HeldCount, MaxListed) && (answer.HeldCount == 0 || !answer.StuckSince.IsZero())
		if err != nil || whole || wait > 4*time.Millisecond {
			return o, answer, err
		}
		time.Sleep(wait)
	}
}

func (s *snapshot) describe(o *stored) (Order, error) {
	id, tenant, _ := codecs.SplitOrderKey(o.key)
	status, since := o.status()
	answer := Order{
		Tenant: Text(tenant), ID: Text(id), Status: status, Partition: o.partition,
		Version: Version(o.state.Version), Final: o.state.Final, Moved: o.state.Moved, HeldCount: o.state.Held, Held: []Version{},
	}
	if since != 0 {
		answer.StuckSince = timeOf(since)
	}
	if answer.Version != "" {
		answer.ReleasedAt = timeOf(o.state.ReleasedAt)
		answer.Origin = s.origin(o)
	}
	for _, group := range slices.Sorted(maps.Keys(o.blocked)) {
		head := o.blocked[group]
		block := Block{
			Stage: group, Reason: head.Reason, Message: Text(head.Message), Since: timeOf(head.Since),
			Waiting: head.Len, QuarantineID: head.ParkedBy, Attempts: head.Attempts, TenantWide: s.source.TenantWide,
		}
		if head.Reason == pipeline.ReasonRetrying {
			block.RetryAt = timeOf(head.WakeAt)
		}
		answer.Blocked = append(answer.Blocked, block)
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
	return mirror.Entries(t, codecs.Held, codecs.Held.AppendEntryPrefix(nil, o.key), func(version uint64, e codecs.Entry) bool {
		if version < next {
			return true // released, and its deletion is on the way
		} else if version > next {
			answer.Missing = append(answer.Missing, Gap{versionOf(next), versionOf(version - 1)})
		}
		next = version + 1
		origin := e.Position
		if s.source.InPlace == "" {
			origin, _ = codecs.ParseOrigin(codecs.OriginOf(&e.Record)) // the sequencer has read it before
		}
		origin.Timestamp = origin.Timestamp.UTC()
		answer.Held = append(answer.Held, versionOf(version))
		answer.HeldEvents = append(answer.HeldEvents, HeldEvent{versionOf(version), e.Since.UTC(), secondsSince(e.Since), origin})
		return len(answer.Held) < MaxListed
	})
}
