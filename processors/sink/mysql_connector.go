package sink

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// mysqlMode replaces the server's sql_mode. Under a laxer one values are cut short or zeroed, and under others
// quotes, backslashes and empty strings change their meaning.
const mysqlMode = "'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'"

func newMySQL(c Config) (engine, error) {
	// Unescaped punctuation in a password would turn part of it into the host or database, which are logged.
	_, rest, _ := strings.Cut(c.URL, "://")
	user := rest[:max(strings.LastIndexByte(rest, '@'), 0)]
	u, err := url.Parse(c.URL)
	if err != nil || u.Hostname() == "" || len(u.Path) < 2 || u.User.Username() == "" || strings.ContainsAny(user, "@/?#") {
		return nil, errors.New("--sink must look like mysql://USER:PASSWORD@HOST:PORT/DATABASE, with any @, /, ? or # in the password percent-encoded")
	}
	m := &mySQL{config: c, conn: mysql.NewConfig()}
	conn := m.conn
	conn.User, conn.DBName = u.User.Username(), u.Path[1:]
	conn.Passwd, _ = u.User.Password()
	conn.Net, conn.Addr = "tcp", net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), "3306"))
	if err := m.readParameters(u); err != nil {
		return nil, err
	}
	conn.InterpolateParams = true // a prepared statement would take three round trips
	conn.MaxAllowedPacket = 0     // the server's
	conn.RejectReadOnly = true    // the next connection follows the address to the new primary
	conn.Logger = &mysql.NopLogger{}
	seconds := strconv.Itoa(m.seconds())
	conn.Params = map[string]string{
		"sql_mode": mysqlMode, "time_zone": "'+00:00'", "autocommit": "1", "sql_safe_updates": "0", "sql_select_limit": "18446744073709551615",
		// These bound how long a frozen instance can hold locks, and a statement that was given up can wait for them.
		"wait_timeout": seconds, "innodb_lock_wait_timeout": seconds, "lock_wait_timeout": seconds,
	}
	return m, conn.Apply(mysql.Charset("utf8mb4", ""))
}

func (m *mySQL) seconds() int { return int(math.Ceil(m.config.Timeout.Seconds())) + 1 }

// readParameters takes those of the mysql command.
func (m *mySQL) readParameters(u *url.URL) error {
	query, err := url.ParseQuery(u.RawQuery)
	mode, authority, socket := strings.ToLower(query.Get("ssl-mode")), query.Get("ssl-ca"), query.Get("socket")
	for _, name := range []string{"ssl-mode", "ssl-ca", "socket"} {
		query.Del(name)
	}
	if err != nil || len(query) > 0 {
		return errors.New("a mysql:// sink takes only the parameters ssl-mode, ssl-ca and socket")
	}
	if socket != "" {
		m.conn.Net, m.conn.Addr = "unix", socket
	}
	switch {
	case mode == "verify_identity", mode == "" && authority != "":
		m.conn.TLS = &tls.Config{ServerName: u.Hostname()}
	case authority != "":
		return errors.New("ssl-ca needs ssl-mode=verify_identity")
	case mode == "", mode == "preferred":
		m.conn.TLSConfig = "preferred"
	case mode == "required":
		m.conn.TLSConfig = "skip-verify"
	case mode != "disabled":
		return errors.New("ssl-mode must be disabled, preferred, required or verify_identity")
	}
	// A server may ask for the password itself, as with PAM or a cloud's tokens.
	encrypted := m.conn.TLS != nil || mode == "required"
	m.conn.AllowCleartextPasswords = encrypted || socket != "" || m.config.AllowCleartextSecrets
	if authority == "" {
		return nil
	}
	certificates, err := os.ReadFile(authority)
	if err != nil {
		return fileError("ssl-ca", err)
	}
	m.conn.TLS.RootCAs = x509.NewCertPool()
	if !m.conn.TLS.RootCAs.AppendCertsFromPEM(certificates) {
		return errors.New("ssl-ca must name a file of PEM certificates")
	}
	return nil
}

func (m *mySQL) pool() (*sql.DB, error) {
	if _, err := m.config.password(""); err != nil {
		return nil, err
	}
	db := sql.OpenDB(m)
	db.SetConnMaxIdleTime(m.config.Timeout / 2) // before wait_timeout
	return db, nil
}

func (*mySQL) Driver() driver.Driver { return mysql.MySQLDriver{} }

// Connect reads the password anew, so that a rotated one needs no restart, and keeps it out of errors.
func (m *mySQL) Connect(ctx context.Context) (_ driver.Conn, err error) {
	config := m.conn.Clone()
	if config.Passwd, err = m.config.password(config.Passwd); err != nil {
		return nil, err
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	conn, err := connector.Connect(ctx)
	if errors.Is(err, mysql.ErrCleartextPassword) {
		return nil, redacted{"the server asks for the password itself: add ssl-mode=verify_identity to --sink, " + acceptCleartext, err}
	}
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok && config.Passwd != "" {
		var r redactor
		r.add(config.Passwd)
		e.Message = r.redact(e.Message)
	}
	return conn, err
}
