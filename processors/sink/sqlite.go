package sink

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"path/filepath"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

const sqliteInteger = "INTEGER"

type sqliteFile struct {
	config Config
	path   string
}

func newSQLite(c Config) (engine, error) {
	path := strings.TrimPrefix(c.URL, "sqlite:")
	switch {
	case path == "" || path == ":memory:" || strings.HasPrefix(path, "//") && !strings.HasPrefix(path, "///"):
		return nil, errors.New("--sink must name a file, as in sqlite:orders.db or sqlite:/var/lib/orders.db")
	case c.Password != "" || c.PasswordFile != "":
		return nil, errors.New("SQLite has no passwords; drop --sink-password and --sink-password-file")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("--sink: %w", err)
	}
	return &sqliteFile{c, path}, nil
}

func (f *sqliteFile) location() string { return "sqlite:" + f.path }

func (*sqliteFile) dialect() dialect {
	return dialect{
		text: "TEXT", integer: sqliteInteger, json: "TEXT", bytes: "BLOB", time: "TEXT",
		now: "CURRENT_TIMESTAMP", nameQuote: `"`, timeLayout: wallClock, token: sqliteToken,
		bytewise: "COLLATE BINARY ", serial: "PRIMARY KEY AUTOINCREMENT", eventKey: "UNIQUE", maxName: math.MaxInt,
	}
}

// A SQLite file has one writer at a time.
func (*sqliteFile) workers(int) int { return 1 }

func (f *sqliteFile) pool() (*sql.DB, error) {
	options := url.Values{
		// A transaction that began as a reader would fail at once on a busy file, instead of waiting.
		"_txlock": {"immediate"},
		"_pragma": {
			fmt.Sprintf("busy_timeout(%d)", f.config.Timeout.Milliseconds()),
			"journal_mode(WAL)", "synchronous(FULL)", "foreign_keys(ON)", "cache_size(-65536)",
		},
	}
	uri := url.URL{Scheme: "file", Path: filepath.ToSlash(f.path), RawQuery: options.Encode()}
	return sql.Open("sqlite", uri.String())
}

func (*sqliteFile) begin(ctx context.Context, db *sql.DB) (*sql.Tx, error) {
	tx, err := db.BeginTx(ctx, nil)
	if code := sqliteCode(err); code == sqlite3.SQLITE_CANTOPEN || code == sqlite3.SQLITE_NOTADB {
		return nil, fmt.Errorf("%w; --sink must name a SQLite database, or a new file in a writable directory", err)
	}
	return tx, err
}

// inSchema returns a table's name and its schema's.
func inSchema(t *table) []any {
	if len(t.name) == 2 {
		return []any{t.name[1], t.name[0]}
	}
	return []any{t.name[0], "main"}
}

func (*sqliteFile) describe(ctx context.Context, tx *sql.Tx, t *table) (*sql.Rows, error) {
	return tx.QueryContext(ctx, `SELECT name, type, lower(type), '', NOT "notnull", dflt_value IS NOT NULL OR pk AND type = 'INTEGER', hidden > 1
		FROM pragma_table_xinfo(?, ?)`, inSchema(t)...)
}

// keys reads the primary key apart, since one that is the row's id has no index.
func (*sqliteFile) keys(ctx context.Context, tx *sql.Tx, t *table) ([][]string, error) {
	return scanKeys(tx.QueryContext(ctx, `SELECT key, name FROM (
		SELECT '' AS key, name, pk AS place FROM pragma_table_info($1, $2) WHERE pk
		UNION ALL SELECT l.name, coalesce(i.name, ''), i.seqno FROM pragma_index_list($1, $2) l, pragma_index_info(l.name, $2) i
			WHERE l."unique" AND NOT l.partial AND l.origin <> 'pk') ORDER BY key, place`, inSchema(t)...))
}

func (*sqliteFile) vet(context.Context, *sql.Tx, *table) error { return nil }

func (*sqliteFile) create(ctx context.Context, tx *sql.Tx, t *table) error {
	_, err := tx.ExecContext(ctx, t.definition())
	return err
}

func (*sqliteFile) insert(ctx context.Context, tx *sql.Tx, t *table, events []*Event) error {
	width := len(t.written())
	insert, err := tx.PrepareContext(ctx, t.insertFrom("VALUES (?"+strings.Repeat(", ?", width-1)+")"))
	if err != nil {
		return err
	}
	defer insert.Close()
	for _, e := range events {
		if _, err := insert.ExecContext(ctx, t.row(e)...); err != nil {
			return err
		}
	}
	return nil
}

func (*sqliteFile) insertJobs(ctx context.Context, tx *sql.Tx, t *table, jobs []*Event) (map[string]bool, error) {
	// Payloads travel as hex, like claim's keys. A job's key and origin are ASCII.
	list, err := json.Marshal(pluck(jobs, func(e *Event) [3]*string {
		row := [3]*string{&e.Key, nil, &e.Origin}
		if body := t.stream.body(e); body != nil {
			row[1] = new(fmt.Sprintf("%x", body))
		}
		return row
	}))
	if err != nil {
		return nil, err
	}
	source := "SELECT value ->> 0, ?, CAST(unhex(value ->> 1) AS " + t.payloadKind + "), value ->> 2 FROM json_each(?) WHERE true"
	return scanSet(tx.QueryContext(ctx, t.insertFrom(source), t.stream.Applier, string(list)))
}

func (*sqliteFile) claim(ctx context.Context, tx *sql.Tx, t *table, keys []string) (map[string]bool, error) {
	// Keys travel as hex because JSON would alter one that is not UTF-8.
	list, err := json.Marshal(pluck(keys, func(key string) string { return fmt.Sprintf("%x", key) }))
	if err != nil {
		return nil, err
	}
	// Without a WHERE, SQLite reads ON CONFLICT as the start of a join condition.
	source := "SELECT ?, ?, CAST(unhex(value) AS TEXT) FROM json_each(?) WHERE true"
	return scanSet(tx.QueryContext(ctx, t.insertFrom(source), t.stream.Pipeline, t.stream.Applier, string(list)))
}

func (f *sqliteFile) check(ctx context.Context, db *sql.DB, s *statement) error {
	tx, err := f.begin(ctx, db)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // A connection that cannot roll back is discarded.
	_, err = tx.ExecContext(ctx, "EXPLAIN "+s.text, make([]any, len(s.parameters))...)
	switch {
	case err == nil, f.blame(err) == theEvent, sqliteCode(err) == sqlite3.SQLITE_CONSTRAINT:
		return nil
	case sqliteCode(err) == sqlite3.SQLITE_OK && ctx.Err() == nil:
		// The driver found a parameter that it has no value for.
		return misconfigured(err)
	}
	return err
}

// sqliteStates gives SQLite's errors the SQLSTATE codes that Postgres has for them.
var sqliteStates = map[int]string{
	sqlite3.SQLITE_CONSTRAINT_NOTNULL: "23502", sqlite3.SQLITE_CONSTRAINT_FOREIGNKEY: "23503",
	sqlite3.SQLITE_CONSTRAINT_UNIQUE: "23505", sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY: "23505",
	sqlite3.SQLITE_CONSTRAINT_CHECK: "23514", sqlite3.SQLITE_CONSTRAINT_TRIGGER: "P0001",
}

func (f *sqliteFile) blame(err error) culprit {
	if e, ok := errors.AsType[*sqlite.Error](err); ok && f.config.retriesState(sqliteStates[e.Code()]) {
		return circumstances
	}
	switch sqliteCode(err) {
	case sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG:
		return theEvent
	case sqlite3.SQLITE_ERROR:
		// These data errors have no code of their own.
		if text := err.Error(); strings.Contains(text, "malformed JSON") || strings.Contains(text, "integer overflow") {
			return theEvent
		}
		return theSetup
	case sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_NOTADB:
		return theSetup
	}
	return circumstances
}

// sqliteCode returns err's primary result code, and SQLITE_OK if it is not SQLite's.
func sqliteCode(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code() & 0xff
	}
	return sqlite3.SQLITE_OK
}
