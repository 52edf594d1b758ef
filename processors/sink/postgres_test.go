package sink_test

import (
	"crypto/rand"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/sink/sinktest"
	"github.com/orderly/orderly/test/testenv"
)

func TestPostgresRejectsOnlyTheBadEvent(t *testing.T) {
	db := newPostgres(t)
	s := open(t, sink.Config{URL: db.url}, orders)
	db.exec(t, `CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''closed''; END';
		CREATE TRIGGER refuse BEFORE INSERT ON orderly_orders FOR EACH ROW WHEN (NEW.tenant_id = 'closed') EXECUTE FUNCTION refuse()`)
	good := sinktest.Order("acme", "good", "1")
	for name, spoil := range map[string]func(*sink.Event){
		"escaped NUL":   func(e *sink.Event) { e.Payload = []byte(`{"a":"\u0000"}`) },
		"raw NUL":       func(e *sink.Event) { e.Payload = []byte("{\"a\":\"\x00\"}") },
		"invalid UTF-8": func(e *sink.Event) { e.Payload = []byte("{\"a\":\"\xff\"}") },
		"deep nesting":  func(e *sink.Event) { e.Payload = []byte(strings.Repeat("[", 200_000) + strings.Repeat("]", 200_000)) },
		"NUL in id":     func(e *sink.Event) { e.Order = "a\x00" },
		"raised":        func(e *sink.Event) { e.Tenant = "closed" },
		"oversize key": func(e *sink.Event) {
			for range 400 {
				e.Order += rand.Text()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			bad := sinktest.Order("acme", "bad", "1")
			spoil(&bad[0])
			wantError(t, s.Write(t.Context(), append(bad, good...)), reasons.Rejected)
			must(t, s.Write(t.Context(), good))
		})
	}
	db.want(t, "SELECT order_id FROM orderly_orders", "good")
}

func withParameter(t *testing.T, address, name, value string) string {
	u, err := url.Parse(address)
	must(t, err)
	query := u.Query()
	query.Set(name, value)
	u.RawQuery = query.Encode()
	return u.String()
}

func TestPostgresRights(t *testing.T) {
	db := newPostgres(t)
	role := "writer_" + strings.ToLower(rand.Text())
	db.exec(t, "CREATE SCHEMA shop; CREATE ROLE "+role+"; GRANT USAGE ON SCHEMA shop TO "+role)
	defer db.exec(t, "DROP OWNED BY "+role+"; DROP ROLE "+role)
	c := sink.Config{URL: withParameter(t, db.url, "role", role), Mode: sink.Events, Table: "shop.events"}
	s := build(t, c)
	_, err := s.Open(t.Context(), orders)
	wantError(t, err, transient, "permission denied", "CREATE TABLE")

	c.URL = db.url
	open(t, c, orders)
	db.exec(t, "GRANT SELECT, INSERT ON shop.events TO "+role)
	_, err = s.Open(t.Context(), orders)
	must(t, err)
	e := sinktest.Order("acme", "o-1", "1", "2")
	must(t, s.Write(t.Context(), e[:1]))

	db.exec(t, "REVOKE INSERT ON shop.events FROM "+role)
	wantError(t, s.Write(t.Context(), e[1:]), transient, "permission denied")
}

func TestPostgresServerStateIsTransient(t *testing.T) {
	db := newPostgres(t)
	c := sink.Config{URL: db.url, Mode: sink.Events}
	s := open(t, c, orders)
	db.exec(t, "ALTER TABLE orderly_orders_events ALTER seq SET MAXVALUE 2")
	wantError(t, s.Write(t.Context(), sinktest.Order("acme", "o-1", "1", "2", "3")), transient, "maximum value")

	c.URL = withParameter(t, db.url, "default_transaction_read_only", "on")
	_, err := build(t, c).Open(t.Context(), orders)
	wantError(t, err, transient, "read-only")
}

func TestPostgresNameLimit(t *testing.T) {
	_, err := build(t, sink.Config{URL: newPostgres(t).url}).Open(t.Context(), sink.Stream{Pipeline: strings.Repeat("n", 56)})
	wantError(t, err, reasons.Misconfigured, "63 bytes", "--sql-table")
}

func TestPostgresTransactionSettings(t *testing.T) {
	db := newPostgres(t)
	db.exec(t, "CREATE TABLE seen (id text, setting text)")
	s := open(t, sink.Config{
		URL:       withParameter(t, db.url, "synchronous_commit", "off"),
		Statement: "INSERT INTO seen VALUES (@order, current_setting('synchronous_commit') || ' ' || current_setting('idle_in_transaction_session_timeout'))",
	}, orders)
	must(t, s.Write(t.Context(), sinktest.Order("acme", "o-1", "1")))
	db.want(t, "SELECT setting FROM seen", "on 30s")
}

// serveOnce hands the first connection to serve, and returns the address to connect to.
func serveOnce(t *testing.T, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			serve(conn)
		}
	}()
	return listener.Addr().String()
}

func TestPostgresHungServer(t *testing.T) {
	address := serveOnce(t, func(net.Conn) { <-t.Context().Done() })
	_, err := build(t, sink.Config{URL: "postgres://ann:hunter2@" + address + "/shop", Timeout: 50 * time.Millisecond}).Open(t.Context(), orders)
	wantError(t, err, transient, "--sink-timeout")
	wantNoSecret(t, err.Error())
}

func TestPostgresPasswordFile(t *testing.T) {
	sent := make(chan string, 1)
	address := serveOnce(t, func(conn net.Conn) {
		defer close(sent)
		server := pgproto3.NewBackend(conn, conn)
		_, _ = server.ReceiveStartupMessage()
		server.Send(&pgproto3.AuthenticationCleartextPassword{})
		_ = server.Flush()
		if message, err := server.Receive(); err == nil {
			sent <- message.(*pgproto3.PasswordMessage).Password
		}
		server.Send(&pgproto3.ErrorResponse{Severity: "FATAL", Code: "28P01", Message: "wrong password"})
		_ = server.Flush()
	})
	file := filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(file, []byte("hunter2\n"), 0o600))
	_, err := build(t, sink.Config{URL: "postgres://ann@" + address + "/shop?sslmode=disable", PasswordFile: file}).Open(t.Context(), orders)
	wantError(t, err, transient, "wrong password")
	wantNoSecret(t, err.Error())
	if got := <-sent; got != "hunter2" {
		t.Errorf("the server got password %q", got)
	}
}

func TestPostgresRestart(t *testing.T) {
	server := testenv.OwnPostgres(t)
	s := open(t, sink.Config{URL: server.URL()}, orders)
	e := sinktest.Order("acme", "o-1", "1", "2")
	must(t, s.Write(t.Context(), e[:1]))
	must(t, server.Stop())
	wantError(t, s.Write(t.Context(), e[1:]), transient)
	must(t, server.Start(t.Context()))
	must(t, s.Write(t.Context(), e[1:]))
	connect(t, "pgx", server.URL(), "").want(t, "SELECT version FROM orderly_orders", "2")
}
