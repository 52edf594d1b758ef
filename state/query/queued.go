package query

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/mirror"
)

// queued returns the keys of a lookup's orders that have an event in a tenant's queue. With no rekey those queues
// come before the sequencer, so such an order may have no row.
func (db *DB) queued(ctx context.Context, s *snapshot, p int32, l Lookup) (keys [][]byte, err error) {
	if s.source.InPlace == "" {
		return nil, nil
	}
	t, err := s.orders.part(p)
	if err != nil {
		return nil, err
	}
	see := func(_ uint64, entry codecs.Entry) bool {
		var e codecs.Event
		s.parser.Parse(&entry.Record, &e) // what cannot be read matches nothing
		if string(e.Order) == l.Order && (l.Tenant == "" || l.Tenant == string(e.Tenant)) {
			keys = append(keys, codecs.AppendOrderKey(nil, e.Order, e.Tenant))
		}
		return true
	}
	if err := mirror.Entries(t, codecs.Deferred, l.deferred(), see); err != nil || !s.source.TenantWide {
		return keys, err
	}
	var scopes [][]byte
	err = index{s.orders, codecs.Blocked.AppendQueueKey(nil, nil)}.scan(p, codecs.TenantScope(nil, l.key()), nil, func(scope, _ []byte) bool {
		scopes = append(scopes, bytes.Clone(scope))
		return true
	})
	if err != nil {
		return nil, err
	}
	for _, scope := range scopes {
		head, err := s.orders.head(p, codecs.Blocked, scope)
		if err == nil && head.ParkedBy != "" {
			var first codecs.Entry
			first.Record, err = db.parkedBy(ctx, head.ParkedBy)
			see(0, first)
		}
		if err = cmp.Or(err, mirror.Entries(t, codecs.Blocked, codecs.Blocked.AppendEntryPrefix(nil, scope), see)); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// parkedBy returns the record of a quarantine entry. An entry never changes, so it is read once.
func (db *DB) parkedBy(ctx context.Context, id string) (codecs.Record, error) {
	db.parkedMu.Lock()
	defer db.parkedMu.Unlock()
	record, known := db.parked[id]
	if known {
		return record, nil
	}
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	records, err := catalog.Open(ctx, db.cluster, db.config.Name)
	if err != nil {
		return record, err
	}
	err = records.ReadQuarantine(ctx, func(q *codecs.Quarantined) error {
		if q.ID == id && q.Repair == "" {
			record, db.parked[id] = q.Record, q.Record
		}
		return nil
	})
	if err != nil {
		return record, fmt.Errorf("read quarantine entry %s: %w", id, err)
	}
	return record, nil
}
