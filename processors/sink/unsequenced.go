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
func (t *table) guardsTies() bool { return t.mode == Latest && t.stream.OffsetTies }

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
	if err == nil && !hasRows {
		_, err = tx.ExecContext(ctx, "DELETE FROM "+s.seen.String()+" WHERE pipeline = $1", s.claim.ID)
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
	claim := func(key func(*Event) string) func([]*Event) (*sql.Rows, error) {
		return func(events []*Event) (*sql.Rows, error) { return s.engine.claim(ctx, tx, s.seen, pluck(events, key)) }
	}
	fresh, err := s.unseen(events, claim(func(e *Event) string { return e.Key }))
	if err != nil {
		return err
	}
	// An event with no id also notes its tie, which later tells whether the stored row is this event.
	anonymous := slices.DeleteFunc(slices.Clone(fresh), func(e *Event) bool { return e.Identified || e.Rank == "" })
	if len(anonymous) > 0 {
		if _, err := s.unseen(anonymous, claim(func(e *Event) string { return keyAt(e, e.Tie) })); err != nil {
			return err
		}
	}
	latest := newest(pluck(fresh, func(e *Event) Event { return *e }))
	if err := s.engine.insert(ctx, tx, s.table, latest); err != nil {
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
	query := "SELECT EXISTS (SELECT 1 FROM " + s.seen.String() + " WHERE pipeline = $1 AND applier = '' AND idempotency_key = $2)"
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
	for some := range slices.Chunk(orders, 256) {
		tuples, values := make([]string, len(some)), make([]any, 0, 2*len(some))
		for i, e := range some {
			tuples[i] = "(" + placeholders(2*i+1, 2) + ")"
			values = append(values, e.Tenant, e.Order)
		}
		rows, err := tx.QueryContext(ctx, fmt.Sprintf("SELECT tenant_id, order_id, version_rank, version_tie, origin FROM %s WHERE (tenant_id, order_id) IN (VALUES %s)",
			s.table, strings.Join(tuples, ", ")), values...)
		if err == nil {
			err = scanStored(rows, stored)
		}
		if err != nil {
			return nil, err
		}
	}
	return stored, nil
}

func scanStored(rows *sql.Rows, into map[[2]string]storedRow) error {
	defer rows.Close()
	for rows.Next() {
		var order [2]string
		var row storedRow
		if err := rows.Scan(&order[0], &order[1], &row.rank, &row.tie, &row.origin); err != nil {
			return err
		}
		into[order] = row
	}
	return rows.Err()
}
