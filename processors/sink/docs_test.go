package sink_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/sink/sinktest"
)

func TestTheManualsStatementKeepsARightBalance(t *testing.T) {
	page, err := os.ReadFile("../../docs/sinks.md")
	must(t, err)
	example := regexp.MustCompile(`--sql-statement "([^"]*balances[^"]*)"`).FindSubmatch(page)
	if example == nil {
		t.Fatal("the manual has no example")
	}
	db := newPostgres(t)
	db.exec(t, "CREATE TABLE balances (tenant text PRIMARY KEY, cents bigint)")
	s := open(t, sink.Config{URL: db.url, Statement: string(example[1])}, orders)
	events := sinktest.Order("acme", "o-1", "1", "2", "3", "4", "5")
	for i, payload := range [][]byte{[]byte(`{"data":{"cents":5}}`), []byte(`{"data":{}}`), []byte(`{"data":{"cents":null}}`), nil, []byte(`{"data":{"cents":7}}`)} {
		events[i].Payload = payload
	}
	must(t, s.Write(t.Context(), events))
	db.want(t, "SELECT cents FROM balances", "12")
}

func TestTheManualsStatementsWriteAnOrderAndItsLines(t *testing.T) {
	page, err := os.ReadFile("../../docs/sinks.md")
	must(t, err)
	example := regexp.MustCompile("```sql\n([^`]*order_lines[^`]*)```").FindSubmatch(page)
	if example == nil {
		t.Fatal("the manual has no example")
	}
	db := newPostgres(t)
	db.exec(t, "CREATE TABLE orders (id text PRIMARY KEY, state text, changed timestamptz); CREATE TABLE order_lines (order_id text, sku text, quantity int)")
	events := history("acme", "o-1", `created:{"lines":[{"sku":"a","quantity":1}]}`, `changed:{"lines":[{"sku":"b","quantity":2}]}`, "paid:{}")
	must(t, open(t, sink.Config{URL: db.url, Statement: string(example[1])}, orders).Write(t.Context(), events))
	db.want(t, "SELECT state || sku || quantity FROM orders JOIN order_lines ON id = order_id", "paidb2")
}
