package acceptance

import (
	"database/sql"
	"os"
	"path/filepath"
	"testing"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func TestStoredSQLite(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "orders.db")
	testStoredSQL(t, "sqlite:"+path, must(sql.Open("sqlite", path))(t), "sqlite.sql")
}

func TestStoredPostgres(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	testStoredSQL(t, url, must(sql.Open("pgx", url))(t), "postgres.sql")
}

// testStoredSQL starts from a dump of each mode's table, in which order a is at version 2 and order b at 1.
// Their first versions come again, and must be known, and version 2 of b is new.
func testStoredSQL(t *testing.T, url string, db *sql.DB, dump string) {
	defer db.Close()
	ctx := t.Context()
	must(db.ExecContext(ctx, string(must(os.ReadFile(filepath.Join(fixtures, dump)))(t))))(t)
	const events = `{"tenant_id":"acme","order_id":"a","version":1}
{"tenant_id":"acme","order_id":"b","version":1}
{"tenant_id":"acme","order_id":"b","version":2}`
	for _, mode := range []string{"--sql-mode=latest", "--sql-mode=events", "--sql-statement=INSERT INTO effects VALUES (@order, @version)"} {
		if r := stagetest.Command[tooltest.Run](t, events, "-", "--sink", url, "--share", mode); r.Status != cli.Done {
			t.Fatalf("%s: %+v", mode, r)
		}
	}
	jobs := must(sink.New(sink.Config{URL: url, Mode: sink.Jobs}))(t)
	defer jobs.Close()
	must(jobs.Open(ctx, sink.Stream{Pipeline: "orders", Applier: "billing", JSON: true, Jobs: true}))(t)
	check(t, jobs.Write(ctx, []sink.Event{{Key: "billing:1", Payload: []byte("0")}, {Key: "billing:2", Payload: []byte("2")}}))

	for query, want := range map[string][]string{
		"SELECT order_id || version FROM orderly_orders ORDER BY 1":                    {"a2", "b2"},
		"SELECT order_id || version FROM orderly_orders_events ORDER BY order_id, seq": {"a1", "a2", "b1", "b2"},
		"SELECT order_id || version FROM effects ORDER BY 1":                           {"a1", "a2", "b1", "b2"},
		"SELECT payload FROM orderly_orders_jobs ORDER BY idempotency_key":             {"1", "2"},
	} {
		rows, err := db.QueryContext(ctx, query)
		check(t, err)
		var got []string
		for rows.Next() {
			got = append(got, "")
			check(t, rows.Scan(&got[len(got)-1]))
		}
		check(t, rows.Err())
		equal(t, got, want)
	}
}
