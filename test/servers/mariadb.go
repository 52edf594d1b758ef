package servers

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"syscall"

	"github.com/go-sql-driver/mysql"
)

// MariaDB is a running MariaDB server whose root has no password.
type MariaDB struct {
	dir    workdir
	addr   string
	server *process
}

// StartMariaDB returns once a new server, with these options and a temporary directory, serves. ctx bounds the
// start only.
func StartMariaDB(ctx context.Context, options ...string) (*MariaDB, error) {
	work, err := newWorkdir("", "mariadb")
	if err != nil {
		return nil, fmt.Errorf("start MariaDB: %w", err)
	}
	m := &MariaDB{dir: work}
	if err := m.start(ctx, options); err != nil {
		return nil, errors.Join(fmt.Errorf("start MariaDB: %w", err), m.Close())
	}
	return m, nil
}

func (m *MariaDB) start(ctx context.Context, options []string) error {
	program, err := exec.LookPath("mariadbd")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/mariadbd") // Debian keeps it off a user's PATH
	}
	if err != nil {
		return fmt.Errorf("install the mariadb-server package: %w", err)
	}
	// A starting server deletes the temporary tables in its tmpdir, which crashes another that shares it.
	common := []string{"--no-defaults", "--datadir=" + m.dir.file("data"), "--tmpdir=" + m.dir.file(""), "--innodb-log-file-size=32M"}
	if os.Geteuid() == 0 {
		common = append(common, "--user=root")
	}
	if err := run(exec.CommandContext(ctx, "mariadb-install-db", append(common, "--auth-root-authentication-method=normal", "--skip-test-db")...)); err != nil {
		return err
	}
	addrs, err := freeAddrs(1)
	if err != nil {
		return err
	}
	m.addr = addrs[0]
	host, port, err := net.SplitHostPort(m.addr)
	if err != nil {
		return err
	}
	args := append([]string{program}, common...)
	args = append(args, "--bind-address="+host, "--port="+port, "--socket="+m.dir.file("socket"), "--max-connections=300")
	m.server, err = command{args: append(args, options...), log: m.dir.file("mariadb.log"), orphanSignal: "KILL"}.start()
	if err != nil {
		return err
	}
	db, err := OpenMySQL(m.URL())
	if err != nil {
		return err
	}
	defer db.Close()
	return m.server.await(ctx, db.PingContext)
}

// URL returns root's connection URL.
func (m *MariaDB) URL() string { return "mysql://root@" + m.addr + "/mysql" }

// Close ends the server at once.
func (m *MariaDB) Close() error { return errors.Join(m.server.stop(syscall.SIGKILL), m.dir.release()) }

// OpenMySQL returns a pool for a mysql:// URL. Its connections read quotes and || as the standard does, and are in UTC.
func OpenMySQL(address string) (*sql.DB, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "mysql" || u.Path == "" {
		return nil, errors.New("not a URL of the form mysql://USER@HOST:PORT/DATABASE")
	}
	c := mysql.NewConfig()
	c.Net, c.Addr, c.User, c.DBName = "tcp", u.Host, u.User.Username(), u.Path[1:]
	c.Passwd, _ = u.User.Password()
	c.Params = map[string]string{"sql_mode": "'ANSI_QUOTES,PIPES_AS_CONCAT,STRICT_ALL_TABLES'", "time_zone": "'+00:00'", "autocommit": "1"}
	connector, err := mysql.NewConnector(c)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}
