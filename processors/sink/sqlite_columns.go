package sink

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"

	sqlite3 "modernc.org/sqlite/lib"
)

func (*sqliteFile) valueType(c foundColumn) valueType {
	t, _, _ := parseType(c.base)
	t.padded, t.bits = false, 64
	switch t.family {
	case otherFamily, arrayFamily, textFamily:
		t.family, t.size = textFamily, -1
		if strings.Contains(c.base, "int") { // the rule of its affinity
			t.family = integerFamily
		}
	case timeFamily, clockFamily:
		t.size, t.zoned = 6, false
	case decimalFamily:
		if t.size < 0 {
			t.size = 30 // it keeps no zeros at the end
		}
	}
	return t
}

// readBack hides the declared type, by which the driver would parse times.
func (*sqliteFile) readBack(c *mappedColumn) string { return "+" + c.quoted }

// values returns some of a change's cells, for an engine that takes rows one by one.
func (t *target) values(columns []int, c *change) []any {
	return pluck(columns, func(i int) any {
		text := c.cells[i].text
		switch family := t.mapped[i].family; {
		case text == nil:
			return nil
		case family == bytesFamily:
			decoded, _ := hex.AppendDecode([]byte{}, text) // fromText wrote it
			return decoded
		case family == integerFamily, family == booleanFamily:
			// MySQL would compare a text with a number as two doubles.
			if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
				return n
			} else if n, err := strconv.ParseUint(string(text), 10, 64); err == nil && t.dialect.mysql {
				return n
			}
		case family == floatFamily:
			n, _ := strconv.ParseFloat(string(text), t.mapped[i].size) // fromText wrote it
			if n-n == 0 {                                              // neither engine has the others
				return n
			}
		}
		return string(text)
	})
}

// versionRow returns a change's values for the table of versions.
func versionRow(versions *table, c *change) []any {
	if c.key == nil {
		return append(versions.row(c.Event), c.deleted, nil)
	}
	return append(versions.row(c.Event), c.deleted, string(c.key))
}

func (*sqliteFile) advance(ctx context.Context, tx *sql.Tx, t *table, changes []*change) (passed []*change, err error) {
	upsert, err := tx.PrepareContext(ctx, t.insertFrom("VALUES "+t.dialect.tuples(1, len(t.columns)))+" RETURNING row_key")
	if err != nil {
		return nil, err
	}
	defer upsert.Close()
	for _, c := range changes {
		var key sql.NullString
		switch err := upsert.QueryRowContext(ctx, versionRow(t, c)...).Scan(&key); {
		case errors.Is(err, sql.ErrNoRows):
			continue
		case sqliteCode(err) == sqlite3.SQLITE_CONSTRAINT:
			return nil, rejected(errSharedRow(t))
		case err != nil:
			return nil, err
		case key.Valid:
			c.stored = []byte(key.String)
		}
		passed = append(passed, c)
	}
	return passed, nil
}

// exactKey returns the condition for the row whose key is a statement's first values, whatever its collation.
func exactKey(t *target) string {
	keys := t.names(t.keyColumns())
	for i, name := range keys {
		keys[i] = fmt.Sprintf("%s = $%d AND %[1]s = $%[2]d COLLATE BINARY", name, i+1)
	}
	return strings.Join(keys, " AND ")
}

func (*sqliteFile) putRows(ctx context.Context, tx *sql.Tx, t *target, columns []int, changes []*change) error {
	names := t.names(columns)
	set := []string{names[0] + " = " + names[0]}
	if len(names) > t.keyed {
		set = nil
	}
	for i := t.keyed; i < len(names); i++ {
		set = append(set, names[i]+" = "+t.dialect.param(i+1))
	}
	// OR ABORT overrides a constraint that says to ignore a row, or to replace another.
	update, err := tx.PrepareContext(ctx, fmt.Sprintf("UPDATE OR ABORT %s SET %s WHERE %s", t, strings.Join(set, ", "), exactKey(t)))
	if err != nil {
		return err
	}
	defer update.Close()
	insert, err := tx.PrepareContext(ctx, fmt.Sprintf("INSERT OR ABORT INTO %s (%s) VALUES %s", t, strings.Join(names, ", "), t.dialect.tuples(1, len(names))))
	if err != nil {
		return err
	}
	defer insert.Close()
	for _, c := range changes {
		values := t.values(columns, c)
		result, err := update.ExecContext(ctx, values...)
		if err != nil {
			return err
		}
		if updated, _ := result.RowsAffected(); updated > 0 { // this driver always knows
			continue
		}
		if _, err := insert.ExecContext(ctx, values...); err != nil {
			return err
		}
	}
	return nil
}

func (*sqliteFile) deleteRows(ctx context.Context, tx *sql.Tx, t *target, changes []*change) error {
	statement := fmt.Sprintf("DELETE FROM %s WHERE %s", t, exactKey(t))
	for _, c := range changes {
		if _, err := tx.ExecContext(ctx, statement, t.values(t.keyColumns(), c)...); err != nil {
			return err
		}
	}
	return nil
}
