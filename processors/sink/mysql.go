package sink

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// mySQL is MySQL or MariaDB.
type mySQL struct {
	config Config
	conn   *mysql.Config
}

func (c Config) toMySQL() bool {
	return strings.HasPrefix(c.URL, "mysql:") || strings.HasPrefix(c.URL, "mariadb:")
}

func (m *mySQL) location() string { return "mysql://" + m.conn.Addr + "/" + m.conn.DBName }

func (*mySQL) dialect() dialect {
	return dialect{
		// MySQL's own JSON type rounds numbers to doubles. Its JSON functions read text too.
		text: "text", integer: "bigint", json: "longtext", bytes: "longblob", time: "datetime(6)", now: "CURRENT_TIMESTAMP(6)",
		// No collation that both servers have tells "a" from "a ".
		indexed: "varbinary(%d)",
		serial:  "NOT NULL AUTO_INCREMENT PRIMARY KEY", eventKey: "UNIQUE", maxName: 64,
		tableOptions: " ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin",
		nameQuote:    "`", timeLayout: wallClock, token: mysqlToken, mysql: true,
	}
}

func (*mySQL) workers(wanted int) int { return wanted }

// begin asks for the level at which each read sees what is committed, and no gaps between rows are locked.
func (*mySQL) begin(ctx context.Context, db *sql.DB) (*sql.Tx, error) {
	return db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
}

const ofTable = " WHERE table_schema = coalesce(?, database()) AND table_name = ?"

func schemaAndName(t *table) []any {
	if len(t.name) == 2 {
		return anys(t.name)
	}
	return []any{nil, t.name[0]}
}

// describe leaves out an integer's display width. MariaDB gives the default NULL as that word.
func (*mySQL) describe(ctx context.Context, tx *sql.Tx, t *table) (*sql.Rows, error) {
	return tx.QueryContext(ctx, `SELECT column_name,
			CASE WHEN column_type = 'tinyint(1)' THEN 'boolean' WHEN data_type = 'bigint' THEN 'bigint' ELSE column_type END,
			column_type, '', is_nullable = 'YES', coalesce(column_default, 'NULL') <> 'NULL' OR extra LIKE '%auto_increment%',
			extra LIKE '%VIRTUAL%' OR extra LIKE '%STORED%'
		FROM information_schema.columns`+ofTable+" ORDER BY ordinal_position", schemaAndName(t)...)
}

// keys gives no name to a part of a key that is an expression, or only the start of a column.
func (*mySQL) keys(ctx context.Context, tx *sql.Tx, t *table) ([][]string, error) {
	return scanKeys(tx.QueryContext(ctx, "SELECT index_name, CASE WHEN sub_part IS NULL THEN coalesce(column_name, '') ELSE '' END "+
		"FROM information_schema.statistics"+ofTable+" AND non_unique = 0 ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index", schemaAndName(t)...))
}

func (m *mySQL) vet(ctx context.Context, tx *sql.Tx, t *table) error {
	var storage string
	var atomic bool
	err := tx.QueryRowContext(ctx, "SELECT coalesce(t.engine, 'a view'), coalesce(transactions, 'NO') = 'YES' FROM information_schema.tables t "+
		"LEFT JOIN information_schema.engines e ON e.engine = t.engine"+ofTable, schemaAndName(t)...).Scan(&storage, &atomic)
	if err != nil {
		return err
	} else if !atomic {
		return misconfigured(fmt.Errorf("table %s is %s, which cannot roll back; run: ALTER TABLE %[1]s ENGINE=InnoDB", t, storage))
	} else if t.unique == nil {
		return nil // it is the user's, whose rows are looked up before they are written
	}
	keys, err := m.keys(ctx, tx, t)
	if err != nil {
		return err
	}
	// ON DUPLICATE KEY cannot say which key it means.
	hasOwn := false
	for _, key := range keys {
		covers := !slices.ContainsFunc(t.unique, func(name string) bool { return !slices.Contains(key, name) })
		hasOwn = hasOwn || covers && len(key) == len(t.unique)
		if !covers && !slices.Contains(key, "seq") && !slices.Contains(key, "row_key") {
			return misconfigured(t.wrongShape(fmt.Errorf("its unique key (%s) could take one event for another", strings.Join(key, ", "))))
		}
	}
	if !hasOwn {
		return misconfigured(t.wrongShape(fmt.Errorf("it has no unique key (%s)", strings.Join(t.unique, ", "))))
	}
	return nil
}

// create begins anew, since a definition commits the transaction.
func (*mySQL) create(ctx context.Context, tx *sql.Tx, t *table) error {
	if _, err := tx.ExecContext(ctx, t.definition()); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, "START TRANSACTION")
	return err
}

// lockOwners takes a lock that outlasts the commit which a definition makes.
func (m *mySQL) lockOwners(ctx context.Context, tx *sql.Tx) error {
	var locked sql.NullBool
	err := tx.QueryRowContext(ctx, "SELECT get_lock(?, ?)", ownersTable+digest(m.conn.DBName), m.seconds()).Scan(&locked)
	if err == nil && !locked.Bool {
		return errors.New("another instance holds the lock on " + ownersTable)
	}
	return err
}

// insertRows writes rows with as few statements as the server's packets allow, and returns how many it changed.
func insertRows(ctx context.Context, tx *sql.Tx, into *table, columns []string, rows [][]any, onDuplicate string) (changed int64, err error) {
	const maxBytes, maxValues = 512 << 10, 30_000
	tuple := "(" + into.dialect.params(1, len(columns)) + ")"
	if onDuplicate != "" {
		onDuplicate = " ON DUPLICATE KEY UPDATE " + onDuplicate
	}
	for len(rows) > 0 {
		var values []any
		n := 0
		for size := 0; n < len(rows) && size < maxBytes && len(values) < maxValues; n++ {
			values = append(values, rows[n]...)
			size += sizeOf(rows[n])
		}
		rows = rows[n:]
		result, err := tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO %s (%s) VALUES %s%s",
			into, strings.Join(columns, ", "), tuple+strings.Repeat(","+tuple, n-1), onDuplicate), values...)
		if err != nil {
			return 0, err
		}
		count, _ := result.RowsAffected() // this driver always knows
		changed += count
	}
	return changed, nil
}

func sizeOf(row []any) (size int) {
	for _, value := range row {
		switch v := value.(type) {
		case string:
			size += len(v)
		case []byte:
			size += len(v)
		}
		size += 16
	}
	return size
}

const keepRow = "idempotency_key = idempotency_key"

func (*mySQL) insert(ctx context.Context, tx *sql.Tx, t *table, events []*Event) error {
	onDuplicate := keepRow
	if t.mode == Latest {
		onDuplicate = ifNewer(t)
	}
	_, err := insertRows(ctx, tx, t, t.written(), pluck(events, t.row), onDuplicate)
	return err
}

// ifNewer returns the version guard. Each assignment sees those before it, so the tie and the rank come last.
func ifNewer(t *table) string {
	newer := "(VALUES(version_rank), VALUES(version_tie)) " + t.guard() + " (version_rank, version_tie)"
	if t.guardsTies() {
		newer += " AND (VALUES(version_rank) <> version_rank OR substring_index(VALUES(origin), '/', 2) = substring_index(origin, '/', 2))"
	}
	if t.mode == Columns {
		newer += " AND tenant_id = VALUES(tenant_id) AND order_id = VALUES(order_id)" // the duplicate may be row_key
	}
	names := slices.DeleteFunc(t.written()[len(t.unique):], func(name string) bool { return strings.HasPrefix(name, "version_") })
	return strings.Join(pluck(append(names, "version_tie", "version_rank"), func(name string) string {
		value := "VALUES(" + name + ")"
		if name == "row_key" {
			value = "coalesce(row_key, " + value + ")"
		}
		return fmt.Sprintf("%s = IF(%s, %s, %[1]s)", name, newer, value)
	}), ", ")
}

func (*mySQL) insertJobs(ctx context.Context, tx *sql.Tx, t *table, jobs []*Event) (map[string]bool, error) {
	return insertUnseen(ctx, tx, t, jobs, nil)
}

func (*mySQL) claim(ctx context.Context, tx *sql.Tx, t *table, keys []string) (map[string]bool, error) {
	return insertUnseen(ctx, tx, t, pluck(keys, func(key string) *Event { return &Event{Key: key} }), []any{t.stream.Pipeline, t.stream.Applier})
}

var errRaced = errors.New("another instance wrote some of the same events meanwhile")

// insertUnseen looks first, since an insert cannot say which rows it added. scope has the unique key's first values.
func insertUnseen(ctx context.Context, tx *sql.Tx, t *table, events []*Event, scope []any) (map[string]bool, error) {
	where := ""
	if scope != nil {
		where = t.dialect.equal(t.unique[:len(scope)]...) + " AND "
	}
	added := make(map[string]bool, len(events))
	var rows [][]any
	for some := range slices.Chunk(events, 256) {
		query := fmt.Sprintf("SELECT idempotency_key FROM %s WHERE %sidempotency_key IN (%s)", t, where, t.dialect.params(1, len(some)))
		seen, err := scanSet(tx.QueryContext(ctx, query, slices.Concat(scope, anys(pluck(some, keyOf)))...))
		if err != nil {
			return nil, err
		}
		for _, e := range some {
			if !seen[e.Key] && !added[e.Key] {
				added[e.Key], rows = true, append(rows, t.row(e))
			}
		}
	}
	changed, err := insertRows(ctx, tx, t, t.written(), rows, keepRow)
	if err == nil && changed != int64(len(rows)) {
		err = errRaced
	}
	return added, err
}

func (*mySQL) check(ctx context.Context, db *sql.DB, s *statement) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(raw any) error {
		prepared, err := raw.(driver.ConnPrepareContext).PrepareContext(ctx, s.text)
		if err != nil {
			return err
		}
		defer prepared.Close()
		if prepared.NumInput() != len(s.parameters) {
			return misconfigured(errors.New("it has a ? of its own"))
		}
		return nil
	})
}

// mysqlStates gives errors about an event the SQLSTATE codes that Postgres has for them. Their own say less.
var mysqlStates = map[uint16]string{
	1048: "23502", 1364: "23502", 1216: "23503", 1217: "23503", 1451: "23503", 1452: "23503", 1062: "23505", 1586: "23505",
	3819: "23514", 4025: "23514", 1526: "23514", 1644: "P0001",
	1118: "54000", 1153: "54000", 1301: "54000", // too large
	1265: "22000", 1300: "22021", 1366: "22021", 3854: "22021", 3988: "22021", 1411: "22000", 1525: "22000", // not of the type or the character set
	4035: "22032", 4036: "22032", 4037: "22032", 4038: "22032", 4039: "22032", 4040: "22032", // malformed JSON
}

func (m *mySQL) blame(err error) culprit {
	e, ok := errors.AsType[*mysql.MySQLError](err)
	switch {
	case errors.Is(err, errRaced):
		return aRace
	case errors.Is(err, mysql.ErrPktTooLarge), ok && e.Number == 1105 && strings.Contains(e.Message, "max_allowed_packet"): // it has no number of its own
		return theEvent
	case errors.Is(err, mysql.ErrCleartextPassword), errors.Is(err, mysql.ErrNoTLS):
		return theSetup
	case !ok:
		return circumstances
	}
	state, named := string(e.SQLState[:]), mysqlStates[e.Number]
	if m.config.retries(strconv.Itoa(int(e.Number))) || m.config.retriesState(state) || m.config.retriesState(named) {
		return circumstances
	}
	switch e.Number {
	case 1213: // deadlock
		return aRace
	case 1044, 1049, 1142, 1143, 1203, 1226, 1227, 1370, 167: // rights, a missing database, quotas, a counter that ran out
		return circumstances
	case 1052, 1136, 1295: // an ambiguous column, too many or few values, a statement that cannot be prepared
		return theSetup
	}
	switch class := state[:2]; {
	case named != "", class == "22", class == "23":
		return theEvent
	case class == "42", class == "0A":
		return theSetup
	}
	return circumstances
}
