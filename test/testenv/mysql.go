package testenv

import (
	"database/sql"
	"net/url"
	"testing"

	"github.com/orderly/orderly/test/servers"
)

// MySQL returns the URL of a fresh MySQL or MariaDB database, which is dropped when the test ends. It skips the test
// when ORDERLY_TEST_MYSQL is not set.
func MySQL(t testing.TB) string {
	t.Helper()
	return DatabaseIn(t, serverOrSkip(t, servers.MySQLVariable))
}

// DatabaseIn is [MySQL] on the server at a URL.
func DatabaseIn(t testing.TB, server string) string {
	t.Helper()
	admin, database := OpenMySQL(t, server), "orderly_"+suffix()
	admin.SetMaxIdleConns(0)
	_, err := admin.ExecContext(t.Context(), "CREATE DATABASE "+database+" CHARACTER SET utf8mb4")
	check(t, "create a database", err)
	t.Cleanup(func() {
		ctx, cancel := bounded()
		defer cancel()
		_, err := admin.ExecContext(ctx, "DROP DATABASE "+database)
		check(t, "drop the database", err)
	})
	u, err := url.Parse(server)
	check(t, "the server's URL", err)
	u.Path = "/" + database
	return u.String()
}

// OpenMySQL is [servers.OpenMySQL] until the test ends.
func OpenMySQL(t testing.TB, url string) *sql.DB {
	t.Helper()
	db, err := servers.OpenMySQL(url)
	check(t, "open MySQL", err)
	t.Cleanup(func() { db.Close() })
	return db
}

// OwnMariaDB starts a private server, for tests that need other settings. It skips the test as [MySQL] does.
func OwnMariaDB(t testing.TB, options ...string) *servers.MariaDB {
	t.Helper()
	serverOrSkip(t, servers.MySQLVariable)
	server, err := servers.StartMariaDB(t.Context(), options...)
	check(t, "private server", err)
	t.Cleanup(func() { check(t, "stop MariaDB", server.Close()) })
	return server
}
