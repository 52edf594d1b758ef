package query

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
)

// Filter chooses a page of orders. The zero value is the first page of all.
type Filter struct {
	Tenant string // only this tenant's orders
	Prefix string // only orders whose id starts with this
	Status Status // only orders with this status
	Stuck  bool   // only parked, held, quarantined and deferred orders, the longest wait first
	After  string // go on after the order that has this cursor
	// Limit is at most [MaxLimit]. Zero is [DefaultLimit].
	Limit int
	// Waited, with Stuck, leaves out the orders that have waited for less, as in ordinary reordering.
	Waited time.Duration
}

// Validate reports a filter that cannot work.
func (f Filter) Validate() error {
	_, err := f.page()
	return err
}

// page keeps with each place the order's row, if the scan has come by it.
func (f Filter) page() (*page[[]byte], error) {
	switch {
	case f.Status != "" && !slices.Contains(statuses, f.Status):
		return nil, fmt.Errorf("%w: the status is %q, and must be one of %v", ErrInvalid, f.Status, statuses)
	case f.Stuck && f.Status != "" && !f.Status.stuck():
		return nil, fmt.Errorf("%w: no stuck order has the status %s", ErrInvalid, f.Status)
	case f.Waited < 0 || f.Waited > 0 && !f.Stuck:
		return nil, fmt.Errorf("%w: waited must be positive, and is only for stuck orders", ErrInvalid)
	}
	found, err := newPage[[]byte](f.After, f.Limit, f.Stuck)
	if err == nil && f.Waited > 0 {
		found.latest = max(time.Now().Add(-f.Waited).UnixMilli(), 1)
	}
	return found, err
}

// onlyStuck reports whether every match has a wait, which makes the others' rows and the appliers' backlogs needless.
func (f Filter) onlyStuck() bool { return f.Stuck || f.Status.stuck() }

// needsQuarantine reports whether an order can match that has only entries of the quarantine in the index, and no
// queue of its own.
func (f Filter) needsQuarantine(s *snapshot) bool {
	return f.Status == "" || f.Status == Quarantined || f.Status == Parked && s.source.TenantWide
}

// admits checks what an order's key tells.
func (f Filter) admits(key []byte) bool {
	_, tenant, isOrder := orderkey.Split(key)
	return isOrder && (f.Tenant == "" || f.Tenant == string(tenant))
}

// match checks what the key does not tell, and returns the status. An order with several waits stands where its longest does.
func (s *snapshot) match(f Filter, o *stored, at place) (status Status, ok bool, err error) {
	status, since := s.waiting(o)
	if !status.stuck() && !f.onlyStuck() {
		status, err = s.scannedStatus(o)
	}
	return status, s.exists(o) && cmp.Or(f.Status, status) == status && (!f.Stuck || status.stuck() && since == at.since), err
}

// index is a range of a table whose keys, after a prefix, are orders' keys.
type index struct {
	table  *loaded
	prefix []byte
}

// indexes returns ranges that together have every order that a filter can match. Stuck orders are found by
// their queues, so the time does not depend on how many others there are.
func (s *snapshot) indexes(f Filter) (indexes []index) {
	if f.Status == Held || f.Stuck {
		indexes = append(indexes, index{s.orders, formats.Held.AppendQueueKey(nil, nil)})
	} else if !f.onlyStuck() {
		indexes = append(indexes, index{s.orders, nil})
	}
	if f.Status != Held {
		for _, table := range s.blockers() {
			indexes = append(indexes, index{table, formats.Blocked.AppendQueueKey(nil, nil)})
		}
	}
	return indexes
}

func (i index) scan(p int32, prefix, from []byte, visit func(key, value []byte) bool) error {
	t, err := i.table.part(p)
	if err != nil {
		return err
	} else if i.prefix == nil {
		return scanRows(t, prefix, from, visit)
	}
	return t.Scan(slices.Concat(i.prefix, prefix), slices.Concat(i.prefix, from), func(key, value []byte) bool {
		return visit(key[len(i.prefix):], value)
	})
}

// Orders returns a page of orders, by order id and tenant or, with [Filter.Stuck], the longest wait first.
func (db *DB) Orders(ctx context.Context, f Filter) (Answer, error) {
	found, invalid := f.page()
	s, err := db.orders()
	if err = cmp.Or(invalid, err); err != nil {
		return Answer{}, err
	}
	answer := db.newAnswer(s)
	if s.orders == nil {
		return answer, nil
	}
	if !f.onlyStuck() {
		s = db.withBacklogs(ctx, s)
	}
	if err := s.fill(ctx, f, found); err != nil {
		return Answer{}, err
	}
	rows, next := found.result()
	answer.Orders = slices.Grow(answer.Orders, len(rows))
	for _, at := range rows {
		o, order, err := s.explain(at.partition, at.key, at.row)
		if err != nil {
			return Answer{}, err
		}
		status, ok, err := s.match(f, o, at.place) // it may have moved on since the scan
		if err != nil {
			return Answer{}, err
		}
		if ok {
			s.addWaits(o, status, &order)
			order.Cursor = at.cursor()
			answer.Orders = append(answer.Orders, order)
		}
	}
	answer.Next = next
	return answer, nil
}

// Count counts the orders that match a filter, whatever its page. It stops at [MaxLimit], and then reports more.
func (db *DB) Count(ctx context.Context, f Filter) (count int, more bool, err error) {
	f.After, f.Limit = "", MaxLimit
	found, invalid := f.page()
	s, err := db.orders()
	if err = cmp.Or(invalid, err); err != nil || s.orders == nil {
		return 0, false, err
	}
	if !f.onlyStuck() {
		s = db.withBacklogs(ctx, s)
	}
	if err := s.fill(ctx, f, found); err != nil {
		return 0, false, err
	}
	rows, next := found.result()
	return len(rows), next != "", nil
}

// fill adds the matching orders to a page.
func (s *snapshot) fill(ctx context.Context, f Filter, found *page[[]byte]) error {
	if err := s.collectWaits(ctx, f, found); err != nil {
		return err
	}
	for _, index := range s.indexes(f) {
		for _, p := range s.orders.Topic.All() {
			if err := cmp.Or(ctx.Err(), s.collect(index, p, f, found)); err != nil {
				return err
			}
		}
	}
	return nil
}

// stuckSince returns when an order's longest wait began, given the place of a queue of its own.
func (s *snapshot) stuckSince(queue place) (int64, error) {
	waits, err := s.index.ofOrder(queue.key)
	if err != nil || waits.empty() {
		return queue.since, err
	}
	o, err := s.load(queue.partition, queue.key, nil)
	if err != nil {
		return 0, err
	}
	_, since := s.waiting(o)
	return since, nil
}

// collect adds the matching orders of one partition of an index to a page.
func (s *snapshot) collect(index index, p int32, f Filter, found *page[[]byte]) (failed error) {
	var from []byte
	if !f.Stuck {
		from = found.after.key
	}
	err := index.scan(p, orderkey.AppendPrefix(nil, []byte(f.Prefix)), from, func(key, value []byte) bool {
		at := place{key: key, partition: p}
		if f.Stuck {
			var head formats.Queue
			head, failed = formats.DecodeQueue(value)
			if failed != nil {
				return false
			}
			at.since = head.Since
			// An older entry of the quarantine moves the order forward, and collectWaits has left those out.
			if !f.needsQuarantine(s) && f.admits(key) && head.Since >= found.after.since {
				at.since, failed = s.stuckSince(at)
			}
			if failed != nil {
				return false
			}
		} else if found.beyond(at) {
			return false
		}
		if !f.admits(key) || !found.wants(at) {
			return true
		}
		var row []byte
		at.key = bytes.Clone(key)
		if index.prefix == nil {
			row = bytes.Clone(value)
		}
		// Most candidates are displaced by those of later partitions, so only a filter is worth a load.
		if f.Status != "" || f.Stuck {
			var o *stored
			o, failed = s.load(p, at.key, row)
			if failed != nil {
				return false
			}
			var ok bool
			_, ok, failed = s.match(f, o, at)
			if !ok {
				return failed == nil
			}
		}
		found.add(at, row)
		return failed == nil
	})
	return cmp.Or(failed, err)
}
