package servers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// ErrNoPgBouncer is StartPgBouncer's error on a machine without it.
var ErrNoPgBouncer = errors.New("install the pgbouncer package")

// PgBouncer is a running connection pooler in transaction mode, which trusts every loopback client.
type PgBouncer struct {
	dir    workdir
	addr   string
	server *process
}

// The small pool, served in rotation, makes clients meet each other's server connections.
const pgBouncerConfig = `[databases]
postgres = host=%s port=%d dbname=%s user=%s
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
`

// StartPgBouncer puts a pooler before the database of a URL, and returns once it serves.
func StartPgBouncer(ctx context.Context, url string) (*PgBouncer, error) {
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/pgbouncer")
	}
	if err != nil {
		return nil, ErrNoPgBouncer
	}
	work, err := newWorkdir("", "pgbouncer")
	if err != nil {
		return nil, err
	}
	b := &PgBouncer{dir: work}
	if err := b.start(ctx, program, url); err != nil {
		return nil, errors.Join(fmt.Errorf("start PgBouncer: %w", err), b.Close())
	}
	return b, nil
}

func (b *PgBouncer) start(ctx context.Context, program, url string) error {
	database, err := pgconn.ParseConfig(url)
	if err != nil {
		return err
	}
	addrs, err := freeAddrs(1)
	if err != nil {
		return err
	}
	b.addr = addrs[0]
	host, port, _ := net.SplitHostPort(b.addr) // a listener gave it
	config := fmt.Appendf(nil, pgBouncerConfig, database.Host, database.Port, database.Database, database.User, host, port)
	if err := os.WriteFile(b.dir.file("pgbouncer.ini"), config, 0o644); err != nil {
		return err
	}
	owner, err := b.dir.giveToPostgres()
	if err != nil {
		return err
	}
	b.server, err = command{args: []string{program, b.dir.file("pgbouncer.ini")}, log: b.dir.file("pgbouncer.log"), user: owner, orphanSignal: "KILL"}.start()
	if err != nil {
		return err
	}
	return b.server.await(ctx, func(ctx context.Context) error {
		_, err := query(ctx, b.URL(), "SELECT true")
		return err
	})
}

// URL returns the connection URL of the database behind the pooler.
func (b *PgBouncer) URL() string { return superuserURL(b.addr) }

// Close ends the pooler at once.
func (b *PgBouncer) Close() error {
	return errors.Join(b.server.stop(syscall.SIGKILL), b.dir.release())
}
