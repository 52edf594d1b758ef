package sink

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"

	"github.com/orderly/orderly/pipeline/fault"
)

func (s *sqlSink) Positions(ctx context.Context) (positions map[string]Position, err error) {
	err = s.write(ctx, func(ctx context.Context, tx *sql.Tx) error {
		positions, err = s.positions(ctx, tx)
		if err != nil {
			return &blameless{err}
		}
		return nil
	})
	return positions, err
}

func (s *sqlSink) positions(ctx context.Context, tx *sql.Tx) (map[string]Position, error) {
	tables := append(s.records(), s.table)
	if s.table.mode == Columns {
		tables = append(tables, s.table.beside(s.table.target))
	}
	for _, t := range tables {
		exists, err := s.exists(ctx, tx, t)
		if err != nil {
			return nil, err
		} else if !exists {
			return nil, s.claim.vanished(fmt.Sprintf("has no table %s of", t))
		}
	}
	rows, err := tx.QueryContext(ctx, fmt.Sprintf("SELECT part, coalesce(writes, 0), coalesce(safe, 0) FROM %s LEFT JOIN %s ON owner = id WHERE %s",
		s.table.beside(ownersTable), s.table.beside(positionsTable), s.table.dialect.equal("id")), s.claim.ID)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var positions map[string]Position
	for rows.Next() {
		var part sql.NullString
		var at Position
		if err := rows.Scan(&part, &at.Writes, &at.Safe); err != nil {
			return nil, err
		}
		if positions == nil {
			positions = map[string]Position{}
		}
		if part.Valid {
			positions[part.String] = at
		}
	}
	if rows.Err() == nil && positions == nil {
		return nil, s.claim.vanished("has no record of")
	}
	return positions, rows.Err()
}

func (s *sqlSink) WriteAt(ctx context.Context, batch []Event, at map[string]Position) (writes map[string]int64, err error) {
	steps := map[string]Position{}
	for part, position := range at {
		steps[part] = Position{Writes: 1, Safe: position.Safe}
	}
	err = s.writeBatch(ctx, batch, func(ctx context.Context, tx *sql.Tx) error {
		if err := s.apply(ctx, tx, batch); err != nil {
			return err
		}
		// This comes last, since it locks rows that other batches need too.
		if writes, err = s.raise(ctx, tx, steps, sum); err != nil {
			return err
		}
		for part, position := range at {
			if writes[part] <= position.Writes {
				return ErrBehind
			}
		}
		return nil
	})
	if _, rejected := fault.Reason(err); rejected {
		err = s.unlessBehind(ctx, at, err)
	}
	if err != nil {
		return nil, err
	}
	return writes, nil
}

// unlessBehind reports a rejection only if the database has lost no transaction, since an event can fail because
// a row that it needs was lost.
func (s *sqlSink) unlessBehind(ctx context.Context, at map[string]Position, rejection error) error {
	positions, err := s.Positions(ctx)
	if err != nil {
		return err
	}
	for part, position := range at {
		if positions[part].Writes < position.Writes {
			return ErrBehind
		}
	}
	return rejection
}

func (s *sqlSink) Refill(ctx context.Context, batch []Event, part string, from int64, to Position) error {
	return s.write(ctx, func(ctx context.Context, tx *sql.Tx) error {
		positions, err := s.positions(ctx, tx)
		if err != nil {
			return err
		} else if positions[part].Safe < from {
			return ErrBehind
		}
		if err := s.apply(ctx, tx, batch); err != nil {
			return err
		}
		_, err = s.raise(ctx, tx, map[string]Position{part: to}, greater)
		return err
	})
}

// These make a position's new value of the stored one and the given one, in words that every engine knows.
const (
	sum     = "%s + %s"
	greater = "CASE WHEN %[2]s > %[1]s THEN %[2]s ELSE %[1]s END"
)

// raise sets the parts' writes by a formula, and returns them. The parts are locked in sorted order.
func (s *sqlSink) raise(ctx context.Context, tx *sql.Tx, parts map[string]Position, formula string) (map[string]int64, error) {
	writes := make(map[string]int64, len(parts))
	// The engines limit the parameters of a statement.
	for some := range slices.Chunk(slices.Sorted(maps.Keys(parts)), 1000) {
		var values []any
		for _, part := range some {
			values = append(values, s.claim.ID, part, parts[part].Writes, parts[part].Safe)
		}
		rows, err := s.upsertPositions(ctx, tx, some, values, formula)
		err = scanRows(rows, err, func() error {
			var part string
			var count int64
			err := rows.Scan(&part, &count)
			writes[part] = count
			return err
		})
		if err != nil {
			return nil, &blameless{fmt.Errorf("write to %s: %w", positionsTable, err)}
		}
	}
	return writes, nil
}

// upsertPositions returns each part with its new writes.
func (s *sqlSink) upsertPositions(ctx context.Context, tx *sql.Tx, parts []string, values []any, formula string) (*sql.Rows, error) {
	d, positions := s.table.dialect, s.table.beside(positionsTable)
	rows := "(owner, part, writes, safe) VALUES " + d.tuples(len(parts), 4)
	if !d.mysql {
		return tx.QueryContext(ctx, fmt.Sprintf("INSERT INTO %s AS stored %s ON CONFLICT (owner, part) DO UPDATE SET writes = %s, safe = %s RETURNING part, writes",
			positions, rows, fmt.Sprintf(formula, "stored.writes", "excluded.writes"), fmt.Sprintf(greater, "stored.safe", "excluded.safe")), values...)
	}
	_, err := tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO %s %s ON DUPLICATE KEY UPDATE writes = %s, safe = %s",
		positions, rows, fmt.Sprintf(formula, "writes", "VALUES(writes)"), fmt.Sprintf(greater, "safe", "VALUES(safe)")), values...)
	if err != nil {
		return nil, err
	}
	return tx.QueryContext(ctx, fmt.Sprintf("SELECT part, writes FROM %s WHERE owner = ? AND part IN (%s)", positions, d.params(2, len(parts))),
		append([]any{s.claim.ID}, anys(parts)...)...)
}
