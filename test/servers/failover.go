package servers

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// StartStandby returns a read-only copy of the server, which follows it.
func (p *Postgres) StartStandby(ctx context.Context) (*Postgres, error) {
	return startPostgres(ctx, "", "pg_basebackup", "--dbname", p.URL(), "--write-recovery-conf", "--checkpoint=fast")
}

// CatchUp returns once a standby has all that the primary has written so far.
func (p *Postgres) CatchUp(ctx context.Context, primary *Postgres) error {
	written, err := query(ctx, primary.URL(), "SELECT pg_current_wal_flush_lsn()")
	if err != nil {
		return err
	}
	return p.await(ctx, "pg_last_wal_replay_lsn() >= '"+written+"'")
}

// Detach has a standby stop following, so that its promotion loses what the primary commits from now on.
func (p *Postgres) Detach(ctx context.Context) error {
	for _, statement := range []string{"ALTER SYSTEM SET primary_conninfo = ''", "SELECT pg_reload_conf()"} {
		if _, err := query(ctx, p.URL(), statement); err != nil {
			return err
		}
	}
	return p.await(ctx, "current_setting('primary_conninfo') = '' AND NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")
}

// Promote makes a standby a primary.
func (p *Postgres) Promote(ctx context.Context) error {
	if _, err := query(ctx, p.URL(), "SELECT pg_promote(false)"); err != nil {
		return err
	}
	return p.await(ctx, "NOT pg_is_in_recovery()")
}

// Failover is a Postgres server behind an address that moves, as a DNS name does: open connections stay where
// they are. Its methods are not for concurrent use.
type Failover struct {
	// Primary takes the writes. Standby is nil until AddStandby, and again after Promote.
	Primary, Standby *Postgres

	listener net.Listener
	target   atomic.Pointer[Postgres]
	relays   sync.WaitGroup
}

// StartFailover starts the primary and its address.
func StartFailover(ctx context.Context) (*Failover, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	primary, err := StartPostgres(ctx, "")
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	f := &Failover{Primary: primary, listener: listener}
	f.Point(primary)
	f.relays.Go(f.accept)
	return f, nil
}

// URL returns the superuser's connection URL, which stays the same across failovers.
func (f *Failover) URL() string { return superuserURL(f.listener.Addr().String()) }

// Point sends new connections to a server.
func (f *Failover) Point(at *Postgres) { f.target.Store(at) }

// AddStandby starts a standby of the present primary, unless there is one.
func (f *Failover) AddStandby(ctx context.Context) (err error) {
	if f.Standby == nil {
		f.Standby, err = f.Primary.StartStandby(ctx)
	}
	return err
}

// Demote stops the primary, and moves the address to a standby, which is read-only until Promote. Nothing is lost,
// unless the standby was detached.
func (f *Failover) Demote(ctx context.Context) error {
	if err := f.AddStandby(ctx); err != nil {
		return err
	}
	// A primary that stops cleanly first sends all that it has, to a standby that is connected.
	connected := "current_setting('primary_conninfo') = '' OR EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming')"
	if err := f.Standby.await(ctx, connected); err != nil {
		return err
	}
	f.Point(f.Standby)
	return f.Primary.Stop()
}

// Promote ends a failover that Demote began: the standby becomes the primary, and the old one is removed.
func (f *Failover) Promote(ctx context.Context) error {
	if err := f.Standby.Promote(ctx); err != nil {
		return err
	}
	old := f.Primary
	f.Primary, f.Standby = f.Standby, nil
	return old.Close()
}

// Close ends the servers at once.
func (f *Failover) Close() error {
	err := errors.Join(f.listener.Close(), f.Primary.Close())
	if f.Standby != nil {
		err = errors.Join(err, f.Standby.Close())
	}
	f.relays.Wait()
	return err
}

func (f *Failover) accept() {
	for {
		client, err := f.listener.Accept()
		if err != nil {
			return
		}
		f.relays.Go(func() { f.relay(client) })
	}
}

func (f *Failover) relay(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", f.target.Load().addr)
	if err != nil {
		return
	}
	f.relays.Go(func() {
		defer server.Close()
		_, _ = io.Copy(server, client) // Either end may go away.
	})
	_, _ = io.Copy(client, server)
}
