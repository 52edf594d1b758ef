package query

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
)

// collectWaits adds the matching orders of the index of waits to a page.
func (s *snapshot) collectWaits(ctx context.Context, f Filter, found *page[[]byte]) error {
	if f.Status == Held || !f.needsQuarantine(s) && s.index.others.Load() == 0 {
		return nil // every match has a queue or a row of its own
	}
	if !f.Stuck || f.Prefix != "" || !f.needsQuarantine(s) {
		return s.collectByKey(ctx, f, found)
	}
	// An order stands where its tenant's queue does, however young its own waits are.
	blocked, err := s.hasBlockedTenant()
	if err != nil {
		return err
	} else if blocked {
		return s.collectByKey(ctx, f, found)
	}
	walk := ageWalk{snapshot: s, filter: f, found: found, large: map[orderAt]bool{}}
	for _, c := range []clock{ownClock, failureClock, queueClock} {
		if err := walk.collect(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func (s *snapshot) hasBlockedTenant() (blocked bool, err error) {
	if !s.source.TenantWide {
		return false, nil
	}
	for _, table := range s.blockers() {
		queues := index{table: table, prefix: formats.Blocked.AppendQueueKey(nil, nil)}
		for _, p := range s.orders.Topic.All() {
			err := queues.scan(p, nil, nil, func(_, _ []byte) bool {
				blocked = true
				return false
			})
			if blocked || err != nil {
				return blocked, err
			}
		}
	}
	return false, nil
}

// collectByKey walks the index by order key. A page by age needs all of it.
func (s *snapshot) collectByKey(ctx context.Context, f Filter, found *page[[]byte]) (failed error) {
	var from []byte
	if !f.Stuck {
		from = found.after.key
	}
	err := s.index.orders(orderkey.AppendPrefix(nil, []byte(f.Prefix)), from, func(key []byte, waits orderWaits) bool {
		if !f.Stuck && found.beyond(place{key: key}) {
			return false
		}
		if (f.needsQuarantine(s) || !waits.onlyQuarantined()) && f.admits(key) {
			failed = cmp.Or(ctx.Err(), s.offerAll(f, bytes.Clone(key), waits, found))
		}
		return failed == nil
	})
	return cmp.Or(failed, err)
}

// offerAll offers the orders of one key to a page. In place, several partitions can each have one.
func (s *snapshot) offerAll(f Filter, key []byte, waits orderWaits, found *page[[]byte]) error {
	var orders []*stored
	err := s.index.each(key, waits, func(w waitEntry) error {
		p := s.partitionOf(key, w)
		i := slices.IndexFunc(orders, func(o *stored) bool { return o.partition == p })
		if i < 0 {
			i, orders = len(orders), append(orders, &stored{key: key, partition: p})
		}
		return s.addWait(orders[i], w)
	})
	for _, o := range orders {
		err = cmp.Or(err, s.offer(f, o, found))
	}
	return err
}

// offer adds an order, of which only the index has been read, to a page if it belongs there.
func (s *snapshot) offer(f Filter, o *stored, found *page[[]byte]) error {
	placeOf := func() place {
		at := place{key: o.key, partition: o.partition}
		if f.Stuck {
			_, at.since = s.waiting(o)
		}
		return at
	}
	// An older wait in a queue of the order's own puts it on the page through that queue, but its tenant's does not.
	if !o.indexed || (!f.Stuck || !s.source.TenantWide) && !found.wants(placeOf()) {
		return nil
	}
	if !f.Stuck && f.Status == "" {
		found.add(placeOf(), nil)
		return nil
	}
	if err := s.addRows(o, nil); err != nil {
		return err
	}
	at := placeOf()
	_, ok, err := s.match(f, o, at)
	if ok && found.wants(at) {
		found.add(at, nil)
	}
	return err
}

// ageWalk fills a page of stuck orders from the oldest waits after its cursor, and stops when it is full.
type ageWalk struct {
	snapshot *snapshot
	filter   Filter
	found    *page[[]byte]
	// large are the orders with many waits that have been offered. Reading one for each of its waits would be quadratic.
	large map[orderAt]bool
}

type orderAt struct {
	key       string
	partition int32
}

func (a *ageWalk) collect(ctx context.Context, c clock) (failed error) {
	from := a.found.after
	switch failure := a.snapshot.latestFailure(); {
	case c == failureClock && failure == 0:
		return nil
	case c == failureClock && failure >= from.since, c == queueClock:
		from = place{} // a wait from before the cursor can count from after it
	}
	err := a.snapshot.index.byAge(c, from, func(key []byte, w waitEntry) bool {
		if c != queueClock && a.found.beyond(place{since: w.since, key: key}) {
			return false
		}
		if a.filter.admits(key) {
			failed = cmp.Or(ctx.Err(), a.offer(c, key, w))
		}
		return failed == nil
	})
	return cmp.Or(failed, err)
}

// offer reads an order if this wait, were it the longest, would put it on the page.
func (a *ageWalk) offer(c clock, key []byte, w waitEntry) error {
	s := a.snapshot
	since, err := s.countsFrom(c, w)
	at := place{since: since, key: key, partition: s.partitionOf(key, w)}
	if err != nil || since == 0 || !a.found.wants(at) || a.large[orderAt{string(key), at.partition}] {
		return err
	}
	waits, err := s.index.ofOrder(key)
	if err != nil {
		return err
	}
	if waits.spilled > 0 {
		a.large[orderAt{string(key), at.partition}] = true
	}
	return s.offerAll(a.filter, key, waits, a.found)
}

// countsFrom returns from when a wait makes its order stuck, or zero if it does not.
func (s *snapshot) countsFrom(c clock, w waitEntry) (int64, error) {
	if c == ownClock {
		return w.since, nil
	}
	r := s.reader(w.stage)
	if r == nil || r.table == nil {
		return 0, nil
	}
	if c == queueClock {
		head, err := r.table.head(w.partition, formats.Blocked, []byte(w.queue))
		if err != nil || queueStatus(head) != StatusPending {
			return head.Since, err
		}
		w.since = head.Since
	}
	failure, failing := r.progress.Failures[w.partition]
	if !failing {
		return 0, nil
	}
	return max(w.since, failure.Since.UnixMilli()), nil
}

// latestFailure returns when the youngest failure of any reader began, or zero.
func (s *snapshot) latestFailure() (since int64) {
	for _, r := range s.readers {
		for _, failure := range r.progress.Failures {
			since = max(since, failure.Since.UnixMilli(), 1)
		}
	}
	return since
}
