package sink_test

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/sink/sinktest"
	"github.com/orderly/orderly/test/testenv"
)

func TestPostgresDropsReadOnlyConnections(t *testing.T) {
	t.Parallel()
	db := newPostgres(t)
	db.SetMaxOpenConns(1)
	s := open(t, sink.Config{URL: db.url}, orders)
	e := sinktest.Order("acme", "o-1", "1")
	alter := func(change string) {
		db.exec(t, `DO $$ BEGIN EXECUTE format('ALTER DATABASE %I `+change+`', current_database()); END $$`)
	}
	alter("SET default_transaction_read_only = on")
	db.exec(t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'orderly'")
	testenv.Eventually(t, "a read-only connection", func() bool {
		err := s.Write(t.Context(), e)
		return err != nil && strings.Contains(err.Error(), "read-only")
	})
	wantError(t, s.Write(t.Context(), e), transient, "read-only")
	alter("RESET default_transaction_read_only")
	must(t, s.Write(t.Context(), e))
}

func TestPostgresFailover(t *testing.T) {
	t.Parallel()
	servers := testenv.FailoverPostgres(t)
	must(t, servers.AddStandby(t.Context()))
	silent := serveOnce(t, func(net.Conn) { <-t.Context().Done() })
	sinks := map[string]sink.Sink{"moving": open(t, sink.Config{URL: servers.URL(), Table: "moving"}, orders)}
	hosts := strings.Join([]string{servers.Standby.Addr(), servers.Primary.Addr()}, ",")
	sinks["listed"] = open(t, sink.Config{URL: "postgres://postgres@" + hosts + "/postgres", Table: "listed"}, orders)
	open(t, sink.Config{URL: "postgres://postgres@" + silent + "," + servers.Primary.Addr() + "/postgres", Timeout: 8 * time.Second}, orders)

	e := sinktest.Order("acme", "o-1", "1", "2")
	for _, s := range sinks {
		must(t, s.Write(t.Context(), e[:1]))
	}
	must(t, servers.Demote(t.Context()))
	for _, s := range sinks {
		for range 3 {
			wantError(t, s.Write(t.Context(), e[1:]), transient)
		}
	}
	must(t, servers.Promote(t.Context()))
	db := connect(t, "pgx", servers.URL(), "")
	for table, s := range sinks {
		db.want(t, "SELECT version FROM "+table, "1")
		must(t, s.Write(t.Context(), e[1:]))
		db.want(t, "SELECT version FROM "+table, "2")
	}
}

func TestPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel()
	url := testenv.PgBouncer(t)
	db := connect(t, "pgx", url+"&default_query_exec_mode=exec", url)
	db.exec(t, "CREATE TABLE seen (id text, setting text); SET synchronous_commit = off")
	statement := sink.Config{URL: url, Statement: "INSERT INTO seen VALUES (@order, current_setting('synchronous_commit'))"}
	for restart := range 3 {
		for _, c := range []sink.Config{{URL: url}, {URL: url, Mode: sink.Events}, statement} {
			s := open(t, c, orders)
			must(t, s.Write(t.Context(), sinktest.Order("acme", fmt.Sprint(restart), "1", "2")))
			must(t, s.Close())
		}
	}
	db.want(t, "SELECT count(*) FROM orderly_orders WHERE version = 2", "3")
	db.want(t, "SELECT count(*) FROM orderly_orders_events", "6")
	db.want(t, "SELECT count(*) || ' ' || setting FROM seen GROUP BY setting", "6 on")
}

func TestDirectConnectionsKeepTheirPreparedStatements(t *testing.T) {
	t.Parallel()
	db := newPostgres(t)
	db.exec(t, "CREATE TABLE seen (id text, prepared boolean)")
	s := open(t, sink.Config{URL: db.url, Statement: "INSERT INTO seen SELECT @order::text, count(*) > 0 FROM pg_prepared_statements"}, orders)
	must(t, s.Write(t.Context(), sinktest.Order("acme", "o-1", "1")))
	db.want(t, "SELECT prepared::text FROM seen", "true")
}
