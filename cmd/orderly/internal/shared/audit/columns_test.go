package audit_test

import (
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// database returns an empty one's URL, and a way to run statements in it.
func database(t *testing.T, engine string) (url string, execute func(...string)) {
	var db *sql.DB
	var err error
	switch engine {
	case "mysql":
		url = testenv.MySQL(t)
		db = testenv.OpenMySQL(t, url)
	case "pgx":
		url = testenv.Postgres(t)
		db, err = sql.Open(engine, url)
	default:
		url = sqlite(t, "").URL
		db, err = sql.Open(engine, strings.TrimPrefix(url, "sqlite:"))
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return url, func(statements ...string) {
		t.Helper()
		for _, statement := range statements {
			if _, err := db.Exec(statement); err != nil {
				t.Fatal(err)
			}
		}
	}
}

// life returns an order's events, each given as its type and its data.
func life(p *stagetest.Pipeline, order string, events ...string) (records []*kgo.Record) {
	for i, e := range events {
		kind, data, _ := strings.Cut(e, " ")
		records = append(records, p.Raw("acme", fmt.Sprintf(`{"tenant_id":"acme","order_id":%q,"version":%d,"type":%q,"data":{%s}}`, order, i+1, kind, data)))
	}
	return records
}

func TestFaultsPlantedInTheUsersTable(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{"sqlite", "pgx", "mysql"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			url, execute := database(t, engine)
			execute("CREATE TABLE t (id varchar(9) PRIMARY KEY, state text NOT NULL, total decimal(9,2), tags json, at timestamp(3) NULL, unused text, own text)")
			to := sink.Config{URL: url, Table: "t", Mapping: sink.Mapping{
				Columns: []string{"id=@order", "state=@type", "total=data.total", "tags=data.tags", "at=@time", "unused=data.unused"}, Deletes: []string{"erased"},
			}}
			p := stagetest.New(t, 2)
			for _, id := range strings.Fields("a b c d e") {
				p.Produce(life(p, id, `created "total":1.5,"tags":{"b":1.0, "a":2}`, `priced "total":"19.90"`, "shipped")...)
			}
			p.Produce(life(p, "gone", `created "total":1`, "erased")...)
			p.Produce(life(p, "back", `created "total":1`, "erased", "created")...)
			start(p, order.Dense, engine == "sqlite", apply.Config{Stage: p.Config, Sink: to}).Drain().Stop()
			check := func(want audit.Counts, statements ...string) {
				t.Helper()
				execute(statements...)
				expect(t, run(t, p, sink.Config{URL: url}), want)
			}
			want := audit.Counts{Records: 20, Delivered: 20}
			check(want, "UPDATE t SET own = 'the application may write this'")
			if notes := strings.Join(run(t, p, to).Outputs[0].Notes, "\n"); strings.Count(notes, "spelling") != 1 || !strings.Contains(notes, "unused=data.unused") {
				t.Errorf("the notes are %s", notes)
			}
			want.Altered = 6
			check(want, "UPDATE t SET state = 'priced' WHERE id = 'a'", "UPDATE t SET total = 1.5 WHERE id = 'b'", "UPDATE t SET tags = NULL WHERE id = 'c'",
				"UPDATE t SET unused = '' WHERE id = 'd'", "UPDATE t SET total = 1 WHERE id = 'back'", "INSERT INTO t (id, state) VALUES ('gone', 'created')")
			want.Delivered, want.Lost, want.NoSource = 17, 3, 1
			check(want, "UPDATE t SET id = 'stray' WHERE id = 'e'")

			execute("DROP TABLE t")
			if report := run(t, p, to); report.Clean || !strings.Contains(strings.Join(report.Needs, ""), "vanished") {
				t.Errorf("without the table: %+v", report)
			}
		})
	}
}

func TestTheUsersTableIsCaughtUpAfterARestore(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{"sqlite", "pgx", "mysql"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			url, execute := database(t, engine)
			execute("CREATE TABLE t (id varchar(9) PRIMARY KEY, total bigint, carrier text)")
			p := stagetest.New(t, 1)
			to := apply.Config{Stage: p.Config, Sink: sink.Config{URL: url, Table: "t", Mapping: sink.Mapping{
				Columns: []string{"id=@order"}, Row: "data", Deletes: []string{"erased"},
			}}}
			a, b := life(p, "a", `created "total":1`, `shipped "carrier":"ups"`), life(p, "b", `created "total":2`, "erased")
			p.Produce(a[0], b[0])
			start(p, order.Dense, false, to).Drain().Stop()
			tables := []string{"t", "orderly__versions_t", "orderly__positions"}
			for _, table := range tables {
				execute("CREATE TABLE saved_" + table + " AS SELECT * FROM " + table)
			}
			p.Produce(a[1], b[1])
			start(p, order.Dense, false, to).Drain().Stop()
			for _, table := range tables {
				execute("DELETE FROM "+table, "INSERT INTO "+table+" SELECT * FROM saved_"+table)
			}
			if report := run(t, p, to.Sink); report.Lost != 2 {
				t.Errorf("after the restore: %+v", report.Counts)
			}
			running := start(p, order.Dense, false, to)
			testenv.Eventually(t, "a clean audit", func() bool { return run(t, p, to.Sink).Clean })
			running.Stop()
		})
	}
}

func TestTypesThatAreLeftOutAreAccountedFor(t *testing.T) {
	t.Parallel()
	for _, output := range []string{"topic", "in place", "latest", "statement", "http"} {
		t.Run(output, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 1)
			p.Produce(life(p, "a", "viewed", "created", "viewed", "paid", "viewed")...)
			p.Produce(life(p, "b", "viewed")[0], life(p, "b", "viewed")[0])
			to := apply.Config{Stage: p.Config, Types: []string{"created", "paid"}}
			want := audit.Counts{Records: 7, Delivered: 2, LeftOut: 4, Duplicates: 1}
			var posts atomic.Int64
			var lose string
			url, execute := database(t, "sqlite")
			switch output {
			case "latest":
				to.Sink, lose = sink.Config{URL: url, Table: "t"}, "DELETE FROM t"
			case "statement":
				execute("CREATE TABLE seen (kind text CHECK (kind IN ('created', 'paid')) NOT NULL)")
				to.Sink, lose = sink.Config{URL: url, Table: "t", Statement: "INSERT INTO seen VALUES (@type)"}, "DELETE FROM t"
			case "http":
				server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { posts.Add(1) }))
				defer server.Close()
				to.Sink.URL, want.Delivered, want.Acknowledged = server.URL, 0, 2
			default:
				to.ToTopic = p.Output
			}
			start(p, order.Dense, output == "in place", to).Drain().Stop()
			if output == "http" {
				to.Sink = sink.Config{}
			}
			expect(t, run(t, p, to.Sink), want)
			if posts.Load() != want.Acknowledged {
				t.Errorf("the endpoint got %d events", posts.Load())
			}
			if lose == "" {
				return
			}
			// Events that an earlier --types left out stay accounted for, and those that it let through are missed.
			to.Types = nil
			start(p, order.Dense, false, to).Drain().Stop()
			execute(lose)
			want.Delivered, want.Lost = 0, 2
			expect(t, run(t, p, to.Sink), want)
		})
	}
}
