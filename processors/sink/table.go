package sink

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/selectors"
)

// The most bytes of the texts in keys, for an engine that must be told. InnoDB allows 3072 in one key.
const (
	nameBytes = 320
	keyBytes  = 2400
)

// typeColumn has the event's type, in a table whose payloads do not.
const typeColumn = "event_type"

type column struct {
	name, kind, options string
	// generated is true when the database supplies the value.
	generated bool
	// value gives an event's, for an engine that takes rows one by one.
	value func(e *Event) any
}

// table is one that a SQL sink owns. In mode Columns it has the versions of the rows in the user's.
type table struct {
	dialect dialect
	name    []string
	// target is the name of the user's table, in mode Columns.
	target  string
	stream  Stream
	mode    Mode
	columns []column
	// key is the definition's table constraints, and unique the columns by which an insert is idempotent.
	key    string
	unique []string
	// versionKind and payloadKind are the types of the two columns that vary with the stream.
	versionKind, payloadKind string
	// replaying lets the version that a row has pass the guard again.
	replaying bool
}

func tableName(c Config, pipeline string, d dialect) ([]string, error) {
	name := []string{"orderly_" + pipeline + map[Mode]string{Events: "_events", Jobs: "_jobs", Statement: "_applied"}[c.Mode]}
	if c.Table != "" {
		name = strings.Split(c.Table, ".")
	}
	if len(name) > 2 || slices.Contains(name, "") || strings.ContainsAny(c.Table, "\x00\""+d.nameQuote) {
		return nil, fmt.Errorf("--sql-table is %q; write TABLE or SCHEMA.TABLE, without quotes", c.Table)
	}
	for _, part := range name {
		// Postgres would cut the name short, and two pipelines could then share a table.
		if len(part) > d.maxName {
			return nil, fmt.Errorf("the name %q is longer than the database's limit of %d bytes; give a shorter --sql-table", part, d.maxName)
		}
	}
	return name, nil
}

// versionsName names the table with the versions of a user's table.
func versionsName(target string, d dialect) string {
	const prefix = "orderly__versions_"
	if len(prefix+target) > d.maxName {
		return prefix + strings.TrimPrefix(digest(target), "sha256-")
	}
	return prefix + target
}

func newTable(c Config, stream Stream, d dialect) (*table, error) {
	name, err := tableName(c, stream.Pipeline, d)
	if err != nil {
		return nil, err
	}
	t := &table{dialect: d, name: name, stream: stream, mode: c.Mode, versionKind: d.text, payloadKind: d.bytes}
	if stream.IntegerVersions {
		t.versionKind = d.integer
	}
	if stream.JSON {
		t.payloadKind = d.json
	}
	id := func(name string, size int, value func(*Event) any) column {
		return column{name: name, kind: d.keyKind(size), options: d.bytewise + "NOT NULL", value: value}
	}
	order := []column{
		id("tenant_id", selectors.MaxField, func(e *Event) any { return e.Tenant }),
		id("order_id", selectors.MaxField, func(e *Event) any { return e.Order }),
		{name: "version", kind: t.versionKind, options: "NOT NULL", value: func(e *Event) any { return e.Version }},
		id("version_rank", keyBytes, func(e *Event) any { return e.Rank }),
		{name: "version_tie", kind: d.integer, options: "NOT NULL", value: func(e *Event) any { return e.Tie }},
	}
	payload := column{name: "payload", kind: t.payloadKind, value: stream.sqlPayload}
	origin := column{name: "origin", kind: d.text, options: "NOT NULL", value: func(e *Event) any { return e.Origin }}
	key := id("idempotency_key", keyBytes, func(e *Event) any { return e.Key })
	applier := func(*Event) any { return t.stream.Applier }
	appliedAt := column{name: "applied_at", kind: d.time, options: "NOT NULL DEFAULT " + d.now, generated: true}

	t.unique = []string{"tenant_id", "order_id"}
	switch c.Mode {
	case Latest:
		t.columns = append(order, payload, origin)
	case Columns:
		t.target = name[len(name)-1]
		t.name = t.named(versionsName(t.target, d))
		t.columns = append(order, origin,
			column{name: "deleted", kind: "boolean", options: "NOT NULL"},
			column{name: "row_key", kind: d.keyKind(keyBytes), options: d.bytewise})
		t.dialect.tableOptions += d.roomy
		if d.mysql {
			t.columns = append(t.columns, column{name: "writer", kind: d.integer, options: "NOT NULL"})
		}
	case Events:
		key.options += " " + d.eventKey
		t.columns = append(order, payload, origin, key, column{name: "seq", kind: d.integer, options: d.serial, generated: true})
		t.unique = []string{key.name}
	case Jobs:
		t.columns = []column{key, id("work_group", nameBytes, applier), payload, origin, appliedAt}
		t.unique = []string{key.name}
	case Statement:
		pipeline := func(*Event) any { return t.stream.Pipeline }
		t.columns = []column{id("pipeline", nameBytes, pipeline), id("applier", nameBytes, applier), key, appliedAt}
		t.unique = []string{"pipeline", "applier", key.name}
	}
	t.key = "PRIMARY KEY (" + strings.Join(t.unique, ", ") + ")"
	if c.Mode == Events {
		t.key = "UNIQUE (tenant_id, order_id, seq)"
	}
	return t, nil
}

// addType gives a table of events the column for their type, unless it exists without one.
func (t *table) addType(found []foundColumn) {
	wanted := t.stream.TypeInHeader && (t.mode == Latest || t.mode == Events)
	if wanted && (len(found) == 0 || findColumn(found, typeColumn) >= 0) {
		t.columns = append(t.columns, column{name: typeColumn, kind: t.dialect.text, value: func(e *Event) any { return textOrNull(e.Type) }})
	}
}

func (t *table) typed() bool { return t.columns[len(t.columns)-1].name == typeColumn }

func textOrNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// String returns the quoted name.
func (t *table) String() string { return t.dialect.quote(t.name...) }

// label returns the name that the user knows, without its schema.
func (t *table) label() string {
	if t.mode == Columns {
		return t.target
	}
	return t.name[len(t.name)-1]
}

// beside returns another table in the same schema, as yet with no columns.
func (t *table) beside(name string) *table { return &table{dialect: t.dialect, name: t.named(name)} }

func (t *table) named(name string) []string {
	return append(slices.Clone(t.name[:len(t.name)-1]), name)
}

func (t *table) definition() string {
	var parts []string
	for _, c := range t.columns {
		parts = append(parts, strings.TrimSpace(c.name+" "+c.kind+" "+c.options))
	}
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s, %s)%s", t, strings.Join(parts, ", "), t.key, t.dialect.tableOptions)
}

// written returns the names of the columns that an insert fills.
func (t *table) written() []string {
	var names []string
	for _, c := range t.columns {
		if !c.generated {
			names = append(names, c.name)
		}
	}
	return names
}

// row returns an event's values for the columns that an event alone gives.
func (t *table) row(e *Event) []any {
	values := make([]any, 0, len(t.columns))
	for _, c := range t.columns {
		if c.value != nil {
			values = append(values, c.value(e))
		}
	}
	return values
}

// insertFrom returns the idempotent insert of the rows that source yields, for Postgres and SQLite.
func (t *table) insertFrom(source string) string {
	insert := fmt.Sprintf("INSERT INTO %s AS stored (%s) %s ON CONFLICT (%s) ", t, strings.Join(t.written(), ", "), source, strings.Join(t.unique, ", "))
	switch t.mode {
	case Events:
		return insert + "DO NOTHING"
	case Jobs, Statement:
		return insert + "DO NOTHING RETURNING idempotency_key"
	}
	set := pluck(t.written()[len(t.unique):], func(name string) string {
		if name == "row_key" {
			return "row_key = coalesce(stored.row_key, excluded.row_key)"
		}
		return name + " = excluded." + name
	})
	// The guard names its collation so that it holds in a table that the user made.
	insert += "DO UPDATE SET " + strings.Join(set, ", ") +
		" WHERE (excluded.version_rank " + t.dialect.bytewise + ", excluded.version_tie) " + t.guard() + " (stored.version_rank, stored.version_tie)"
	if t.guardsTies() {
		insert += samePartition
	}
	return insert
}

// foundColumn is a column of an existing table.
type foundColumn struct {
	name, kind string
	// base is the kind, with a domain or an enum resolved. cast is the type that Postgres is to read a text as.
	base, cast                     string
	nullable, defaulted, generated bool
}

// required reports whether an insert must give the column a value.
func (c foundColumn) required() bool { return !c.nullable && !c.defaulted && !c.generated }

func findColumn(found []foundColumn, name string) int {
	return slices.IndexFunc(found, func(c foundColumn) bool { return strings.EqualFold(c.name, name) })
}

func scanColumns(rows *sql.Rows, err error) ([]foundColumn, error) {
	var found []foundColumn
	err = scanRows(rows, err, func() error {
		var c foundColumn
		err := rows.Scan(&c.name, &c.kind, &c.base, &c.cast, &c.nullable, &c.defaulted, &c.generated)
		found = append(found, c)
		return err
	})
	return found, err
}

// scanRows calls scan for each row of a query, whose error it takes too.
func scanRows(rows *sql.Rows, err error, scan func() error) error {
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(); err != nil {
			return err
		}
	}
	return rows.Err()
}

// scanSet returns the texts of a query with one column.
func scanSet(rows *sql.Rows, err error) (map[string]bool, error) {
	set := map[string]bool{}
	return set, scanRows(rows, err, func() error {
		var text string
		err := rows.Scan(&text)
		set[text] = true
		return err
	})
}

// scanKeys returns the columns of each unique key, from rows of a key's name and a column.
func scanKeys(rows *sql.Rows, err error) ([][]string, error) {
	var keys [][]string
	var last string
	err = scanRows(rows, err, func() error {
		var key, name string
		err := rows.Scan(&key, &name)
		if key != last || keys == nil {
			keys, last = append(keys, nil), key
		}
		keys[len(keys)-1] = append(keys[len(keys)-1], name)
		return err
	})
	return keys, err
}

// matches refuses a table that would make every event look invalid, or would store it changed.
func (t *table) matches(found []foundColumn) error {
	for _, want := range t.columns {
		at := findColumn(found, want.name)
		if at < 0 {
			return fmt.Errorf("it has no column %s", want.name)
		}
		if !strings.EqualFold(found[at].kind, want.kind) {
			return fmt.Errorf("its column %s is %s, not %s", want.name, found[at].kind, want.kind)
		}
	}
	written := t.written()
	for _, c := range found {
		if c.required() && !slices.Contains(written, c.name) {
			return fmt.Errorf("its column %q is NOT NULL and has no default", c.name)
		}
	}
	return nil
}

func (t *table) wrongShape(cause error) error {
	return fmt.Errorf("table %s does not fit --sql-mode %s: %w; choose another with --sql-table, or alter it to match: %s",
		t, t.mode, cause, t.definition())
}
