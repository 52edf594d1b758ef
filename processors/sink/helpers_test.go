package sink_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/testenv"
)

var orders = sink.Stream{Pipeline: "orders", Applier: "main", IntegerVersions: true, JSON: true}

func build(t testing.TB, c sink.Config) sink.Sink {
	t.Helper()
	s, err := sink.New(c)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func open(t testing.TB, c sink.Config, stream sink.Stream) sink.Sink {
	t.Helper()
	s := build(t, c)
	_, err := s.Open(t.Context(), stream)
	must(t, err)
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const transient = ""

// wantError checks an error's reason, and that its text holds each of the parts.
func wantError(t *testing.T, err error, reason string, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want reason %q", reason)
	}
	if got, _ := fault.Reason(err); got != reason {
		t.Errorf("reason is %q, want %q: %v", got, reason, err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("error lacks %q: %v", part, err)
		}
	}
}

// database is an empty database, with a connection of the test's own.
type database struct {
	*sql.DB
	url             string
	postgres, mysql bool
}

func connect(t testing.TB, driver, source, url string) database {
	db, err := sql.Open(driver, source)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return database{DB: db, url: url, postgres: driver == "pgx"}
}

func newPostgres(t testing.TB) database {
	url := testenv.Postgres(t)
	return connect(t, "pgx", url, url)
}

func newSQLite(t testing.TB) database {
	path := filepath.Join(t.TempDir(), "orders.db")
	return connect(t, "sqlite", path, "sqlite:"+path)
}

func newMySQL(t testing.TB) database { return mysqlAt(t, testenv.MySQL(t)) }

func mysqlAt(t testing.TB, url string) database {
	return database{DB: testenv.OpenMySQL(t, url), url: url, mysql: true}
}

var engines = map[string]func(testing.TB) database{"postgres": newPostgres, "sqlite": newSQLite, "mysql": newMySQL}

func onEachEngine(t *testing.T, test func(*testing.T, database)) {
	for name, fresh := range engines {
		t.Run(name, func(t *testing.T) { test(t, fresh(t)) })
	}
}

func (d database) exec(t testing.TB, statement string) {
	t.Helper()
	_, err := d.ExecContext(t.Context(), statement)
	must(t, err)
}

func (d database) column(ctx context.Context, query string, args ...any) ([][]byte, error) {
	if d.mysql {
		query = strings.NewReplacer("$1", "?", "$2", "?").Replace(query)
	}
	rows, err := d.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var values [][]byte
	for rows.Next() {
		var value []byte
		if err := rows.Scan(&value); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, rows.Err()
}

func (d database) want(t testing.TB, query string, want ...string) {
	t.Helper()
	got, err := d.column(t.Context(), query)
	must(t, err)
	if !slices.EqualFunc(got, want, func(g []byte, w string) bool { return string(g) == w }) {
		t.Errorf("%s gave %q, want %q", query, got, want)
	}
}

// pick returns whichever suits the engine. MySQL gets Postgres's unless it has its own.
func (d database) pick(postgres, sqlite string, mysql ...string) string {
	switch {
	case d.mysql && len(mysql) > 0:
		return mysql[0]
	case d.mysql, d.postgres:
		return postgres
	}
	return sqlite
}

// createOrders makes the default table by hand. In columns, %i is the engine's integer type.
func (d database) createOrders(t *testing.T, columns string) {
	definition := "CREATE TABLE orderly_orders (tenant_id text, order_id text, version_tie %i, origin text, payload " +
		d.pick("jsonb", "text", "longtext") + ", " + columns + ")"
	if d.mysql {
		definition = strings.NewReplacer("_id text", "_id varbinary(1024)", "_rank text", "_rank varbinary(2400)").Replace(definition)
	}
	d.exec(t, strings.ReplaceAll(definition, "%i", d.pick("bigint", "integer")))
}
