package debezium

import (
	"bytes"
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/stages/sequencer"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/rekey"
	"github.com/orderly/orderly/test/servers"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// shop is a database whose table orders Debezium reads into a pipeline's source.
type shop struct {
	*stagetest.Pipeline
	t                  *testing.T
	server             *servers.Postgres
	db                 *pgx.Conn
	classpath, offsets string
}

func openShop(t *testing.T) *shop {
	s := &shop{t: t, server: testenv.OwnPostgres(t), Pipeline: stagetest.New(t, 3), offsets: filepath.Join(t.TempDir(), "offsets")}
	pom, err := os.ReadFile("testdata/pom.xml")
	check(t, err)
	s.classpath, err = servers.Classpath(t.Context(), pom)
	check(t, err)
	s.connect()
	s.run("ALTER SYSTEM SET wal_level = logical")
	check(t, s.server.Stop())
	check(t, s.server.Start(t.Context()))
	s.connect()
	return s
}

func (s *shop) connect() {
	var err error
	s.db, err = pgx.Connect(s.t.Context(), s.server.URL())
	check(s.t, err)
}

func (s *shop) run(statements ...string) {
	s.t.Helper()
	for _, statement := range statements {
		_, err := s.db.Exec(s.t.Context(), statement)
		check(s.t, err)
	}
}

func (s *shop) holds(condition string) (ok bool) {
	check(s.t, s.db.QueryRow(s.t.Context(), "SELECT "+condition).Scan(&ok))
	return ok
}

// startConnector returns a function that kills it.
func (s *shop) startConnector(settings ...string) func() {
	_, port, err := net.SplitHostPort(s.server.Addr())
	check(s.t, err)
	java := exec.Command("java", slices.Concat([]string{
		"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", s.classpath, "testdata/Connector.java",
		"test.brokers=" + strings.Join(s.Conn.Brokers, ","), "test.topic=" + s.Source,
		"name=shop", "topic.prefix=shop", "connector.class=io.debezium.connector.postgresql.PostgresConnector", "plugin.name=pgoutput",
		"database.hostname=127.0.0.1", "database.port=" + port, "database.user=postgres", "database.password=unused", "database.dbname=postgres",
		"offset.storage.file.filename=" + s.offsets, "offset.flush.interval.ms=0", "poll.interval.ms=20",
		"signal.data.collection=public.signals", "decimal.handling.mode=string",
	}, settings)...)
	java.Stdout, java.Stderr = s.t.Output(), s.t.Output()
	_, err = java.StdinPipe()
	check(s.t, err)
	check(s.t, java.Start())
	kill := func() {
		_ = java.Process.Kill() // it may be dead already
		_ = java.Wait()
	}
	s.t.Cleanup(kill)
	return kill
}

// awaitSource waits until some number of the source's records have a text.
func (s *shop) awaitSource(count int, text string) {
	testenv.Eventually(s.t, fmt.Sprintf("%d records with %s", count, text), func() bool {
		return len(slices.DeleteFunc(s.Read(s.Source), func(r *kgo.Record) bool { return !bytes.Contains(r.Value, []byte(text)) })) >= count
	})
}

func TestACopyFollowsARealConnectorThroughARestartAndDeletes(t *testing.T) {
	t.Parallel()
	const table = "CREATE TABLE orders (id bigint PRIMARY KEY, shop_id int NOT NULL, status text NOT NULL, total numeric(10,2), changed timestamptz, note text, parts int[], until timestamp(3))"
	s := openShop(t)
	s.run(table, "CREATE TABLE signals (id text PRIMARY KEY, type text NOT NULL, data text)",
		"INSERT INTO orders SELECT n, n % 3 + 1, 'new', n * 1.25, now() FROM generate_series(1, 40) n")
	url := testenv.Postgres(t)
	copied, err := sql.Open("pgx", url)
	check(t, err)
	defer copied.Close()
	_, err = copied.ExecContext(t.Context(), table)
	check(t, err)
	sequencing := s.Start(parse[rekey.Config](s.Pipeline, "--config", "rekey.yaml", "--source", s.Source))
	applying := s.Start(parse[apply.Config](s.Pipeline, "--config", "apply.yaml", "--sink", url))

	// The connector stores its offset up to the first change after the snapshot.
	kill := s.startConnector("test.confirm=41", "key.converter.schemas.enable=false", "value.converter.schemas.enable=false")
	s.awaitSource(40, `"op":"r"`)
	snapshotted, _ := os.ReadFile(s.offsets) // it may have none yet
	s.run("UPDATE orders SET status = 'confirmed' WHERE id = 1")
	testenv.Eventually(t, "the connector to store an offset from the log", func() bool {
		stored, _ := os.ReadFile(s.offsets)
		return !bytes.Equal(stored, snapshotted) && bytes.Contains(stored, []byte("lsn_proc")) && !bytes.Contains(stored, []byte("snapshot"))
	})
	s.run("UPDATE orders SET status = 'paid', changed = now() WHERE id % 2 = 0", "DELETE FROM orders WHERE id % 5 = 0",
		"INSERT INTO orders VALUES (10, 2, 'again')", "UPDATE orders SET id = 1007 WHERE id = 7",
		// More changes than an order's row remembers, back and forth in one transaction.
		"DO $$ BEGIN FOR n IN 1..90 LOOP UPDATE orders SET status = 'step ' || n % 2 WHERE id = 3; END LOOP; END $$",
		// Postgres keeps a large value apart, and leaves it out of a change that does not touch it.
		"UPDATE orders SET note = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n) WHERE id = 4",
		"UPDATE orders SET parts = (SELECT array_agg(hashint4(n)) FROM generate_series(1, 4000) n) WHERE id = 4",
		"UPDATE orders SET status = 'noted', until = '9999-12-31 23:59:59' WHERE id = 4")
	// The rows of a COPY share a position in the log.
	_, err = s.db.CopyFrom(t.Context(), pgx.Identifier{"orders"}, []string{"id", "shop_id", "status"},
		pgx.CopyFromSlice(20, func(i int) ([]any, error) { return []any{100 + i, 1, "imported"}, nil }))
	check(t, err)
	s.awaitSource(20, "imported")
	kill()

	testenv.Eventually(t, "the slot to be free", func() bool { return s.holds("NOT bool_or(active) FROM pg_replication_slots") })
	s.run("DELETE FROM orders WHERE id IN (2, 10, 101)", "UPDATE orders SET status = 'while down' WHERE id IN (3, 6)")
	s.startConnector("test.confirm=1000000") // and now each record comes with its schema
	s.awaitSource(2, "while down")
	s.run(`INSERT INTO signals VALUES ('again', 'execute-snapshot', '{"data-collections": ["public.orders"]}')`)
	var rows int
	check(t, s.db.QueryRow(t.Context(), "SELECT count(*) FROM orders").Scan(&rows))
	s.awaitSource(rows, `"snapshot":"incremental"`)
	s.run("DELETE FROM orders WHERE id = 8", "UPDATE orders SET status = 'last' WHERE id = 9")
	s.awaitSource(1, `"status":"last"`)
	sequencing.Drain()
	applying.Drain()

	const all = "SELECT string_agg(orders::text, E'\\n' ORDER BY id) FROM orders"
	var want, got string
	check(t, s.db.QueryRow(t.Context(), all).Scan(&want))
	check(t, copied.QueryRowContext(t.Context(), all).Scan(&got))
	if got != want {
		t.Errorf("the copy has\n%.3000s\nand the table\n%.3000s", got, want)
	}
	duplicates, tombstones := sequencing.Count(sequencer.CountDuplicates), sequencing.Count(intake.CountTombstones)
	if duplicates < 140 || tombstones == 0 {
		t.Errorf("%d duplicates and %d tombstones", duplicates, tombstones)
	}
	// Keys with a schema hash to other partitions, which leaves notes.
	if entries := slices.DeleteFunc(s.Quarantine(), func(e *formats.Quarantined) bool { return e.Reason == "" }); len(entries) > 0 {
		t.Errorf("%d are quarantined, the first as %s: %s", len(entries), entries[0].Reason, entries[0].Message)
	}
	if audit := stagetest.Command[tooltest.Audit](t, "", s.Flags("--sink", url)...); audit.Status != cli.Done {
		t.Errorf("%+v", audit)
	}
}
