package testenv

import (
	"errors"
	"net/url"
	"os"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/orderly/orderly/test/servers"
)

// Postgres returns the URL of a fresh database, which is dropped when the test ends. It skips the test when
// ORDERLY_TEST_POSTGRES is not set.
func Postgres(t testing.TB) string {
	t.Helper()
	admin := serverOrSkip(t, servers.PostgresVariable)
	u, err := url.Parse(admin)
	if err != nil || u.Scheme == "" {
		t.Fatalf("%s is not a postgres:// URL", servers.PostgresVariable)
	}
	database := "orderly_" + suffix()
	execute(t, admin, "CREATE DATABASE "+database)
	t.Cleanup(func() { execute(t, admin, "DROP DATABASE "+database+" WITH (FORCE)") })
	u.Path = "/" + database
	return u.String()
}

// OwnPostgres starts a private server, for tests that stop it. It skips the test as [Postgres] does.
func OwnPostgres(t testing.TB) *servers.Postgres {
	t.Helper()
	serverOrSkip(t, servers.PostgresVariable)
	postgres, err := servers.StartPostgres(t.Context(), "")
	check(t, "private server", err)
	t.Cleanup(func() { check(t, "stop Postgres", postgres.Close()) })
	return postgres
}

func execute(t testing.TB, url, statement string) {
	t.Helper()
	ctx, cancel := bounded()
	defer cancel()
	conn, err := pgconn.Connect(ctx, url)
	check(t, "connect to Postgres", err)
	defer conn.Close(ctx)
	check(t, statement, conn.Exec(ctx, statement).Close())
}

// FailoverPostgres starts a private server behind an address that can move to a standby. It skips the test as
// [Postgres] does.
func FailoverPostgres(t testing.TB) *servers.Failover {
	t.Helper()
	serverOrSkip(t, servers.PostgresVariable)
	failover, err := servers.StartFailover(t.Context())
	check(t, "private server", err)
	t.Cleanup(func() { check(t, "stop Postgres", failover.Close()) })
	return failover
}

// PgBouncer returns the URL of a fresh database behind a PgBouncer in transaction mode. It skips the test as
// [Postgres] does, and if PgBouncer is neither installed nor required.
func PgBouncer(t testing.TB) string {
	t.Helper()
	bouncer, err := servers.StartPgBouncer(t.Context(), Postgres(t))
	if errors.Is(err, servers.ErrNoPgBouncer) && os.Getenv(requireVariable) != "1" {
		t.Skip(err)
	}
	check(t, "start PgBouncer", err)
	t.Cleanup(func() { check(t, "stop PgBouncer", bouncer.Close()) })
	return bouncer.URL()
}
