package sink

import (
	"bytes"
	"context"
	"crypto/tls"
	"database/sql/driver"
	"errors"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	readOnlyTransaction = "25006"
	// hostTimeout is the longest that one of several hosts may take to connect, unless the URL says otherwise.
	hostTimeout = 5 * time.Second
)

// connector makes Postgres connections that follow a failover, suit a connection pooler, and keep the password
// off the wire and out of errors.
type connector struct {
	config Config
	base   *pgx.ConnConfig
	// pooled is set once a connection has turned out to end at a pooler.
	pooled atomic.Bool
}

func (*connector) Driver() driver.Driver { return stdlib.GetDefaultDriver() }

func (c *connector) Connect(ctx context.Context) (driver.Conn, error) {
	config, err := c.settings()
	if err != nil {
		return nil, err
	}
	conn, err := connectToPrimary(ctx, config)
	if err != nil {
		return nil, withoutPassword(err, config.Password)
	}
	if config.DefaultQueryExecMode != pgx.QueryExecModeCacheStatement {
		return conn, nil
	}
	direct, err := isDirect(ctx, conn.(*stdlib.Conn).Conn().PgConn())
	if err == nil && direct {
		return conn, nil
	}
	_ = conn.Close() // It has done nothing.
	if err != nil {
		return nil, err
	}
	c.pooled.Store(true)
	return c.Connect(ctx)
}

// settings reads the password anew, so that a rotated one needs no restart.
func (c *connector) settings() (config *pgx.ConnConfig, err error) {
	config = c.base.Copy()
	if config.Password, err = c.config.password(config.Password); err != nil {
		return nil, err
	}
	if c.pooled.Load() && config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		// A named statement would stay on a server connection that the pooler gives to others.
		config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	if hosts := len(addresses(config)); hosts > 1 && config.ConnectTimeout == 0 {
		// A silent host would otherwise use up every attempt's time.
		config.ConnectTimeout = min(hostTimeout, c.config.Timeout/time.Duration(2*hosts))
	}
	keepOpen := config.OnPgError
	config.OnPgError = func(conn *pgconn.PgConn, e *pgconn.PgError) bool {
		// A read-only connection stays so, even when its address has moved on to the new primary.
		return e.Code != readOnlyTransaction && keepOpen(conn, e)
	}
	if !c.config.AllowCleartextSecrets {
		config.AfterNetConnect = guardPassword
	}
	return config, nil
}

// connectToPrimary settles for a read-only server if there is no other, which is enough for reading a table back.
func connectToPrimary(ctx context.Context, config *pgx.ConnConfig) (driver.Conn, error) {
	if config.ValidateConnect == nil {
		writable := *config
		writable.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
		conn, err := stdlib.GetConnector(writable, stdlib.OptionAfterConnect(useArrayCodec)).Connect(ctx)
		if !errors.Is(err, pgconn.ErrReadOnlyConnection) {
			return conn, err
		}
	}
	return stdlib.GetConnector(*config, stdlib.OptionAfterConnect(useArrayCodec)).Connect(ctx)
}

// isDirect tells a server from a pooler, which makes up the process id that it gives at the start.
func isDirect(ctx context.Context, conn *pgconn.PgConn) (bool, error) {
	result := conn.ExecParams(ctx, "SELECT pg_backend_pid()", nil, nil, nil, nil).Read()
	if result.Err != nil {
		return false, result.Err
	}
	return len(result.Rows) == 1 && string(result.Rows[0][0]) == strconv.FormatUint(uint64(conn.PID()), 10), nil
}

var errCleartextPassword = errors.New("the server asks for the password itself, on a connection without TLS: " +
	"give it TLS or scram-sha-256, " + acceptCleartext)

// guardPassword works on each connection, since only the server's answers show whether it has TLS, and whether it
// wants the password or just a proof of it.
func guardPassword(_ context.Context, config *pgconn.Config, conn net.Conn) (net.Conn, error) {
	_, encrypted := conn.(*tls.Conn)
	peer, isTCP := conn.RemoteAddr().(*net.TCPAddr)
	if encrypted || !isTCP || peer.IP.IsLoopback() || config.Password == "" {
		return conn, nil
	}
	message, err := (&pgproto3.PasswordMessage{Password: config.Password}).Encode(nil)
	return guardedConn{conn, message}, err
}

// guardedConn refuses to send one message.
type guardedConn struct {
	net.Conn
	password []byte
}

func (c guardedConn) Write(message []byte) (int, error) {
	if bytes.Equal(message, c.password) {
		return 0, errCleartextPassword
	}
	return c.Conn.Write(message)
}

// withoutPassword redacts what servers said to a login, which is the only time that they have the password.
func withoutPassword(err error, password string) error {
	if password == "" {
		return err
	}
	var r redactor
	r.add(password)
	text := err.Error()
	for _, e := range serverErrors(err) {
		safe := r.redact(e.Message)
		text = strings.ReplaceAll(text, e.Message, safe)
		e.Message = safe
	}
	return redacted{text, err}
}

// serverErrors returns one error for each host that answered.
func serverErrors(err error) (found []*pgconn.PgError) {
	switch e := err.(type) { //nolint:errorlint // This walks the whole tree.
	case *pgconn.PgError:
		return []*pgconn.PgError{e}
	case interface{ Unwrap() error }:
		return serverErrors(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			found = append(found, serverErrors(inner)...)
		}
	}
	return found
}

// redacted is an error with a safe text in place of its own.
type redacted struct {
	text  string
	cause error
}

func (r redacted) Error() string { return r.text }

func (r redacted) Unwrap() error { return r.cause }
