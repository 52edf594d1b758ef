package sink

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// rowWriter is an engine's part in mode Columns.
type rowWriter interface {
	valueType(c foundColumn) valueType
	// readBack returns the expression that gives a column's value in a form that its type reads.
	readBack(c *mappedColumn) string
	// advance writes each change's version, unless its order has that or a newer one, and returns those that it wrote.
	// It sets their stored keys.
	advance(ctx context.Context, tx *sql.Tx, versions *table, changes []*change) ([]*change, error)
	// putRows sets the given columns in the row of each change, and inserts the rows that are missing. The columns
	// start with the key's.
	putRows(ctx context.Context, tx *sql.Tx, t *target, columns []int, changes []*change) error
	deleteRows(ctx context.Context, tx *sql.Tx, t *target, changes []*change) error
}

// change is what a run of an order's events does to its row.
type change struct {
	// Event is the newest.
	*Event
	deleted bool
	cells   []cell
	// key is the row's according to the events, and stored according to the order's earlier ones. Either can be nil.
	key, stored []byte
	// first is true if the engine knows that the order had no version before.
	first bool
}

// changeRows applies a batch to the user's table. An order's version outlasts its row, so that a late event cannot
// bring a deleted row back.
func (s *sqlSink) changeRows(ctx context.Context, tx *sql.Tx, batch []Event) error {
	deletes, puts, err := s.target.changes(batch)
	if err != nil {
		return rejected(err)
	}
	// Deletes go first, since an order can start anew after one.
	if len(deletes) > 0 {
		if deletes, err = s.advance(ctx, tx, deletes); err != nil {
			return err
		}
		if err := s.engine.deleteRows(ctx, tx, s.target, deletes); err != nil {
			return err
		}
	}
	if puts, err = s.advance(ctx, tx, puts); err != nil {
		return err
	}
	for _, alike := range byColumns(puts) {
		var columns []int
		for i, c := range alike[0].cells {
			if c.set {
				columns = append(columns, i)
			}
		}
		if err := s.engine.putRows(ctx, tx, s.target, columns, alike); err != nil {
			return err
		}
	}
	return nil
}

// changes returns, for each order, its last delete and the sum of the events after that, in lock order.
func (t *target) changes(batch []Event) (deletes, puts []*change, err error) {
	raw := make([][]byte, len(t.mapped)+1)
	for _, run := range byOrder(batch) {
		last := len(run) - 1
		for last >= 0 && !t.isDelete(run[last]) {
			last--
		}
		if last >= 0 {
			c, err := t.fold(run[:last+1], t.keyed, raw)
			if err != nil {
				return nil, nil, err
			}
			c.deleted, deletes = true, append(deletes, c)
		}
		if last < len(run)-1 {
			c, err := t.fold(run[last+1:], len(t.mapped), raw)
			if err != nil {
				return nil, nil, err
			}
			puts = append(puts, c)
		}
	}
	return deletes, puts, nil
}

// byOrder returns each order's events by version, and the orders in lock order.
func byOrder(batch []Event) (runs [][]*Event) {
	places := make(map[[2]string]int, len(batch)/2)
	runOf := make([]int, len(batch))
	var sizes []int
	for i := range batch {
		order := [2]string{batch[i].Tenant, batch[i].Order}
		at, ok := places[order]
		if !ok {
			at, sizes = len(sizes), append(sizes, 0)
			places[order] = at
		}
		runOf[i] = at
		sizes[at]++
	}
	space := make([]*Event, len(batch))
	runs = pluck(sizes, func(size int) (run []*Event) {
		run, space = space[:0:size], space[size:]
		return run
	})
	for i, at := range runOf {
		runs[at] = append(runs[at], &batch[i])
	}
	for _, run := range runs {
		slices.SortStableFunc(run, func(a, b *Event) int { return cmp.Or(strings.Compare(a.Rank, b.Rank), cmp.Compare(a.Tie, b.Tie)) })
	}
	slices.SortFunc(runs, func(a, b []*Event) int {
		if c := strings.Compare(a[0].Tenant, b[0].Tenant); c != 0 {
			return c
		}
		return strings.Compare(a[0].Order, b[0].Order)
	})
	return runs
}

// fold gives each of the first n columns its value in the newest event that has one.
func (t *target) fold(run []*Event, n int, raw [][]byte) (*change, error) {
	c := &change{Event: run[len(run)-1], cells: make([]cell, n)}
	for _, e := range slices.Backward(run) {
		left, err := t.read(e, c.cells, raw)
		if err != nil {
			return nil, err
		} else if left == 0 {
			break
		}
	}
	c.key = t.rowKey(c.cells)
	return c, nil
}

// advance returns the changes that pass the version guard and have a row to change.
func (s *sqlSink) advance(ctx context.Context, tx *sql.Tx, changes []*change) ([]*change, error) {
	passed, err := s.engine.advance(ctx, tx, s.table, changes)
	if err != nil {
		return nil, err
	}
	t := s.target
	for _, c := range passed {
		switch {
		case c.stored == nil && c.deleted, c.key != nil && bytes.Equal(c.key, c.stored):
		case c.stored == nil:
			return nil, rejected(fmt.Errorf("the event has no value for the key of table %s (%s)", t, t.keyNames()))
		// A delete may have zeros in place of the old values.
		case c.key != nil && !c.deleted, !t.setKey(c.cells, string(c.stored)):
			return nil, rejected(fmt.Errorf("the event's key (%s) is %.100q, but its order's row in table %s has %.100q; a key cannot change",
				t.keyNames(), c.key, t, c.stored))
		}
	}
	return slices.DeleteFunc(passed, func(c *change) bool { return c.stored == nil }), nil
}

// errSharedRow explains a duplicate row_key.
func errSharedRow(versions *table) error {
	return fmt.Errorf("another order has the row with this key in table %q; its key must tell all orders apart, and so all tenants", versions.target)
}

// byColumns groups the changes that set the same columns.
func byColumns(changes []*change) [][]*change {
	groups := map[string]*[]*change{}
	var mask []byte
	for _, c := range changes {
		mask = mask[:0]
		for _, cell := range c.cells {
			mask = append(mask, booleanText(cell.set)...)
		}
		group := groups[string(mask)]
		if group == nil {
			group = new([]*change)
			groups[string(mask)] = group
		}
		*group = append(*group, c)
	}
	return pluck(slices.Sorted(maps.Keys(groups)), func(mask string) []*change { return *groups[mask] })
}

// names returns the quoted names of some of the mapped columns.
func (t *target) names(columns []int) []string {
	return pluck(columns, func(i int) string { return t.mapped[i].quoted })
}

// keyColumns returns the numbers of the key's.
func (t *target) keyColumns() []int {
	columns := make([]int, t.keyed)
	for i := range columns {
		columns[i] = i
	}
	return columns
}

// mayUpsert reports whether rows with only these columns can be inserted, which an upsert checks even if they exist.
// A single partial row is not upserted, so that the halving of a failed batch finds no fault with a row that lacks
// only what a constraint wants.
func (t *target) mayUpsert(columns []int, rows int) bool {
	for i, c := range t.mapped {
		if !slices.Contains(columns, i) && (c.required() || rows == 1) {
			return false
		}
	}
	return true
}

// lookAtTarget reports whether earlier owners have left anything that counts, and whether the user's table has rows.
// Versions whose rows are all gone count for nothing.
func (s *sqlSink) lookAtTarget(ctx context.Context, tx *sql.Tx, versioned bool) (left, filled bool, err error) {
	live := "FALSE"
	if versioned {
		live = "EXISTS (SELECT 1 FROM " + s.table.String() + " WHERE NOT deleted)"
	}
	var expected bool
	err = tx.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM "+s.target.String()+"), "+live).Scan(&filled, &expected)
	return versioned && (filled || !expected), filled, err
}

// forgetIfEmptied lets an owner that has yet to deliver fill a table that was emptied after an earlier run.
func (s *sqlSink) forgetIfEmptied(ctx context.Context, tx *sql.Tx) error {
	left, _, err := s.lookAtTarget(ctx, tx, true)
	if err != nil || left {
		return err
	}
	return s.forgetVersions(ctx, tx)
}

func (s *sqlSink) forgetVersions(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, "DELETE FROM "+s.table.String())
	return err
}
