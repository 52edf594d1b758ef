package servers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// Postgres is a running Postgres server that trusts every loopback client. Its methods are not for
// concurrent use.
type Postgres struct {
	dir    workdir
	bin    string
	addr   string
	user   *syscall.Credential
	server *process
}

// StartPostgres creates a database cluster under dir and returns once it serves. If dir is empty, a
// temporary directory is used and Close removes it. ctx bounds the start only.
//
// Postgres refuses to run as root, so for root it runs as the user postgres. That user becomes the owner of
// dir and must be able to reach it, which rules out a test's TempDir.
func StartPostgres(ctx context.Context, dir string) (*Postgres, error) {
	return startPostgres(ctx, dir, "initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C")
}

// startPostgres starts a server on the data that one of Postgres's tools makes.
func startPostgres(ctx context.Context, dir, tool string, args ...string) (*Postgres, error) {
	work, err := newWorkdir(dir, "postgres")
	if err != nil {
		return nil, fmt.Errorf("start Postgres: %w", err)
	}
	p := &Postgres{dir: work}
	if err := p.create(ctx, tool, args); err != nil {
		return nil, errors.Join(fmt.Errorf("start Postgres: %w", err), p.Close())
	}
	return p, nil
}

func (p *Postgres) create(ctx context.Context, tool string, args []string) (err error) {
	if p.bin, err = postgresBin(); err != nil {
		return err
	}
	if p.user, err = p.dir.giveToPostgres(); err != nil {
		return err
	}
	fill := exec.CommandContext(ctx, filepath.Join(p.bin, tool), append(args, "--pgdata", p.dir.file("data"), "--no-sync")...)
	fill.Dir = "/"
	fill.SysProcAttr = &syscall.SysProcAttr{Credential: p.user}
	if err := run(fill); err != nil {
		return err
	}
	addrs, err := freeAddrs(1)
	if err != nil {
		return err
	}
	p.addr = addrs[0]
	return p.Start(ctx)
}

// giveToPostgres returns the user to run a server as, or nil for our own, and makes it the directory's owner.
func (w workdir) giveToPostgres() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	owner, err := credential("postgres")
	if err != nil {
		return nil, err
	}
	return owner, os.Chown(w.path, int(owner.Uid), int(owner.Gid))
}

// postgresBin finds the server's programs, which Debian keeps off the PATH.
func postgresBin() (string, error) {
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1]), nil
	}
	initdb, err := exec.LookPath("initdb")
	if err != nil {
		return "", fmt.Errorf("install the postgresql package: %w", err)
	}
	return filepath.Dir(initdb), nil
}

func credential(name string) (*syscall.Credential, error) {
	account, err := user.Lookup(name)
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

// URL returns the superuser's connection URL, which stays the same across restarts.
func (p *Postgres) URL() string { return superuserURL(p.addr) }

// Addr returns the server's host and port.
func (p *Postgres) Addr() string { return p.addr }

func superuserURL(addr string) string {
	return "postgres://postgres@" + addr + "/postgres?sslmode=disable"
}

// query runs statements on a connection of their own, and returns the first value of the last, if it has one.
func query(ctx context.Context, url, statements string) (string, error) {
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, statements).ReadAll()
	if err != nil || len(results[len(results)-1].Rows) == 0 {
		return "", err
	}
	return string(results[len(results)-1].Rows[0][0]), nil
}

// await returns once the server answers a condition with true.
func (p *Postgres) await(ctx context.Context, condition string) error {
	return p.server.await(ctx, func(ctx context.Context) error {
		answer, err := query(ctx, p.URL(), "SELECT "+condition)
		if err == nil && answer != "t" {
			return fmt.Errorf("not yet true: %s", condition)
		}
		return err
	})
}

// Start starts a stopped server on its old data, and returns once it serves.
func (p *Postgres) Start(ctx context.Context) error {
	if p.server.running() {
		return errors.New("the Postgres server is already running")
	}
	host, port, err := net.SplitHostPort(p.addr)
	if err != nil {
		return err
	}
	p.server, err = command{
		args: []string{filepath.Join(p.bin, "postgres"), "-D", p.dir.file("data"), "-h", host, "-p", port,
			"-c", "unix_socket_directories=", "-c", "max_connections=300"},
		log:  p.dir.file("postgres.log"),
		user: p.user,
		// SIGKILL would leave its shared memory behind.
		orphanSignal: "QUIT",
	}.start()
	if err != nil {
		return err
	}
	return p.await(ctx, "true")
}

// Stop disconnects the clients and shuts the server down cleanly.
func (p *Postgres) Stop() error { return p.server.stop(syscall.SIGINT) }

// Close ends the server at once.
func (p *Postgres) Close() error {
	return errors.Join(p.server.stop(syscall.SIGQUIT), p.dir.release())
}
