package query

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/pipeline"
)

// Lookup names an order.
type Lookup struct {
	Order string
	// Tenant is empty for that order id in every tenant.
	Tenant string
}

// Validate reports a lookup without an order id.
func (l Lookup) Validate() error {
	if l.Order == "" {
		return fmt.Errorf("%w: the order id is empty", ErrInvalid)
	}
	return nil
}

// key is the order's table key or, without a tenant, the prefix of its keys.
func (l Lookup) key() []byte { return orderkey.Append(nil, []byte(l.Order), []byte(l.Tenant)) }

// deferred is the prefix of the entries, at the tenants' gates, that can be the order's.
func (l Lookup) deferred() []byte {
	if l.Tenant == "" {
		return formats.Deferred.AllEntries()
	}
	return formats.Deferred.AppendEntryPrefix(nil, []byte(l.Tenant))
}

// rows returns a test for the table keys that the lookup needs.
func (l Lookup) rows(sharedQueues bool) func(key []byte) bool {
	order, entries := l.key(), formats.Held.AllEntries()
	held, blocked := formats.Held.AppendQueueKey(nil, order), formats.Blocked.AppendQueueKey(nil, order)
	timers := formats.AppendTimersKey(nil, order)
	deferred, queued := l.deferred(), formats.Blocked.AllEntries()
	if sharedQueues {
		blocked = formats.Blocked.AppendQueueKey(nil, nil)
	}
	return func(key []byte) bool {
		if bytes.HasPrefix(key, deferred) || sharedQueues && bytes.HasPrefix(key, queued) {
			return true
		}
		if rest, ok := bytes.CutPrefix(key, entries); ok {
			_, size := binary.Uvarint(rest)
			key = rest[max(size, 0):]
		}
		return bytes.HasPrefix(key, order) || bytes.HasPrefix(key, held) || bytes.HasPrefix(key, blocked) || bytes.HasPrefix(key, timers)
	}
}

// Answer is some orders, and how current they are.
type Answer struct {
	Orders    []Order   `json:"orders"`
	Freshness Freshness `json:"freshness"`
	// LateAppliers are the ids of the appliers that never got some of the pipeline's events: they began after them,
	// or were moved past them. Even an order whose last version they have may lack earlier ones there.
	LateAppliers []string `json:"late_appliers,omitempty"`
	// Next, as [Filter.After], gives a scan's next page. It is empty on the last.
	Next string `json:"next,omitempty"`
}

// Get looks an order up once. It reads only the table partitions that can have it, and keeps only its rows.
func Get(ctx context.Context, address pipeline.Address, l Lookup) (_ Answer, err error) {
	if err := l.Validate(); err != nil {
		return Answer{}, err
	}
	db, err := Connect(ctx, Config{Address: address})
	if err != nil {
		return Answer{}, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	db.only = &l
	if err := db.Refresh(ctx); err != nil {
		return Answer{}, err
	}
	return db.Get(ctx, l)
}

// Get looks an order up. The answer has one order for each tenant with that id, and may have none.
func (db *DB) Get(ctx context.Context, l Lookup) (Answer, error) {
	s, err := db.orders()
	if err = cmp.Or(l.Validate(), err); err != nil {
		return Answer{}, err
	}
	answer := db.newAnswer(s)
	if s.orders == nil {
		return answer, nil
	}
	if s.unread != nil && !s.unread.followed {
		s = db.withBacklogs(ctx, s)
	}
	waiting, err := s.waitingKeys(l)
	if err != nil {
		return Answer{}, err
	}
	for _, p := range s.partitionsOf(s.orders.replica, l.Order) {
		keys, err := s.keysOf(p, l)
		if err != nil {
			return Answer{}, err
		}
		keys = append(keys, waiting...)
		slices.SortFunc(keys, bytes.Compare)
		for _, key := range slices.CompactFunc(keys, bytes.Equal) {
			o, order, err := s.explain(p, key, nil)
			if err != nil {
				return Answer{}, err
			} else if !s.exists(o) {
				continue
			}
			if err := db.addDeliveries(ctx, s, o, &order); err != nil {
				return Answer{}, err
			}
			order.Output = s.output(o)
			s.addWaits(o, s.status(o, order.Appliers), &order)
			answer.Orders = append(answer.Orders, order)
		}
	}
	slices.SortStableFunc(answer.Orders, func(a, b Order) int { return cmp.Compare(a.Tenant, b.Tenant) })
	return answer, nil
}

func (db *DB) newAnswer(s *snapshot) Answer {
	answer := Answer{Orders: []Order{}, Freshness: db.freshness(s)}
	for _, a := range s.appliers {
		if a.coverage.Partial() {
			answer.LateAppliers = append(answer.LateAppliers, a.id)
		}
	}
	return answer
}

// waitingKeys returns the keys in the index that match a lookup without a tenant.
func (s *snapshot) waitingKeys(l Lookup) (keys [][]byte, err error) {
	if l.Tenant != "" {
		return nil, nil
	}
	err = s.index.orders(l.key(), nil, func(key []byte, _ orderWaits) bool {
		keys = append(keys, bytes.Clone(key))
		return true
	})
	return keys, err
}

// orders returns the latest snapshot of a pipeline that has orders.
func (db *DB) orders() (*snapshot, error) {
	s, err := db.snapshot()
	switch {
	case db.config.NoOrders:
		return nil, fmt.Errorf("%w: Config.NoOrders is set", ErrInvalid)
	case err == nil && s.source == nil:
		return nil, fmt.Errorf("%w: the rekey stage of pipeline %q %w", ErrNotReady, db.config.Name, catalog.ErrNoPipeline)
	}
	return s, err
}

// partitionsOf returns where an order id can be. In place, that depends on how the source is keyed.
func (s *snapshot) partitionsOf(r *replica, id string) []int32 {
	if s.source.InPlace != "" {
		return r.Topic.All()
	}
	return []int32{r.home([]byte(id))}
}

// keysOf returns the keys that may match a lookup, with repeats. An order that failed at its first event has only a queue.
func (s *snapshot) keysOf(p int32, l Lookup) (keys [][]byte, err error) {
	if l.Tenant != "" || s.source.Schema.TenantField == codecs.None {
		return [][]byte{l.key()}, nil
	}
	for _, index := range s.indexes(Filter{}) {
		t, err := index.table.part(p)
		if err != nil {
			return nil, err
		}
		err = t.Scan(slices.Concat(index.prefix, l.key()), nil, func(key, _ []byte) bool {
			keys = append(keys, bytes.Clone(key[len(index.prefix):]))
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	return keys, nil
}
