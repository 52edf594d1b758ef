package sink

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
)

func (*mySQL) valueType(c foundColumn) valueType {
	t, name, scale := parseType(c.base)
	switch {
	case name == "bit":
		t.family = integerFamily
	case name == "enum" || name == "set":
		t.check = amongMembers(c.base, name == "set")
	case name == "year":
		t.check = fullYear
	case t.family == floatFamily && scale >= 0:
		t.family, t.size = decimalFamily, scale
	case name == "float":
		t.size = 32
	case t.family == timeFamily || t.family == clockFamily:
		t.size = max(t.size, 0)
	case name == "varbinary":
		t.family = textFamily // the usual type for text that must compare by its bytes
	case t.family == otherFamily:
		t.family, t.size = textFamily, -1
	}
	return t
}

var (
	quotedMember    = regexp.MustCompile(`'(?:[^']|'')*'`)
	memberUnescapes = strings.NewReplacer("''", "'", `\\`, `\`, `\n`, "\n", `\r`, "\r", `\0`, "\x00")
)

// amongMembers takes only the members of an enum or a set, as its type spells them. MySQL would take a number for a
// member's position, and another case for the same.
func amongMembers(spelled string, several bool) func([]byte) ([]byte, error) {
	members := pluck(quotedMember.FindAllString(spelled, -1), func(quoted string) string { return memberUnescapes.Replace(quoted[1 : len(quoted)-1]) })
	return func(text []byte) ([]byte, error) {
		given := []string{string(text)}
		if several {
			given = strings.FieldsFunc(string(text), func(c rune) bool { return c == ',' })
		}
		if slices.ContainsFunc(given, func(name string) bool { return !slices.Contains(members, name) }) {
			return nil, errors.New("is not among its members")
		} else if !several {
			return text, nil
		}
		inOrder := slices.DeleteFunc(slices.Clone(members), func(name string) bool { return !slices.Contains(given, name) })
		return []byte(strings.Join(inOrder, ",")), nil
	}
}

// fullYear refuses a short year, whose century MySQL would guess.
func fullYear(text []byte) ([]byte, error) {
	if len(text) != 4 && string(text) != "0" {
		return nil, errors.New("is not a year of four digits")
	}
	return text, nil
}

func (*mySQL) readBack(c *mappedColumn) string {
	switch {
	case c.family == floatFamily:
		return c.quoted + " + 0e0" // a FLOAT is shown with six digits
	case strings.HasPrefix(c.base, "bit"):
		return c.quoted + " + 0"
	}
	return c.quoted
}

// advance marks the rows that it writes, since an upsert cannot say which those are.
func (*mySQL) advance(ctx context.Context, tx *sql.Tx, t *table, changes []*change) ([]*change, error) {
	mark := rand.Int64()
	rows := pluck(changes, func(c *change) []any { return append(versionRow(t, c), mark) })
	if _, err := insertRows(ctx, tx, t, t.written(), rows, ifNewer(t)); err != nil {
		return nil, err
	}
	type version struct {
		writer int64
		key    []byte
	}
	var row version
	stored := make(map[[2]string]version, len(changes))
	err := t.selectOrders(ctx, tx, pluck(changes, func(c *change) *Event { return c.Event }), "writer, row_key", []any{&row.writer, &row.key},
		func(order [2]string) { stored[order] = row })
	if err != nil {
		return nil, err
	}
	var passed []*change
	for _, c := range changes {
		v, ok := stored[[2]string{c.Tenant, c.Order}]
		if !ok {
			return nil, rejected(errSharedRow(t))
		} else if v.writer == mark {
			c.stored, passed = v.key, append(passed, c)
		}
	}
	return passed, nil
}

// inKeys returns the condition for the rows with the changes' keys, by their columns' collations, and its values.
func inKeys(t *target, changes []*change) (condition string, values []any) {
	for _, c := range changes {
		values = append(values, t.values(t.keyColumns(), c)...)
	}
	return fmt.Sprintf("(%s) IN (%s)", strings.Join(t.names(t.keyColumns()), ", "), t.dialect.tuples(len(changes), t.keyed)), values
}

// split parts the changes by whether the table has a row with exactly their key. A row whose key differs in case
// is another order's, and so is one that has the same value in another unique column.
func (m *mySQL) split(ctx context.Context, tx *sql.Tx, t *target, changes []*change) (present, missing []*change, err error) {
	for some := range slices.Chunk(changes, 256) {
		keys := map[string]bool{}
		condition, values := inKeys(t, some)
		err := t.scan(ctx, tx, m, t.keyed, " WHERE "+condition, values, func(cells []cell) error {
			keys[string(t.rowKey(cells))] = true
			return nil
		})
		if err != nil {
			return nil, nil, err
		}
		for _, c := range some {
			if keys[string(c.stored)] {
				present = append(present, c)
			} else {
				missing = append(missing, c)
			}
		}
	}
	return present, missing, nil
}

func (m *mySQL) putRows(ctx context.Context, tx *sql.Tx, t *target, columns []int, changes []*change) error {
	present, missing, err := m.split(ctx, tx, t, changes)
	if err != nil {
		return err
	}
	names := t.names(columns)
	row := func(c *change) []any { return t.values(columns, c) }
	switch others := names[t.keyed:]; {
	case len(others) == 0:
	case t.primary && t.mayUpsert(columns, len(present)): // the first key is the one whose duplicate is updated
		_, err = insertRows(ctx, tx, t.table, names, pluck(present, row), assignments(others, "%s = VALUES(%[1]s)"))
	default:
		update := fmt.Sprintf("UPDATE %s SET %s WHERE %s", t, assignments(others, "%s = ?"), t.dialect.equal(names[:t.keyed]...))
		for i := 0; i < len(present) && err == nil; i++ {
			values := row(present[i])
			_, err = tx.ExecContext(ctx, update, slices.Concat(values[t.keyed:], values[:t.keyed])...)
		}
	}
	if err != nil {
		return err
	}
	_, err = insertRows(ctx, tx, t.table, names, pluck(missing, row), "")
	return err
}

func (m *mySQL) deleteRows(ctx context.Context, tx *sql.Tx, t *target, changes []*change) error {
	present, _, err := m.split(ctx, tx, t, changes)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(present, 256) {
		condition, values := inKeys(t, some)
		if _, err := tx.ExecContext(ctx, fmt.Sprintf("DELETE FROM %s WHERE %s", t, condition), values...); err != nil {
			return err
		}
	}
	return nil
}
