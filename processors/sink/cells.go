package sink

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
)

// Cell is a column's value in mode [Columns]. An event's and the table's have the same Text if they agree.
type Cell struct {
	// Set is false if the event leaves the column alone.
	Set bool
	// Text is nil for NULL.
	Text []byte
	// JSON is true if the database may spell Text in another way.
	JSON bool
	// Free is true for a column that need not be NULL before an event sets it.
	Free bool
}

// scan visits the first n mapped columns of some rows. The cells are valid only during the visit.
func (t *target) scan(ctx context.Context, tx *sql.Tx, e rowWriter, n int, where string, values []any, visit func([]cell) error) error {
	list := make([]string, n)
	for i := range list {
		list[i] = e.readBack(&t.mapped[i])
	}
	texts, into, cells := make([]sql.NullString, n), make([]any, n), make([]cell, n)
	for i := range into {
		into[i] = &texts[i]
	}
	rows, err := tx.QueryContext(ctx, fmt.Sprintf("SELECT %s FROM %s%s", strings.Join(list, ", "), t, where), values...)
	return scanRows(rows, err, func() error {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		for i, text := range texts {
			cells[i] = cell{set: true}
			if !text.Valid {
				continue
			}
			cells[i].text = []byte(text.String)
			// A value that no event could have given stays as it is, and so equals none.
			if same, err := t.mapped[i].fromText(cells[i].text); err == nil {
				cells[i].text = same
			}
		}
		return visit(cells)
	})
}

func (t *target) export(cells []cell) []Cell {
	exported := make([]Cell, len(cells))
	for i, c := range cells {
		exported[i] = Cell{Set: c.set, Text: c.text, JSON: t.mapped[i].family == jsonFamily, Free: t.mapped[i].defaulted || !t.mapped[i].named}
	}
	return exported
}

// Map readies a reader of mode [Columns] for the applier's mapping. It returns [ErrVanished] if a table is gone.
// The reader must then be closed.
func (r *Reader) Map(ctx context.Context, m Mapping) (err error) {
	s := r.sink
	s.config.Mapping = m
	err = r.look(ctx, func(ctx context.Context, tx *sql.Tx) error {
		if _, err := s.positions(ctx, tx); err != nil {
			return err
		}
		return s.prepareTarget(ctx, tx)
	})
	if err == nil {
		for i := range s.target.mapped {
			s.target.mapped[i].epochs.seen = nil // a reader does not meet the events in the order in which the sink did
		}
		r.db, err = s.engine.pool()
		r.spellings = map[[2]string][]byte{}
	}
	return err
}

// Close ends what [Reader.Map] began.
func (r *Reader) Close() error {
	if r.db == nil {
		return nil
	}
	return r.db.Close()
}

// Cells returns what an event does to each mapped column, and none for a delete. An event that the sink would reject
// gets [fault.Rejected].
func (r *Reader) Cells(ctx context.Context, e *Event) ([]Cell, error) {
	t := r.sink.target
	if t.isDelete(e) {
		return nil, nil
	}
	cells := make([]cell, len(t.mapped))
	if _, err := t.read(e, cells, make([][]byte, len(cells)+1)); err != nil {
		return nil, rejected(err)
	}
	if r.found == nil {
		r.found = make([]bool, len(cells))
	}
	for i, c := range t.mapped {
		r.found[i] = r.found[i] || cells[i].set
		if cells[i].text != nil && (c.family == otherFamily || c.family == arrayFamily) {
			var err error
			if cells[i].text, err = r.respell(ctx, c.kind, cells[i].text); err != nil {
				return nil, err
			}
		}
	}
	exported := t.export(cells)
	for i, c := range t.mapped {
		if c.place == "@version" && e.Version == "" { // the pipeline counts them
			exported[i].Set, exported[i].Free = false, true
		}
	}
	return exported, nil
}

// NeverSet returns, as COLUMN=PLACE, the columns that a flag names and that no event given to [Reader.Cells] has had.
func (r *Reader) NeverSet() (columns []string) {
	for i, found := range r.found {
		if c := r.sink.target.mapped[i]; c.named && !found {
			columns = append(columns, c.name+"="+c.place)
		}
	}
	return columns
}

// respell asks Postgres how it shows a value of a type that only it can read.
func (r *Reader) respell(ctx context.Context, kind string, text []byte) ([]byte, error) {
	const remembered = 10_000
	key := [2]string{kind, string(text)}
	if spelled, ok := r.spellings[key]; ok {
		return spelled, nil
	}
	var spelled []byte
	if err := r.db.QueryRowContext(ctx, "SELECT $1::text::"+kind+"::text", key[1]).Scan(&spelled); err != nil {
		return nil, r.sink.classify(err, theEvent, rejected)
	}
	if len(r.spellings) == remembered {
		clear(r.spellings)
	}
	r.spellings[key] = spelled
	return spelled, nil
}

// ReadColumns visits one snapshot of mode [Columns], in no order: each order's version, and then each row of the user's
// table with the key that its order's has. All is valid only during the visit.
func (r *Reader) ReadColumns(ctx context.Context, version func(*Row) error, row func(key []byte, cells []Cell) error) (err error) {
	s := r.sink
	defer func() {
		if err != nil {
			err = fmt.Errorf("read %s: %w", s.destination(), err)
		}
	}()
	if r.db == nil {
		return errors.New("the reader has no mapping")
	}
	tx, err := r.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It has changed nothing.
	if _, ok := s.engine.(*postgres); ok {
		if _, err := tx.ExecContext(ctx, "SELECT set_config('DateStyle', 'ISO', true), set_config('extra_float_digits', '3', true)"); err != nil {
			return err
		}
	}
	rows, err := tx.QueryContext(ctx, "SELECT tenant_id, order_id, version, version_rank, origin, row_key, deleted FROM "+s.table.String())
	err = scanRows(rows, err, func() error {
		var v Row
		if err := rows.Scan(&v.Tenant, &v.Order, &v.Version, &v.Rank, &v.Origin, &v.Key, &v.Deleted); err != nil {
			return err
		}
		return version(&v)
	})
	if err != nil {
		return err
	}
	t := s.target
	return t.scan(ctx, tx, s.engine, len(t.mapped), "", nil, func(cells []cell) error { return row(t.rowKey(cells), t.export(cells)) })
}
