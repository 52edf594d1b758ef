package sink

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"os"
	"slices"
)

// ReaderOf returns the reader of a claim's rows, or nil if the database has no such claim. The claim gives the mode
// and the table, so c needs only the URL, and Table if that is in another schema.
func (c Config) ReaderOf(ctx context.Context, stream Stream, claimID string) (*Reader, error) {
	r, err := c.ForReading(c.Mode).Reader(stream)
	if r == nil {
		return nil, err
	}
	var rows []ownerRow
	err = r.look(ctx, func(ctx context.Context, tx *sql.Tx) error {
		exists, err := r.sink.exists(ctx, tx, r.sink.records()[0])
		if exists {
			rows, err = r.sink.owners(ctx, tx)
		}
		return err
	})
	at := slices.IndexFunc(rows, func(row ownerRow) bool { return row.ID == claimID })
	if err != nil || at < 0 {
		return nil, err
	}
	own := &rows[at]
	if c.Mode != "" && c.Mode != own.mode || c.Table != "" && r.sink.table.label() != own.named {
		return nil, nil
	}
	if own.mode == Columns {
		c.Table = cmp.Or(c.Table, own.named)
	}
	if r, err = c.ForReading(own.mode).Reader(stream); err != nil {
		return nil, nil // a statement was given, and this claim's mode has none
	}
	r.claim, r.sink.claim = own.Claim, *own
	r.shared = own.adopted || slices.ContainsFunc(rows, func(row ownerRow) bool { return row.ID != own.ID && own.collides(&row) })
	return r, nil
}

// Shared reports whether the table may have rows that another applier wrote, or this one before a reset.
func (r *Reader) Shared() bool { return r.shared }

// Positions returns those of the claim that the reader was made for.
func (r *Reader) Positions(ctx context.Context) (positions map[string]Position, err error) {
	err = r.look(ctx, func(ctx context.Context, tx *sql.Tx) error {
		positions, err = r.sink.positions(ctx, tx)
		return err
	})
	return positions, err
}

// look runs a transaction that changes nothing.
func (r *Reader) look(ctx context.Context, read func(context.Context, *sql.Tx) error) (err error) {
	s := r.sink
	if file, ok := s.engine.(*sqliteFile); ok {
		// Opening a missing file would create it.
		if _, err := os.Stat(file.path); err != nil {
			return fmt.Errorf("--sink: %w", err)
		}
	}
	if s.table, err = newTable(s.config, r.stream, s.engine.dialect()); err != nil {
		return err
	}
	s.table.use(r.claim)
	if s.db, err = s.engine.pool(); err != nil {
		return err
	}
	defer s.db.Close()
	return s.write(ctx, read)
}
