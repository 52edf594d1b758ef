package sink

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

type postgres struct {
	config Config
	conn   *pgx.ConnConfig
}

func newPostgres(c Config) (engine, error) {
	// Unescaped punctuation in a password would turn part of it into the host or database, which are logged.
	_, rest, isURL := strings.Cut(c.URL, "://")
	at := strings.LastIndexByte(rest, '@')
	if !isURL || at >= 0 && strings.ContainsAny(rest[:at], "@/?") {
		return nil, errors.New("--sink must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any other @, and / or ? in the password, percent-encoded")
	}
	conn, err := pgx.ParseConfig(c.URL)
	if err != nil {
		// pgx quotes the URL, and cannot always find the password in a malformed one.
		return nil, errors.New("--sink is not a valid Postgres URL; check its port, its percent-encoding, its parameters (such as sslmode) and the files that they name")
	}
	conn.RuntimeParams["client_encoding"] = "UTF8"
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "orderly")
	return &postgres{c, conn}, nil
}

// addresses returns each of a URL's hosts once, sorted.
func addresses(conn *pgx.ConnConfig) []string {
	address := func(host string, port uint16) string {
		return net.JoinHostPort(strings.ToLower(host), strconv.Itoa(int(port)))
	}
	hosts := []string{address(conn.Host, conn.Port)}
	for _, f := range conn.Fallbacks {
		hosts = append(hosts, address(f.Host, f.Port))
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

func (p *postgres) location() string {
	// Without a database the server uses the one named after the user.
	where := "postgres://" + strings.Join(addresses(p.conn), ",") + "/" + cmp.Or(p.conn.Database, digest(p.conn.User))
	if path := p.conn.RuntimeParams["search_path"]; path != "" {
		where += "?search_path=" + path
	}
	return where
}

func (*postgres) dialect() dialect {
	return dialect{
		text: "text", integer: "bigint", json: "jsonb", bytes: "bytea", time: "timestamp with time zone",
		now: "CURRENT_TIMESTAMP", nameQuote: `"`, timeLayout: wallClock + "+00", token: postgresToken,
		bytewise: `COLLATE "C" `, serial: "GENERATED ALWAYS AS IDENTITY", eventKey: "PRIMARY KEY", maxName: 63, roomy: " WITH (fillfactor = 60)",
	}
}

func (*postgres) workers(wanted int) int { return wanted }

func (p *postgres) pool() (*sql.DB, error) {
	if _, err := p.config.password(""); err != nil {
		return nil, err
	}
	return sql.OpenDB(&connector{config: p.config, base: p.conn}), nil
}

// begin bounds how long a frozen instance can hold locks, and makes the commit durable even where the
// server's default is not. The settings are local to the transaction, which suits a connection pooler.
func (p *postgres) begin(ctx context.Context, db *sql.DB) (*sql.Tx, error) {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	_, err = tx.ExecContext(ctx, `SELECT set_config('idle_in_transaction_session_timeout', $1, true),
		set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)`,
		strconv.FormatInt(p.config.Timeout.Milliseconds(), 10))
	if err != nil {
		_ = tx.Rollback()
		return nil, err
	}
	return tx, nil
}

func (*postgres) describe(ctx context.Context, tx *sql.Tx, t *table) (*sql.Rows, error) {
	// Text whose collation takes other bytes for the same is called citext.
	return tx.QueryContext(ctx, `SELECT attname, format_type(atttypid, atttypmod),
			CASE WHEN b.typtype = 'e' THEN 'text' WHEN b.typname = 'citext' OR NOT c.collisdeterministic THEN 'citext'
				ELSE format_type(b.oid, CASE WHEN t.typtype = 'd' THEN t.typtypmod ELSE atttypmod END) END,
			format_type(b.oid, -1), NOT attnotnull AND NOT t.typnotnull, atthasdef OR attidentity <> '' OR t.typdefault IS NOT NULL, attgenerated <> ''
		FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
			JOIN pg_type b ON b.oid = CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.oid END
			LEFT JOIN pg_collation c ON c.oid = attcollation
		WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, t.String())
}

func (*postgres) keys(ctx context.Context, tx *sql.Tx, t *table) ([][]string, error) {
	return scanKeys(tx.QueryContext(ctx, `SELECT indexrelid::text, attname
		FROM pg_index, unnest(indkey) WITH ORDINALITY AS k (number, place), pg_attribute
		WHERE indrelid = to_regclass($1) AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL AND indexprs IS NULL
			AND place <= indnkeyatts AND attrelid = indrelid AND attnum = number
		ORDER BY NOT indisprimary, indexrelid, place`, t.String()))
}

func (*postgres) vet(context.Context, *sql.Tx, *table) error { return nil }

func (*postgres) create(ctx context.Context, tx *sql.Tx, t *table) error {
	// IF NOT EXISTS does not see a table that another instance has yet to commit.
	if _, err := tx.ExecContext(ctx, "SELECT pg_advisory_xact_lock(hashtext($1))", t.name[len(t.name)-1]); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, t.definition())
	return err
}

// insert sends each column as one array, so the server starts one statement for the whole batch.
func (*postgres) insert(ctx context.Context, tx *sql.Tx, t *table, events []*Event) error {
	arrays := []any{
		pluck(events, func(e *Event) string { return e.Tenant }),
		pluck(events, func(e *Event) string { return e.Order }),
		pluck(events, func(e *Event) string { return e.Version }),
		pluck(events, func(e *Event) string { return e.Rank }),
		pluck(events, func(e *Event) int64 { return e.Tie }),
		pluck(events, t.stream.body),
		pluck(events, func(e *Event) string { return e.Origin }),
	}
	// Arrays unnested in the select list advance together and in order, and unlike unnest in FROM are
	// not first copied to a store that can spill to disk.
	source := "SELECT unnest($1::text[]), unnest($2::text[]), unnest($3::text[])::" + t.versionKind +
		", unnest($4::text[]), unnest($5::bigint[]), " + unnestPayloads(t, "$6") + ", unnest($7::text[])"
	if t.mode == Events {
		arrays = append(arrays, pluck(events, func(e *Event) string { return e.Key }))
		source += ", unnest($8::text[])"
	}
	if t.typed() {
		arrays = append(arrays, pluck(events, func(e *Event) string { return e.Type }))
		source += fmt.Sprintf(", nullif(unnest($%d::text[]), '')", len(arrays))
	}
	_, err := tx.ExecContext(ctx, t.insertFrom(source), arrays...)
	return err
}

func unnestPayloads(t *table, parameter string) string {
	payloads := "unnest(" + parameter + "::bytea[])"
	if t.stream.JSON {
		return "convert_from(" + payloads + ", 'UTF8')::" + t.payloadKind
	}
	return payloads
}

func (*postgres) insertJobs(ctx context.Context, tx *sql.Tx, t *table, jobs []*Event) (map[string]bool, error) {
	return scanSet(tx.QueryContext(ctx, t.insertFrom("SELECT unnest($1::text[]), $2::text, "+unnestPayloads(t, "$3")+", unnest($4::text[])"),
		pluck(jobs, func(e *Event) string { return e.Key }), t.stream.Applier,
		pluck(jobs, t.stream.body), pluck(jobs, func(e *Event) string { return e.Origin })))
}

func (*postgres) claim(ctx context.Context, tx *sql.Tx, t *table, keys []string) (map[string]bool, error) {
	return scanSet(tx.QueryContext(ctx, t.insertFrom("SELECT $1::text, $2::text, unnest($3::text[])"), t.stream.Pipeline, t.stream.Applier, keys))
}

func (*postgres) check(ctx context.Context, db *sql.DB, s *statement) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(raw any) error {
		described, err := raw.(*stdlib.Conn).Conn().PgConn().Prepare(ctx, "", s.text, nil)
		if err == nil && len(described.ParamOIDs) != len(s.parameters) {
			return misconfigured(errors.New("it has numbered parameters"))
		}
		// With no event in play, a data exception is a bad literal in the statement.
		if e, ok := errors.AsType[*pgconn.PgError](err); ok && strings.HasPrefix(e.Code, "22") {
			return misconfigured(err)
		}
		return err
	})
}

func (p *postgres) blame(err error) culprit {
	if errors.Is(err, errCleartextPassword) {
		return theSetup
	} else if errors.Is(err, errOccupied) {
		return aRace
	}
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || p.config.retriesState(e.Code) || p.config.retries(e.ConstraintName) {
		return circumstances
	}
	// A missing right, a sequence that ran out, and transaction ids about to wrap around share a class
	// with the errors below, but are the server's state.
	if e.Code == "42501" || e.Code == "2200H" || strings.HasPrefix(e.Routine, "GetNew") {
		return circumstances
	}
	switch fmt.Sprintf("%.2s", e.Code) {
	case "22", "23", "44", "54", "P0": // data, constraint, view check, size limit, raised exception
		return theEvent
	case "0A", "3F", "42": // unsupported, no such schema, syntax or an unknown name
		return theSetup
	}
	return circumstances
}
