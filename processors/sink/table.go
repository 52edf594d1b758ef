package sink

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// dialect is an engine's words for what a table needs.
type dialect struct {
	text, integer, json, bytes, time string
	// bytewise is the collation that compares bytes.
	bytewise string
	// serial makes an integer column count the inserted rows, and eventKey makes the key beside it unique.
	serial, eventKey string
	// maxName is the most bytes that the engine keeps of a name.
	maxName int
}

type column struct {
	name, kind, options string
	// generated is true when the database supplies the value.
	generated bool
}

// table is the one table that a SQL sink owns.
type table struct {
	name    pgx.Identifier
	stream  Stream
	mode    Mode
	columns []column
	// key is the definition's table constraint, and conflict the clause that makes an insert idempotent.
	key, conflict string
	// versionKind and payloadKind are the types of the two columns that vary with the stream.
	versionKind, payloadKind string
}

func tableName(c Config, pipeline string, d dialect) (pgx.Identifier, error) {
	name := pgx.Identifier{"orderly_" + pipeline + map[Mode]string{Events: "_events", Jobs: "_jobs", Statement: "_applied"}[c.Mode]}
	if c.Table != "" {
		name = strings.Split(c.Table, ".")
	}
	if len(name) > 2 || slices.Contains(name, "") || strings.ContainsAny(c.Table, "\x00\"") {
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

func newTable(c Config, stream Stream, d dialect) (*table, error) {
	name, err := tableName(c, stream.Pipeline, d)
	if err != nil {
		return nil, err
	}
	t := &table{name: name, stream: stream, mode: c.Mode, versionKind: d.text, payloadKind: d.bytes}
	if stream.IntegerVersions {
		t.versionKind = d.integer
	}
	if stream.JSON {
		t.payloadKind = d.json
	}
	id := func(name string) column {
		return column{name: name, kind: d.text, options: "COLLATE " + d.bytewise + " NOT NULL"}
	}
	t.columns = []column{
		id("tenant_id"),
		id("order_id"),
		{name: "version", kind: t.versionKind, options: "NOT NULL"},
		id("version_rank"),
		{name: "version_tie", kind: d.integer, options: "NOT NULL"},
		{name: "payload", kind: t.payloadKind},
		{name: "origin", kind: d.text, options: "NOT NULL"},
	}
	appliedAt := column{name: "applied_at", kind: d.time, options: "NOT NULL DEFAULT CURRENT_TIMESTAMP", generated: true}
	switch c.Mode {
	case Latest:
		t.key = "PRIMARY KEY (tenant_id, order_id)"
		// The guard names its collation so that it holds in a table that the user made.
		t.conflict = `ON CONFLICT (tenant_id, order_id) DO UPDATE SET version = excluded.version,
			version_rank = excluded.version_rank, version_tie = excluded.version_tie,
			payload = excluded.payload, origin = excluded.origin
			WHERE (excluded.version_rank COLLATE ` + d.bytewise + `, excluded.version_tie) > (stored.version_rank, stored.version_tie)`
		if t.guardsTies() {
			t.conflict += samePartition
		}
	case Events:
		key := id("idempotency_key")
		key.options += " " + d.eventKey
		t.columns = append(t.columns, key, column{name: "seq", kind: d.integer, options: d.serial, generated: true})
		t.key = "UNIQUE (tenant_id, order_id, seq)"
		t.conflict = "ON CONFLICT (idempotency_key) DO NOTHING"
	case Jobs:
		t.columns = []column{
			id("idempotency_key"), id("work_group"),
			{name: "payload", kind: t.payloadKind},
			{name: "origin", kind: d.text, options: "NOT NULL"},
			appliedAt,
		}
		t.key = "PRIMARY KEY (idempotency_key)"
		t.conflict = "ON CONFLICT (idempotency_key) DO NOTHING RETURNING idempotency_key"
	case Statement:
		t.columns = []column{id("pipeline"), id("applier"), id("idempotency_key"), appliedAt}
		t.key = "PRIMARY KEY (pipeline, applier, idempotency_key)"
		t.conflict = "ON CONFLICT (pipeline, applier, idempotency_key) DO NOTHING RETURNING idempotency_key"
	}
	return t, nil
}

// String returns the quoted name. Both engines quote in the standard way.
func (t *table) String() string { return t.name.Sanitize() }

// beside returns the quoted name of another table in the same schema.
func (t *table) beside(name string) string { return t.named(name).Sanitize() }

func (t *table) named(name string) pgx.Identifier {
	return append(slices.Clone(t.name[:len(t.name)-1]), name)
}

func (t *table) definition() string {
	var parts []string
	for _, c := range t.columns {
		parts = append(parts, strings.TrimSpace(c.name+" "+c.kind+" "+c.options))
	}
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s, %s)", t, strings.Join(parts, ", "), t.key)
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

// insertFrom returns the idempotent insert of the rows that source yields.
func (t *table) insertFrom(source string) string {
	return fmt.Sprintf("INSERT INTO %s AS stored (%s) %s %s", t, strings.Join(t.written(), ", "), source, t.conflict)
}

// foundColumn is a column of an existing table. A required one has no default and cannot be NULL.
type foundColumn struct {
	name, kind string
	required   bool
}

func scanColumns(rows *sql.Rows, err error) ([]foundColumn, error) {
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var found []foundColumn
	for rows.Next() {
		var c foundColumn
		if err := rows.Scan(&c.name, &c.kind, &c.required); err != nil {
			return nil, err
		}
		found = append(found, c)
	}
	return found, rows.Err()
}

// matches refuses a table that would make every event look invalid, or would store it changed.
func (t *table) matches(found []foundColumn) error {
	for _, want := range t.columns {
		at := slices.IndexFunc(found, func(c foundColumn) bool { return c.name == want.name })
		if at < 0 {
			return fmt.Errorf("it has no column %s", want.name)
		}
		if !strings.EqualFold(found[at].kind, want.kind) {
			return fmt.Errorf("its column %s is %s, not %s", want.name, found[at].kind, want.kind)
		}
	}
	written := t.written()
	for _, c := range found {
		if c.required && !slices.Contains(written, c.name) {
			return fmt.Errorf("its column %q is NOT NULL and has no default", c.name)
		}
	}
	return nil
}

func (t *table) wrongShape(cause error) error {
	return fmt.Errorf("table %s does not fit --sql-mode %s: %w; choose another with --sql-table, or alter it to match: %s",
		t, t.mode, cause, t.definition())
}
