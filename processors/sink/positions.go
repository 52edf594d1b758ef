package sink

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"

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
	for _, t := range append(s.records(), s.table) {
		exists, err := s.exists(ctx, tx, t)
		if err != nil {
			return nil, err
		} else if !exists {
			return nil, s.claim.vanished(fmt.Sprintf("has no table %s of", t))
		}
	}
	rows, err := tx.QueryContext(ctx, fmt.Sprintf("SELECT part, coalesce(writes, 0), coalesce(safe, 0) FROM %s LEFT JOIN %s ON owner = id WHERE id = $1",
		s.table.beside(ownersTable), s.table.beside(positionsTable)), s.claim.ID)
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
		if writes, err = s.raise(ctx, tx, steps, "stored.writes + excluded.writes"); err != nil {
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
		_, err = s.raise(ctx, tx, map[string]Position{part: to}, greater("writes"))
		return err
	})
}

// greater is GREATEST of the stored and the new value, in words that both engines know.
func greater(column string) string {
	return fmt.Sprintf("CASE WHEN excluded.%s > stored.%[1]s THEN excluded.%[1]s ELSE stored.%[1]s END", column)
}

// raise sets the parts' writes by an expression, and returns them. The parts are locked in sorted order.
func (s *sqlSink) raise(ctx context.Context, tx *sql.Tx, parts map[string]Position, newWrites string) (map[string]int64, error) {
	writes := make(map[string]int64, len(parts))
	// Both engines limit the parameters of a statement.
	for some := range slices.Chunk(slices.Sorted(maps.Keys(parts)), 1000) {
		tuples, values := make([]string, len(some)), []any{s.claim.ID}
		for i, part := range some {
			tuples[i] = "($1, " + placeholders(len(values)+1, 3) + ")"
			values = append(values, part, parts[part].Writes, parts[part].Safe)
		}
		rows, err := tx.QueryContext(ctx, fmt.Sprintf(
			"INSERT INTO %s AS stored (owner, part, writes, safe) VALUES %s ON CONFLICT (owner, part) DO UPDATE SET writes = %s, safe = %s RETURNING part, writes",
			s.table.beside(positionsTable), strings.Join(tuples, ", "), newWrites, greater("safe")), values...)
		if err == nil {
			err = scanWrites(rows, writes)
		}
		if err != nil {
			return nil, &blameless{fmt.Errorf("write to %s: %w", positionsTable, err)}
		}
	}
	return writes, nil
}

func scanWrites(rows *sql.Rows, into map[string]int64) error {
	defer rows.Close()
	for rows.Next() {
		var part string
		var writes int64
		if err := rows.Scan(&part, &writes); err != nil {
			return err
		}
		into[part] = writes
	}
	return rows.Err()
}
