package sink

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"time"
)

// Mode says what a SQL sink does with an event.
type Mode string

// The modes of a SQL sink.
const (
	// Latest keeps one row per order, holding its newest event.
	Latest Mode = "latest"
	// Events keeps one row per event.
	Events Mode = "events"
	// Columns keeps one row per order in the user's own table, with fields of its events in typed columns.
	Columns Mode = "columns"
	// Statement runs Config.Statement or Config.Apply once per event.
	Statement Mode = "statement"
	// Jobs keeps one row per idempotency key, for a worker.
	Jobs Mode = "jobs"
)

// guarded reports whether a table keeps only the newest version of each order.
func (m Mode) guarded() bool { return m == Latest || m == Columns }

// The values of Config.Payload.
const (
	JSON  = "json"
	Bytes = "bytes"
)

const defaultTimeout = 30 * time.Second

// Config chooses and configures one of the shipped sinks. Only URL is required.
type Config struct {
	URL          string        `name:"sink" placeholder:"URL" help:"Where events go: postgres://HOST/DATABASE, mysql://HOST/DATABASE, sqlite:PATH or http(s)://HOST/PATH."`
	Password     string        `name:"sink-password" help:"Password of the URL's user. Prefer the environment variable or --sink-password-file."`
	PasswordFile string        `name:"sink-password-file" placeholder:"FILE" help:"File with the password of the URL's user. A change needs no restart."`
	Timeout      time.Duration `name:"sink-timeout" default:"30s" help:"Longest time for one batch or request."`
	Payload      string        `name:"sink-payload" placeholder:"FORM" help:"json makes Avro and Protobuf into JSON, and bytes leaves every payload as it is (default: json if the pipeline reads the payload)."`
	Share        bool          `help:"Write to a table or topic that another applier fills, or filled before a reset. Events that a table already has are skipped."`
	Retry        []string      `name:"sink-retry" placeholder:"ERROR" help:"Errors to retry instead of rejecting the event: SQLSTATE codes or classes (23503, 23), constraint names, MySQL error numbers or HTTP statuses."`
	// AllowCleartextSecrets lets credentials leave this machine without TLS. The commands set it from the
	// connection's flag.
	AllowCleartextSecrets bool `kong:"-"`

	Mode      Mode   `name:"sql-mode" placeholder:"MODE" help:"latest (a row per order; an applier's default), events (a row per event), columns (a row per order in your own table; implied by --sql-column), jobs (a row per key; a worker's default) or statement (implied by --sql-statement)."`
	Table     string `name:"sql-table" placeholder:"[SCHEMA.]TABLE" help:"Table to use instead of orderly_NAME, orderly_NAME_events, orderly_NAME_jobs or orderly_NAME_applied."`
	Statement string `name:"sql-statement" placeholder:"SQL" help:"Statements to run once per event, separated by semicolons. They can use @tenant, @order, @version, @payload, @key, @origin, @time, @type and @header:NAME."`
	Batch     int    `name:"sql-batch" placeholder:"N" help:"Most events in one transaction (default: 4000; 12500 for columns; 100 with a statement or for jobs)."`
	// Apply takes the place of Statement. What it does through tx commits together with the event's
	// deduplication row, so it must not end tx. It may return a fault.Permanent error.
	Apply func(ctx context.Context, tx *sql.Tx, event Event) error `kong:"-"`

	Mapping Mapping `embed:""`

	Headers       []string `name:"http-header" sep:"none" placeholder:"'NAME: VALUE'" help:"Header to send with every request. Repeat the flag for more."`
	HeaderFile    string   `name:"http-header-file" placeholder:"FILE" help:"File with one NAME: VALUE header per line. A change needs no restart."`
	Rate          float64  `name:"http-rate" placeholder:"N" help:"Most requests a second from this instance, retries included."`
	SourceHeaders []string `name:"http-source-headers" placeholder:"NAME" help:"Pass on only these headers of the source record, or none (default: all that are safe)."`
	CloudEvents   string   `name:"http-cloudevents" placeholder:"MODE" help:"Send every event as a CloudEvent: binary or structured."`
	HTTPBatch     int      `name:"http-batch" placeholder:"N" help:"Send a JSON array of up to N events in each request, and read a result for each."`
}

// New validates c and returns its sink, which connects to nothing before Open.
func New(c Config) (Sink, error) {
	built, err := c.build()
	if s, ok := built.(*httpSink); ok {
		// Open checks the header file too, which need not exist yet.
		header := http.Header{}
		err = errors.Join(addHeaders(header, "--http-header", c.Headers), s.checkCleartext(header))
	}
	if err != nil {
		return nil, err
	}
	return built, nil
}

// Limit returns Timeout, or its default.
func (c Config) Limit() time.Duration { return cmp.Or(c.Timeout, defaultTimeout) }

// Destination identifies where events go. It holds no user name or secret, and stays the same when a
// password is rotated. It is empty for a malformed Config.
func (c Config) Destination() string {
	s, err := c.build()
	if err != nil {
		return ""
	}
	return s.destination()
}

type shippedSink interface {
	Sink
	destination() string
}

func (c Config) build() (shippedSink, error) {
	switch {
	case c.Timeout < 0:
		return nil, errors.New("--sink-timeout must be positive")
	case c.Password != "" && c.PasswordFile != "":
		return nil, errors.New("give --sink-password or --sink-password-file, not both")
	case c.Payload != "" && c.Payload != JSON && c.Payload != Bytes:
		return nil, fmt.Errorf("--sink-payload is %q; use json or bytes", c.Payload)
	case c.Payload == Bytes && c.Mapped():
		return nil, errors.New("--sql-mode columns reads fields of the payload; drop --sink-payload bytes")
	case c.SQL() && (len(c.SourceHeaders) > 0 || c.CloudEvents != "" || c.HTTPBatch != 0):
		return nil, errors.New("--http-source-headers, --http-cloudevents and --http-batch need an http(s):// sink")
	case c.Rate != 0 && c.SQL():
		return nil, errors.New("--http-rate needs an http(s):// sink")
	}
	if err := c.checkRetry(); err != nil {
		return nil, err
	}
	c.Timeout = c.Limit()

	switch scheme, _, _ := strings.Cut(c.URL, ":"); scheme {
	case "postgres", "postgresql":
		return newSQL(c, newPostgres)
	case "mysql", "mariadb":
		return newSQL(c, newMySQL)
	case "sqlite":
		return newSQL(c, newSQLite)
	case "http", "https":
		return newHTTP(c)
	}
	// Not quoted: whatever was given instead may hold a password.
	return nil, errors.New("--sink must start with postgres://, postgresql://, mysql://, sqlite:, http:// or https://")
}

// password returns the current password, or inURL when no flag gives one.
func (c Config) password(inURL string) (string, error) {
	if c.PasswordFile == "" {
		return cmp.Or(c.Password, inURL), nil
	}
	text, err := os.ReadFile(c.PasswordFile)
	if err != nil {
		return "", fileError("--sink-password-file", err)
	}
	return strings.TrimRight(string(text), "\r\n"), nil
}

// fileError leaves the path out, because a common slip is to pass the secret itself in its place.
func fileError(flag string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%s must name a readable file: %w", flag, err)
}

// digest stands in for text that identifies a destination but may be secret.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("sha256-%x", sum[:8])
}
