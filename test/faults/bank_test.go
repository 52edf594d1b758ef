package faults

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/orderly/orderly/test/testenv"
)

// payment is an event that adds to its order's balance. Step numbers an order's events from 1, whatever their versions.
type payment struct {
	ID      string `json:"event_id"`
	Tenant  string `json:"tenant_id"`
	Order   string `json:"order_id"`
	Version int    `json:"version"`
	Step    int    `json:"step"`
	Cents   int    `json:"cents"`
}

func newPayment(tenant, order string, version, step, cents int) payment {
	return payment{fmt.Sprint(order, "/", step), tenant, order, version, step, cents}
}

func (p payment) encode() []byte {
	value, _ := json.Marshal(p) // every field can be encoded
	return value
}

// balance shows a lost, repeated or reordered payment.
type balance struct {
	cents int
	steps string
}

// balancesOf returns the result of applying each payment once, in the order given.
func balancesOf(payments []payment) map[string]balance {
	balances := map[string]balance{}
	for _, p := range payments {
		b := balances[p.Order]
		balances[p.Order] = balance{b.cents + p.Cents, strings.TrimSpace(b.steps + " " + strconv.Itoa(p.Step))}
	}
	return balances
}

// addTo returns a statement that is not idempotent. It fails for an event whose id is in the table refused.
func addTo(table string) string {
	return `INSERT INTO ` + table + ` AS b SELECT e ->> 'order_id', (e ->> 'cents')::int,
		CASE WHEN e ->> 'event_id' NOT IN (SELECT id FROM refused) THEN e ->> 'step' END FROM (SELECT @payload::jsonb AS e) AS event
		ON CONFLICT (order_id) DO UPDATE SET cents = b.cents + excluded.cents, steps = b.steps || ' ' || excluded.steps`
}

// bank is a Postgres database of balances.
type bank struct {
	t   testing.TB
	url string
	db  *sql.DB
}

func newBank(t testing.TB) bank {
	b := openBank(t, testenv.Postgres(t))
	b.exec(`CREATE TABLE balances (order_id text PRIMARY KEY, cents int NOT NULL, steps text NOT NULL);
		CREATE TABLE copies (LIKE balances INCLUDING ALL); CREATE TABLE refused (id text)`)
	return b
}

func openBank(t testing.TB, url string) bank {
	db, err := sql.Open("pgx", url)
	if err != nil {
		t.Fatal(err)
	}
	db.SetMaxIdleConns(0) // a database with connections cannot be copied
	return bank{t, url, db}
}

func (b bank) exec(statement string, values ...any) {
	b.t.Helper()
	if _, err := b.db.Exec(statement, values...); err != nil {
		b.t.Fatalf("%s: %v", statement, err)
	}
}

func (b bank) refuse(id string) { b.exec("INSERT INTO refused VALUES ($1)", id) }

func (b bank) accept() { b.exec("DELETE FROM refused") }

func (b bank) each(query string, scan func(*sql.Rows) error) {
	b.t.Helper()
	rows, err := b.db.Query(query)
	if err != nil {
		b.t.Fatal(err)
	}
	defer rows.Close()
	for err == nil && rows.Next() {
		err = scan(rows)
	}
	if err != nil || rows.Err() != nil {
		b.t.Fatal(err, rows.Err())
	}
}

func (b bank) balances(table string) map[string]balance {
	balances := map[string]balance{}
	b.each("SELECT order_id, cents, steps FROM "+table, func(rows *sql.Rows) error {
		var order string
		var found balance
		err := rows.Scan(&order, &found.cents, &found.steps)
		balances[order] = found
		return err
	})
	return balances
}

func (b bank) tables(schema string) (names []string) {
	b.each("SELECT tablename FROM pg_tables WHERE schemaname = '"+schema+"'", func(rows *sql.Rows) error {
		names = append(names, "")
		return rows.Scan(&names[len(names)-1])
	})
	return names
}

// backUp copies one snapshot of every table, in place of the last backup. Writers may be running.
func (b bank) backUp() {
	script := "BEGIN ISOLATION LEVEL REPEATABLE READ; DROP SCHEMA IF EXISTS backup CASCADE; CREATE SCHEMA backup;"
	for _, name := range b.tables("public") {
		script += fmt.Sprintf("CREATE TABLE backup.%s AS TABLE public.%[1]s;", pgx.Identifier{name}.Sanitize())
	}
	b.exec(script + "COMMIT")
}

// restore puts the backup back in one transaction. Writers may be running.
func (b bank) restore() {
	var names []string
	var fill string
	saved := b.tables("backup")
	for _, name := range b.tables("public") {
		names = append(names, pgx.Identifier{name}.Sanitize())
		if slices.Contains(saved, name) {
			fill += fmt.Sprintf("INSERT INTO public.%s TABLE backup.%[1]s;", names[len(names)-1])
		}
	}
	testenv.Eventually(b.t, "the restore wins its locks", func() bool {
		_, err := b.db.Exec("SET LOCAL lock_timeout = 200; TRUNCATE " + strings.Join(names, ", ") + ";" + fill)
		return err == nil
	})
}

// move returns a copy of the database at another address. Nothing may be connected to it.
func (b bank) move() bank {
	target := testenv.Postgres(b.t)
	name := func(address string) string {
		parsed, _ := url.Parse(address) // the driver has taken it
		return parsed.Path[1:]
	}
	admin := openBank(b.t, strings.Replace(target, name(target), "postgres", 1))
	admin.exec("DROP DATABASE " + name(target))
	admin.exec("CREATE DATABASE " + name(target) + " TEMPLATE " + name(b.url))
	return openBank(b.t, target)
}
