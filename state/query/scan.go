package query

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/orderly/orderly/codecs"
)

// Filter chooses a page of orders. The zero value is the first page of all.
type Filter struct {
	Tenant string // only this tenant's orders
	Prefix string // only orders whose id starts with this
	Status Status // only orders that are ok, held or parked
	Stuck  bool   // only held and parked orders, the longest wait first
	After  string // go on after the order that has this cursor
	// Limit is at most [MaxLimit]. Zero is [DefaultLimit].
	Limit int
}

// Validate reports a filter that cannot work.
func (f Filter) Validate() error {
	_, err := f.page()
	return err
}

// page keeps with each place the order's row, if the scan has come by it.
func (f Filter) page() (*page[[]byte], error) {
	switch {
	case !slices.Contains([]Status{"", OK, Held, Parked}, f.Status):
		return nil, fmt.Errorf("%w: the status is %q, and must be ok, held or parked", ErrInvalid, f.Status)
	case f.Stuck && f.Status == OK:
		return nil, fmt.Errorf("%w: no stuck order has the status ok", ErrInvalid)
	}
	return newPage[[]byte](f.After, f.Limit, f.Stuck)
}

// matches checks what an order's key does not tell. One with several waits stands where its longest does.
func (f Filter) matches(o *stored, at place) bool {
	status, since := o.status()
	return o.exists() && cmp.Or(f.Status, status) == status && (!f.Stuck || since == at.since)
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
		indexes = append(indexes, index{s.orders, codecs.Held.AppendQueueKey(nil, nil)})
	} else if f.Status != Parked {
		indexes = append(indexes, index{s.orders, nil})
	}
	if f.Status != Held {
		for _, table := range s.blockers() {
			indexes = append(indexes, index{table, codecs.Blocked.AppendQueueKey(nil, nil)})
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
	answer := Answer{Orders: []Order{}, Freshness: db.freshness(s)}
	if s.orders == nil {
		return answer, nil
	}
	for _, index := range s.indexes(f) {
		for _, p := range s.orders.Topic.All() {
			if err := cmp.Or(ctx.Err(), s.collect(index, p, f, found)); err != nil {
				return Answer{}, err
			}
		}
	}
	rows, next := found.result()
	answer.Orders = slices.Grow(answer.Orders, len(rows))
	for _, at := range rows {
		o, order, err := s.explain(at.partition, at.key, at.row)
		if err != nil {
			return Answer{}, err
		}
		if order.Cursor = at.cursor(); f.matches(o, at.place) { // it may have moved on since the scan
			answer.Orders = append(answer.Orders, order)
		}
	}
	answer.Next = next
	return answer, nil
}

// collect adds the matching orders of one partition of an index to a page.
func (s *snapshot) collect(index index, p int32, f Filter, found *page[[]byte]) (failed error) {
	var from []byte
	if !f.Stuck {
		from = found.after.key
	}
	err := index.scan(p, codecs.AppendOrderPrefix(nil, []byte(f.Prefix)), from, func(key, value []byte) bool {
		at := place{key: key, partition: p}
		if f.Stuck {
			var head codecs.Queue
			if head, failed = codecs.DecodeQueue(value); failed != nil {
				return false
			}
			at.since = head.Since
		} else if found.beyond(at) {
			return false
		}
		_, tenant, isOrder := codecs.SplitOrderKey(key)
		if !isOrder || f.Tenant != "" && f.Tenant != string(tenant) || !found.wants(at) {
			return true
		}
		var row []byte
		if at.key = bytes.Clone(key); index.prefix == nil {
			row = bytes.Clone(value)
		}
		// Most candidates are displaced by those of later partitions, so only a filter is worth a load.
		if f.Status != "" || f.Stuck {
			var o *stored
			if o, failed = s.load(p, at.key, row); failed != nil || !f.matches(o, at) {
				return failed == nil
			}
		}
		found.add(at, row)
		return true
	})
	return cmp.Or(failed, err)
}
