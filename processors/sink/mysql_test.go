package sink_test

import (
	"context"
	"database/sql"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/sink/sinktest"
	"github.com/orderly/orderly/test/testenv"
)

func TestTheServersOwnSettingsChangeNothing(t *testing.T) {
	t.Parallel()
	server := testenv.OwnMariaDB(t, "--sql-mode=ORACLE,NO_BACKSLASH_ESCAPES,EMPTY_STRING_IS_NULL,PAD_CHAR_TO_FULL_LENGTH", "--autocommit=0",
		"--character-set-server=latin1", "--skip-character-set-client-handshake", "--default-time-zone=+05:00", "--default-storage-engine=MyISAM",
		"--max-allowed-packet=1M", "--innodb-flush-log-at-trx-commit=0")
	admin := testenv.OpenMySQL(t, server.URL())
	for mode, query := range map[sink.Mode]string{
		sink.Latest: `SELECT payload FROM "orderly_sink-test.1" WHERE tenant_id = ? AND order_id = ?`,
		sink.Events: `SELECT payload FROM "orderly_sink-test.1_events" WHERE tenant_id = ? AND order_id = ? ORDER BY seq`,
	} {
		sinktest.Run(t, func(t *testing.T) sinktest.Subject {
			db := mysqlAt(t, testenv.DatabaseIn(t, server.URL()))
			return sinktest.Subject{Sink: build(t, sink.Config{URL: db.url, Mode: mode}), LatestOnly: mode == sink.Latest,
				Read: func(ctx context.Context, tenant, order string) ([][]byte, error) {
					return db.column(ctx, query, []byte(tenant), []byte(order))
				}}
		})
	}

	db := mysqlAt(t, testenv.DatabaseIn(t, server.URL()))
	db.exec(t, "CREATE TABLE t (id char(9) PRIMARY KEY, n tinyint, name varchar(9), at timestamp NULL)")
	config := mapped(db, "id=@order", "n=n", "name=name", "at=@time")
	_, err := build(t, config).Open(t.Context(), orders)
	wantError(t, err, reasons.Misconfigured, "MyISAM", "ENGINE=InnoDB")
	db.exec(t, "ALTER TABLE t ENGINE=InnoDB")
	s := open(t, config, orders)
	e := history("", "a", `{"name":""}`, `{"name":"\\'\ud83d\ude00"}`, `{"n":300}`)
	must(t, s.Write(t.Context(), e[:1]))
	db.want(t, "SELECT length(name) || ' ' || unix_timestamp(at) FROM t", "0 1700000000")
	must(t, s.Write(t.Context(), e[1:2]))
	db.want(t, "SELECT hex(name) FROM t", "5C27F09F9880")
	wantError(t, s.Write(t.Context(), e[2:]), reasons.Rejected, "Out of range")

	latest := open(t, sink.Config{URL: db.url}, orders)
	var large []sink.Event
	for _, id := range strings.Fields("a b c d e f") {
		large = append(large, history("", id, `{"x":"`+strings.Repeat("x", 300_000)+`"}`)...)
	}
	must(t, latest.Write(t.Context(), large))
	wantError(t, latest.Write(t.Context(), history("", "g", `{"x":"`+strings.Repeat("x", 2_000_000)+`"}`)), reasons.Rejected)

	// A read-only server is an outage, and a password that is changed in its file needs no restart.
	file := filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(file, []byte("wrong-secret\n"), 0o600))
	for _, statement := range []string{"CREATE USER shop@localhost IDENTIFIED BY 'right'", "GRANT SELECT, INSERT, UPDATE ON *.* TO shop@localhost", "SET GLOBAL read_only = 1"} {
		_, err := admin.ExecContext(t.Context(), statement)
		must(t, err)
	}
	shop := build(t, sink.Config{URL: strings.Replace(db.url, "root@", "shop@", 1), PasswordFile: file})
	_, err = shop.Open(t.Context(), orders)
	wantError(t, err, transient, "Access denied")
	must(t, os.WriteFile(file, []byte("right\n"), 0o600))
	_, err = shop.Open(t.Context(), orders)
	must(t, err)
	wantError(t, shop.Write(t.Context(), e[:1]), transient, "read-only")
	_, err = admin.ExecContext(t.Context(), "SET GLOBAL read_only = 0")
	must(t, err)
	must(t, shop.Write(t.Context(), e[:1]))
}

func TestAMySQLTableWithAnotherUniqueKeyIsRefused(t *testing.T) {
	db := newMySQL(t)
	db.createOrders(t, "version bigint UNIQUE, version_rank text, PRIMARY KEY (tenant_id, order_id)")
	_, err := build(t, sink.Config{URL: db.url}).Open(t.Context(), orders)
	wantError(t, err, reasons.Misconfigured, "could take one event for another")
}

func TestAFrozenInstanceLosesItsMySQLLocks(t *testing.T) {
	t.Parallel()
	db := newMySQL(t)
	e := sinktest.Order("acme", "o-1", "1")
	// The proxy keeps the connection open after the instance has given up, as a frozen machine does.
	frozen, thaw := make(chan struct{}), make(chan struct{})
	u, err := url.Parse(db.url)
	must(t, err)
	u.Host = neverCloses(t, u.Host, frozen)
	zombie := open(t, sink.Config{URL: u.String(), Timeout: 2 * time.Second, Apply: func(context.Context, *sql.Tx, sink.Event) error {
		close(frozen)
		<-thaw
		return nil
	}}, orders)
	ended := make(chan error)
	go func() { ended <- zombie.Write(t.Context(), e) }()
	<-frozen
	var runs atomic.Int32
	must(t, open(t, sink.Config{URL: db.url, Apply: func(context.Context, *sql.Tx, sink.Event) error {
		runs.Add(1)
		return nil
	}}, orders).Write(t.Context(), e))
	close(thaw)
	if err := <-ended; err == nil || runs.Load() != 1 {
		t.Errorf("the zombie ended with %v, and its successor ran %d times", err, runs.Load())
	}
}

// neverCloses returns the address of a proxy that passes nothing more to the server once frozen is closed.
func neverCloses(t *testing.T, server string, frozen <-chan struct{}) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := net.Dial("tcp", server)
			if err != nil {
				client.Close()
				continue
			}
			context.AfterFunc(t.Context(), func() { upstream.Close() })
			go func() {
				_, _ = io.Copy(client, upstream)
				client.Close()
			}()
			go func() {
				buffer := make([]byte, 4096)
				for {
					n, err := client.Read(buffer)
					select {
					case <-frozen:
						return
					default:
					}
					if _, errWrite := upstream.Write(buffer[:n]); err != nil || errWrite != nil {
						upstream.Close()
						return
					}
				}
			}()
		}
	}()
	return listener.Addr().String()
}

func TestMySQLURLs(t *testing.T) {
	for address, want := range map[string]string{
		"mysql://shop:p%40ss@DB/shop?ssl-mode=REQUIRED": "mysql://db:3306/shop mode=latest",
		"mariadb://shop@db:3307/shop":                   "mysql://db:3307/shop mode=latest",
		"mysql://shop:hunter2@db":                       "",
		"mysql://shop:hunter2/x@db/shop":                "",
		"mysql://shop:hunter2@tcp(db:3306)/shop":        "",
		"mysql://shop@db/shop?password=hunter2":         "",
		"mysql://shop@db/shop?ssl-mode=hunter2":         "",
	} {
		c := sink.Config{URL: address}
		_, err := sink.New(c)
		if got := c.Destination(); got != want || err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %q, %v", address, got, err)
		}
	}
}

func TestJobsAndTheirLedger(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, db database) {
		var calls atomic.Int32
		endpoint := build(t, sink.Config{URL: serve(t, func(http.ResponseWriter, *http.Request) { calls.Add(1) })})
		ledger, err := sink.Config{}.WithLedger(endpoint, db.url)
		must(t, err)
		defer ledger.Close()
		for group, s := range map[string]sink.Sink{"ledger": ledger, "table": build(t, sink.Config{URL: db.url}.ForJobs())} {
			_, err := s.Open(t.Context(), sink.Stream{Pipeline: "p", Applier: group, JSON: true, Jobs: true, Owner: new(sink.Owner)})
			must(t, err)
			var duplicates []bool
			for _, keys := range [][]string{{"a", "A", "a"}, {"a ", "A"}} {
				var jobs []sink.Event
				for _, key := range keys {
					jobs = append(jobs, sink.Event{Key: key, Origin: "t/0/0", Payload: []byte("{}")})
				}
				must(t, s.Write(t.Context(), jobs))
				for _, job := range jobs {
					duplicates = append(duplicates, job.Duplicate)
				}
			}
			if !slices.Equal(duplicates, []bool{false, false, true, false, true}) {
				t.Errorf("%s found the duplicates %v", group, duplicates)
			}
		}
		db.want(t, "SELECT count(*) FROM orderly_p_jobs", "3")
		if calls.Load() != 3 {
			t.Errorf("the endpoint got %d calls", calls.Load())
		}
	})
}
