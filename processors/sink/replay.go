package sink

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
)

// guard returns how an event's version must compare with its row's. Not even a replay writes an older one.
func (t *table) guard() string {
	if t.replaying {
		return ">="
	}
	return ">"
}

// firstKey returns the key that a replayed event had at its first delivery.
func firstKey(e *Event) string {
	key, _, _ := strings.Cut(e.Key, ".")
	return key
}

// applyMixed applies a batch that has replayed events. No order has both kinds in one batch.
func (s *sqlSink) applyMixed(ctx context.Context, tx *sql.Tx, batch []Event) error {
	var fresh, replayed []Event
	for _, e := range batch {
		if e.Replayed {
			replayed = append(replayed, e)
		} else {
			fresh = append(fresh, e)
		}
	}
	if len(fresh) > 0 {
		if err := s.applyOnce(ctx, tx, fresh); err != nil {
			return err
		}
	}
	switch s.config.Mode {
	case Latest, Columns:
		again, versions := *s, *s.table
		again.table, versions.replaying = &versions, true
		return again.insertNewest(ctx, tx, replayed)
	case Events:
		return s.insertAnew(ctx, tx, replayed)
	default:
		// The event's own row may have been pruned, or emptied with the user's tables.
		if _, err := s.engine.claim(ctx, tx, s.table, pluck(inLockOrder(every(replayed)), firstKey)); err != nil {
			return err
		}
		return s.applyOnce(ctx, tx, replayed)
	}
}

// insertAnew replaces the rows of replayed events, so that one which was missing gets its place in seq. The rows of
// an order that has a later event stay, since they would go behind it.
func (s *sqlSink) insertAnew(ctx context.Context, tx *sql.Tx, batch []Event) error {
	for i := range batch {
		batch[i].Key = firstKey(&batch[i])
	}
	lasts := newest(batch)
	last := make(map[[2]string]*Event, len(lasts))
	for _, e := range lasts {
		last[[2]string{e.Tenant, e.Order}] = e
	}
	var row storedRow
	err := s.table.selectOrders(ctx, tx, lasts, "version_rank, version_tie", []any{&row.rank, &row.tie}, func(order [2]string) {
		if e := last[order]; e != nil && (row.rank > e.Rank || row.rank == e.Rank && row.tie > e.Tie) {
			delete(last, order)
		}
	})
	if err != nil {
		return &blameless{err}
	}
	events := inLockOrder(every(batch))
	replaced := slices.DeleteFunc(slices.Clone(events), func(e *Event) bool { return last[[2]string{e.Tenant, e.Order}] == nil })
	for some := range slices.Chunk(replaced, 1000) {
		query := fmt.Sprintf("DELETE FROM %s WHERE idempotency_key IN (%s)", s.table, s.table.dialect.params(1, len(some)))
		if _, err := tx.ExecContext(ctx, query, anys(pluck(some, keyOf))...); err != nil {
			return err
		}
	}
	return s.engine.insert(ctx, tx, s.table, events)
}
