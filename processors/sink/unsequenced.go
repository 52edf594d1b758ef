package sink

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/orderly/orderly/pipeline/fault"
)

// seenTable has the keys of the events that went into a table of mode Latest with no sequencer before it. There a
// tie is only a source offset, so a late duplicate would pass the guard.
const seenTable = "orderly__seen"

// guardsTies reports whether the sink must do the sequencer's part for events of one rank.
func (t *table) guardsTies() bool { return t.mode.guarded() && t.stream.OffsetTies }

// samePartition narrows the guard: offsets compare only within a partition.
const samePartition = ` AND (excluded.version_rank <> stored.version_rank
	OR rtrim(excluded.origin, '0123456789') = rtrim(stored.origin, '0123456789'))`

func partitionOf(origin string) string { return strings.TrimRight(origin, "0123456789") }

// prepareSeen creates the table of keys. Those of a table that was dropped must not absorb its events.
func (s *sqlSink) prepareSeen(ctx context.Context, tx *sql.Tx) (err error) {
	config := Config{Mode: Statement, Table: strings.Join(s.table.named(seenTable), ".")}
	if s.seen, err = newTable(config, Stream{Pipeline: s.claim.ID}, s.engine.dialect()); err != nil {
		return err
	}
	hasKeys, err := s.exists(ctx, tx, s.seen)
	if err != nil {
		return err
	} else if !hasKeys {
		if err := s.engine.create(ctx, tx, s.seen); err != nil {
			return fmt.Errorf("create the table: %w; correct the user's rights, or run: %s", err, s.seen.definition())
		}
		return nil
	}
	hasRows, err := s.exists(ctx, tx, s.table)
	if err == nil && hasRows && s.table.mode == Columns {
		hasRows, err = s.filled(ctx, tx) // its versions may just have been forgotten
	}
	if err == nil && !hasRows {
		_, err = tx.ExecContext(ctx, "DELETE FROM "+s.seen.String()+" WHERE "+s.seen.dialect.equal("pipeline"), s.claim.ID)
	}
	return err
}

// storedRow is what the guard knows of an order.
type storedRow struct {
	rank, origin string
	tie          int64
}

// insertUnsequenced writes the events that are new, and refuses those that it cannot place.
func (s *sqlSink) insertUnsequenced(ctx context.Context, tx *sql.Tx, batch []Event) error {
	events := inLockOrder(every(batch))
	added, err := s.engine.claim(ctx, tx, s.seen, pluck(events, keyOf))
	if err != nil {
		return err
	}
	fresh := s.unseen(events, added)
	// An event with no id also notes its tie, which later tells whether the stored row is this event.
	anonymous := slices.DeleteFunc(slices.Clone(fresh), func(e *Event) bool { return e.Identified || e.Rank == "" })
	if len(anonymous) > 0 {
		if _, err := s.engine.claim(ctx, tx, s.seen, pluck(anonymous, func(e *Event) string { return keyAt(e, e.Tie) })); err != nil {
			return err
		}
	}
	if err := s.insertNewest(ctx, tx, pluck(fresh, func(e *Event) Event { return *e })); err != nil {
		return err
	}
	stored, err := s.storedRows(ctx, tx, newest(batch))
	if err != nil {
		return &blameless{err}
	}
	for _, e := range events {
		isFresh := len(fresh) > 0 && fresh[0] == e
		if isFresh {
			fresh = fresh[1:]
		}
		if err := s.checkPlace(ctx, tx, e, isFresh, stored[[2]string{e.Tenant, e.Order}]); err != nil {
			return err
		}
	}
	return nil
}

func keyAt(e *Event, tie int64) string { return e.Key + "@" + strconv.FormatInt(tie, 10) }

func (s *sqlSink) checkPlace(ctx context.Context, tx *sql.Tx, e *Event, fresh bool, stored storedRow) error {
	switch {
	case e.Rank != stored.rank || !fresh && e.Identified:
		return nil
	case fresh && partitionOf(e.Origin) != partitionOf(stored.origin):
		return fault.Fatal(fmt.Errorf("order %.100q has events in two partitions (%s and %s), and with --no-topics nothing tells which is newer; "+
			"hand back, and use the rekey", e.Order, stored.origin, e.Origin))
	case fresh || e.Rank == "" || e.Tie <= stored.tie:
		return nil
	}
	var same bool
	query := "SELECT EXISTS (SELECT 1 FROM " + s.seen.String() + " WHERE applier = '' AND " + s.seen.dialect.equal("pipeline", "idempotency_key") + ")"
	if err := tx.QueryRowContext(ctx, query, s.claim.ID, keyAt(e, stored.tie)).Scan(&same); err != nil {
		return &blameless{err}
	} else if same {
		return nil
	}
	return fault.Permanent("duplicate_unproven", fmt.Errorf("it has no event id, and repeats an earlier event of version %s with another between, "+
		"so it may be a retry or a change back", e.Version))
}

func (s *sqlSink) storedRows(ctx context.Context, tx *sql.Tx, orders []*Event) (map[[2]string]storedRow, error) {
	stored := make(map[[2]string]storedRow, len(orders))
	var row storedRow
	err := s.table.selectOrders(ctx, tx, orders, "version_rank, version_tie, origin", []any{&row.rank, &row.tie, &row.origin},
		func(order [2]string) { stored[order] = row })
	return stored, err
}

// selectOrders scans some columns of each of the events' orders that has a row, and then calls found.
func (t *table) selectOrders(ctx context.Context, tx *sql.Tx, events []*Event, columns string, into []any, found func(order [2]string)) error {
	var order [2]string
	into = append([]any{&order[0], &order[1]}, into...)
	for some := range slices.Chunk(events, 256) {
		values := make([]any, 0, 2*len(some))
		for _, e := range some {
			values = append(values, e.Tenant, e.Order)
		}
		list := t.dialect.tuples(len(some), 2)
		if !t.dialect.mysql {
			list = "VALUES " + list
		}
		rows, err := tx.QueryContext(ctx, fmt.Sprintf("SELECT tenant_id, order_id, %s FROM %s WHERE (tenant_id, order_id) IN (%s)", columns, t, list), values...)
		err = scanRows(rows, err, func() error {
			err := rows.Scan(into...)
			found(order)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
