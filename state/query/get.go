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
func (l Lookup) key() []byte { return codecs.AppendOrderKey(nil, []byte(l.Order), []byte(l.Tenant)) }

// deferred is the prefix of the entries, at the tenants' gates, that can be the order's.
func (l Lookup) deferred() []byte {
	if l.Tenant == "" {
		return codecs.Deferred.AllEntries()
	}
	return codecs.Deferred.AppendEntryPrefix(nil, []byte(l.Tenant))
}

// rows returns a test for the table keys that the lookup needs.
func (l Lookup) rows(tenantWide bool) func(key []byte) bool {
	order, repaired, entries := l.key(), codecs.AppendRepairedKey(nil, ""), codecs.Held.AllEntries()
	held, blocked := codecs.Held.AppendQueueKey(nil, order), codecs.Blocked.AppendQueueKey(nil, order)
	gates, deferred, queued := codecs.Deferred.AppendQueueKey(nil, nil), l.deferred(), codecs.Blocked.AllEntries()
	if tenantWide {
		blocked = codecs.Blocked.AppendQueueKey(nil, codecs.TenantScope(nil, order))
	}
	return func(key []byte) bool {
		if bytes.HasPrefix(key, gates) || bytes.HasPrefix(key, deferred) || tenantWide && bytes.HasPrefix(key, queued) {
			return true
		}
		if rest, ok := bytes.CutPrefix(key, entries); ok {
			_, size := binary.Uvarint(rest)
			key = rest[max(size, 0):]
		}
		return bytes.HasPrefix(key, order) || bytes.HasPrefix(key, held) || bytes.HasPrefix(key, blocked) || bytes.HasPrefix(key, repaired)
	}
}

// Answer is some orders, and how current they are.
type Answer struct {
	Orders    []Order   `json:"orders"`
	Freshness Freshness `json:"freshness"`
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
	answer := Answer{Orders: []Order{}, Freshness: db.freshness(s)}
	if s.orders == nil {
		return answer, nil
	}
	for _, p := range s.partitionsOf(s.orders.replica, l.Order) {
		keys, err := s.keysOf(p, l)
		if err != nil {
			return Answer{}, err
		}
		queued, err := db.queued(ctx, s, p, l)
		if err != nil {
			return Answer{}, err
		}
		keys = append(keys, queued...)
		slices.SortFunc(keys, bytes.Compare)
		for _, key := range slices.CompactFunc(keys, bytes.Equal) {
			o, order, err := s.explain(p, key, nil)
			if err != nil {
				return Answer{}, err
			}
			// A tenant's queue does not prove that it has this order.
			inTables := o.hasRow || o.exists() && !s.source.TenantWide
			if !inTables && !slices.ContainsFunc(queued, func(k []byte) bool { return bytes.Equal(k, key) }) {
				continue
			}
			if order.Appliers, err = db.deliveries(ctx, s, o); err != nil {
				return Answer{}, err
			}
			answer.Orders = append(answer.Orders, order)
		}
	}
	slices.SortStableFunc(answer.Orders, func(a, b Order) int { return cmp.Compare(a.Tenant, b.Tenant) })
	return answer, nil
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
