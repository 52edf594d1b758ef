package sink

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

func (*postgres) valueType(c foundColumn) valueType {
	t, name, _ := parseType(c.base)
	t.bits = map[string]int{"smallint": 16, "integer": 32, "bigint": 64}[name]
	if name == "interval" && t.family == otherFamily {
		t.check = withUnit
	}
	if name == "real" && t.family == floatFamily {
		t.size = 32
	} else if t.size < 0 && (t.family == timeFamily || t.family == clockFamily) {
		t.size = 6
	}
	return t
}

// withUnit refuses a bare number for an interval. Postgres would read seconds, and Debezium sends microseconds.
func withUnit(text []byte) ([]byte, error) {
	if decimalNumber.Match(text) {
		return nil, errors.New("is a number with no unit (Debezium sends one with interval.handling.mode=string)")
	}
	return text, nil
}

func (*postgres) readBack(c *mappedColumn) string {
	if c.family == bytesFamily {
		return c.quoted
	}
	return c.quoted + "::text"
}

func (*postgres) advance(ctx context.Context, tx *sql.Tx, t *table, changes []*change) ([]*change, error) {
	source := "SELECT unnest($1::text[]), unnest($2::text[]), unnest($3::text[])::" + t.versionKind +
		", unnest($4::text[]), unnest($5::bigint[]), unnest($6::text[]), unnest($7::boolean[]), unnest($8::text[])"
	rows, err := tx.QueryContext(ctx, t.insertFrom(source)+" RETURNING tenant_id, order_id, row_key, xmax = 0",
		pluck(changes, func(c *change) string { return c.Tenant }),
		pluck(changes, func(c *change) string { return c.Order }),
		pluck(changes, func(c *change) string { return c.Version }),
		pluck(changes, func(c *change) string { return c.Rank }),
		pluck(changes, func(c *change) int64 { return c.Tie }),
		pluck(changes, func(c *change) string { return c.Origin }),
		pluck(changes, func(c *change) bool { return c.deleted }),
		pluck(changes, func(c *change) []byte { return c.key }))
	passed := make([]*change, 0, len(changes))
	var tenant, order string
	var key []byte
	var first bool
	into := []any{&tenant, &order, &key, &first}
	err = scanRows(rows, err, func() error {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		// The rows come back in the order in which they went in.
		at := slices.IndexFunc(changes, func(c *change) bool { return c.Order == order && c.Tenant == tenant })
		if at < 0 {
			return fmt.Errorf("table %s returned order %.100q out of turn", t, order)
		}
		changes[at].stored, changes[at].first = key, first
		passed, changes = append(passed, changes[at]), changes[at+1:]
		return nil
	})
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == "23505" {
		return nil, rejected(errSharedRow(t))
	}
	return passed, err
}

// unnestCells returns a query of the changes' cells, and its values. The casts have no length, since one that has
// would cut a text short.
func unnestCells(t *target, columns []int, changes []*change) (query string, arrays []any) {
	list := make([]string, len(columns))
	for n, i := range columns {
		c := &t.mapped[i]
		list[n] = fmt.Sprintf("unnest($%d::text[])::%s AS %s", n+1, c.cast, c.quoted)
		if c.family == bytesFamily {
			list[n] = fmt.Sprintf("decode(unnest($%d::text[]), 'hex') AS %s", n+1, c.quoted)
		}
		arrays = append(arrays, pluck(changes, func(c *change) []byte { return c.cells[i].text }))
	}
	return "SELECT " + strings.Join(list, ", "), arrays
}

// loose reports whether the database takes other bytes for the same text.
func loose(c mappedColumn) bool { return c.base == "citext" }

// sameRow returns the condition that a stored row has exactly the key of a given one.
func sameRow(t *target) string {
	return strings.Join(pluck(t.mapped[:t.keyed], func(c mappedColumn) string {
		if loose(c) {
			return fmt.Sprintf(`stored.%s = given.%[1]s AND stored.%[1]s::text COLLATE "C" = given.%[1]s::text`, c.quoted)
		}
		return fmt.Sprintf("stored.%s = given.%[1]s", c.quoted)
	}), " AND ")
}

func assignments(names []string, format string) string {
	return strings.Join(pluck(names, func(name string) string { return fmt.Sprintf(format, name) }), ", ")
}

// joinByKey runs a statement that joins the given rows to the table. The planner would read all of a table that
// was small when it last looked.
func joinByKey(ctx context.Context, tx *sql.Tx, statement string, arrays []any) (int64, error) {
	_, err := tx.ExecContext(ctx, `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_hashjoin', 'off', true),
		set_config('enable_mergejoin', 'off', true), set_config('jit', 'off', true)`)
	if err != nil {
		return 0, err
	}
	result, err := tx.ExecContext(ctx, statement, arrays...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

var errOccupied = errors.New("the table already has a row for a new order")

// putRows takes it that a new order has no row, until that proves wrong. A plain insert costs less than an upsert.
func (*postgres) putRows(ctx context.Context, tx *sql.Tx, t *target, columns []int, changes []*change) error {
	var fresh, rest []*change
	for _, c := range changes {
		if c.first && !t.occupied.Load() {
			fresh = append(fresh, c)
		} else {
			rest = append(rest, c)
		}
	}
	if len(fresh) > 0 {
		given, arrays := unnestCells(t, columns, fresh)
		_, err := tx.ExecContext(ctx, insertInto(t, columns)+given, arrays...)
		// Class 23 is any constraint: a row that exists may need less than a new one.
		if e, ok := errors.AsType[*pgconn.PgError](err); ok && strings.HasPrefix(e.Code, "23") {
			t.occupied.Store(true)
			return errOccupied
		} else if err != nil || len(rest) == 0 {
			return err
		}
	}
	return mergeRows(ctx, tx, t, columns, rest)
}

func insertInto(t *target, columns []int) string {
	return fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE ", t, strings.Join(t.names(columns), ", "))
}

func mergeRows(ctx context.Context, tx *sql.Tx, t *target, columns []int, changes []*change) error {
	given, arrays := unnestCells(t, columns, changes)
	names := t.names(columns)
	keys, others := names[:t.keyed], names[t.keyed:]
	insert := insertInto(t, columns)
	if len(others) > 0 && t.mayUpsert(columns, len(changes)) && !slices.ContainsFunc(t.mapped[:t.keyed], loose) {
		_, err := tx.ExecContext(ctx, fmt.Sprintf("%s%s ON CONFLICT (%s) DO UPDATE SET %s",
			insert, given, strings.Join(keys, ", "), assignments(others, "%s = excluded.%[1]s")), arrays...)
		return err
	}
	if len(others) > 0 {
		updated, err := joinByKey(ctx, tx, fmt.Sprintf("UPDATE %s AS stored SET %s FROM (%s) given WHERE %s",
			t, assignments(others, "%s = given.%[1]s"), given, sameRow(t)), arrays)
		if err != nil || updated == int64(len(changes)) {
			return err
		}
	}
	_, err := joinByKey(ctx, tx, fmt.Sprintf("%sSELECT * FROM (%s) given WHERE NOT EXISTS (SELECT FROM %s stored WHERE %s)", insert, given, t, sameRow(t)), arrays)
	return err
}

func (*postgres) deleteRows(ctx context.Context, tx *sql.Tx, t *target, changes []*change) error {
	given, arrays := unnestCells(t, t.keyColumns(), changes)
	_, err := joinByKey(ctx, tx, fmt.Sprintf("DELETE FROM %s AS stored USING (%s) given WHERE %s", t, given, sameRow(t)), arrays)
	return err
}
