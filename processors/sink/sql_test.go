package sink_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/sink/sinktest"
)

func TestSQLConformance(t *testing.T) {
	const where = " WHERE tenant_id = $1 AND order_id = $2"
	for engine, fresh := range engines {
		for mode, query := range map[sink.Mode]string{
			sink.Latest:    `SELECT payload FROM "orderly_sink-test.1"` + where,
			sink.Events:    `SELECT payload FROM "orderly_sink-test.1_events"` + where + " ORDER BY seq",
			sink.Columns:   "SELECT payload FROM mapped" + where,
			sink.Statement: "SELECT payload FROM ledger" + where + " ORDER BY seq",
		} {
			t.Run(engine+"/"+string(mode), func(t *testing.T) {
				sinktest.Run(t, func(t *testing.T) sinktest.Subject {
					db := fresh(t)
					return sinktest.Subject{
						Sink: build(t, configFor(t, db, mode)), LatestOnly: mode == sink.Latest || mode == sink.Columns,
						Read: func(ctx context.Context, tenant, order string) ([][]byte, error) {
							return db.column(ctx, query, tenant, order)
						},
					}
				})
			})
		}
	}
}

// configFor gives mode Statement a ledger, in which a repeated run would show as a second row.
func configFor(t *testing.T, db database, mode sink.Mode) sink.Config {
	c := sink.Config{URL: db.url, Mode: mode}
	if mode == sink.Columns {
		id := db.pick("text", "text", "varbinary(100)")
		db.exec(t, "CREATE TABLE mapped (tenant_id "+id+", order_id "+id+", version text, payload text, PRIMARY KEY (tenant_id, order_id))")
		c.Table, c.Mapping.Columns = "mapped", []string{"tenant_id=@tenant", "order_id=@order", "version=@version", "payload=@payload"}
	}
	if mode == sink.Statement {
		id := db.pick("text", "text", "blob")
		db.exec(t, "CREATE TABLE ledger (seq "+db.pick("serial", "INTEGER PRIMARY KEY")+", tenant_id "+id+", order_id "+id+", version text, payload text)")
		c.Statement = "INSERT INTO ledger (tenant_id, order_id, version, payload) VALUES (@tenant, @order, @version, @payload);\n"
	}
	return c
}

// Instances race to create the table, and then write the same events in opposite orders, as a zombie might.
func TestRacingInstances(t *testing.T) {
	for mode, outcome := range map[sink.Mode][2]string{
		sink.Latest:    {"SELECT count(*) FROM orderly_orders WHERE version = 3", "200"},
		sink.Events:    {"SELECT count(*) FROM (SELECT version, row_number() OVER (PARTITION BY order_id ORDER BY seq) AS n FROM orderly_orders_events) e WHERE version = n", "600"},
		sink.Columns:   {"SELECT count(*) FROM mapped WHERE version = '3'", "200"},
		sink.Statement: {"SELECT count(*) FROM ledger", "600"},
	} {
		t.Run(string(mode), func(t *testing.T) {
			onEachEngine(t, func(t *testing.T, db database) {
				c := configFor(t, db, mode)
				var instances sync.WaitGroup
				for i := range 4 {
					s := build(t, c)
					var batch [][]sink.Event
					for n := range 200 {
						batch = append(batch, sinktest.Order("acme", strconv.Itoa(n), "1", "2", "3"))
					}
					if i%2 == 1 {
						slices.Reverse(batch)
					}
					instances.Go(func() {
						_, err := s.Open(t.Context(), orders)
						// SQLite does not wait for another connection that is switching a new file to WAL.
						for start := time.Now(); !db.postgres && !db.mysql && err != nil && time.Since(start) < time.Minute; {
							if _, permanent := fault.Reason(err); permanent {
								break
							}
							_, err = s.Open(t.Context(), orders)
						}
						if err == nil {
							err = s.Write(t.Context(), slices.Concat(batch...))
						}
						if err != nil {
							t.Error(err)
						}
					})
				}
				instances.Wait()
				db.want(t, outcome[0], outcome[1])
			})
		})
	}
}

func TestColumns(t *testing.T) {
	onEachEngine(t, func(t *testing.T, db database) {
		e := sinktest.Order("acme", "o-1", "9223372036854775807")
		must(t, open(t, sink.Config{URL: db.url}, orders).Write(t.Context(), e))
		db.want(t, "SELECT version || ' ' || version_rank || ' ' || version_tie || ' ' || origin FROM orderly_orders",
			"9223372036854775807 "+e[0].Rank+" 0 source/0/0")
		if db.mysql {
			return
		}
		db.want(t, "SELECT "+db.pick("pg_typeof(version) || ' ' || pg_typeof(payload)", "typeof(version) || ' ' || typeof(payload)")+" FROM orderly_orders",
			db.pick("bigint jsonb", "integer text"))
	})
}

func TestPayloads(t *testing.T) {
	onEachEngine(t, func(t *testing.T, db database) {
		write := func(stream sink.Stream, payloads ...[]byte) {
			var batch []sink.Event
			for i, payload := range payloads {
				e := sinktest.Order("acme", strconv.Itoa(i), "1")[0]
				e.Payload = payload
				batch = append(batch, e)
			}
			must(t, open(t, sink.Config{URL: db.url}, stream).Write(t.Context(), batch))
		}
		write(orders, []byte("\x00\x00\x00\x00{{\"n\":1}"), []byte("\uFEFF{\"n\":2}"), nil)
		db.want(t, "SELECT "+db.pick("payload->>'n'", "payload->>'n'", "json_value(payload, '$.n')")+" FROM orderly_orders ORDER BY order_id", "1", "2", "")

		write(sink.Stream{Pipeline: "avro"}, []byte("\x00\x00\x00\x00\x07\xff"), []byte{}, nil)
		db.want(t, "SELECT payload FROM orderly_avro WHERE payload IS NOT NULL ORDER BY order_id", "\x00\x00\x00\x00\x07\xff", "")
	})
}

func TestWrongShape(t *testing.T) {
	for complaint, columns := range map[string]string{
		"no column version_rank": "version %i, PRIMARY KEY (tenant_id, order_id)",
		"column version is":      "version text, version_rank text, PRIMARY KEY (tenant_id, order_id)",
		"has no default":         "version %i, version_rank text, note text NOT NULL, PRIMARY KEY (tenant_id, order_id)",
		"ON CONFLICT":            "version %i, version_rank text",
	} {
		t.Run(complaint, func(t *testing.T) {
			onEachEngine(t, func(t *testing.T, db database) {
				db.createOrders(t, columns)
				_, err := build(t, sink.Config{URL: db.url}).Open(t.Context(), orders)
				wantError(t, err, reasons.Misconfigured, strings.Replace(complaint, "ON CONFLICT", db.pick("ON CONFLICT", "ON CONFLICT", "no unique key"), 1), "--sql-table", "CREATE TABLE")
			})
		})
	}
}

func TestOwnTableWithConstraint(t *testing.T) {
	onEachEngine(t, func(t *testing.T, db database) {
		db.createOrders(t, "version %i CHECK (version < 3), version_rank text, note varchar(9) NOT NULL DEFAULT 'new', PRIMARY KEY (tenant_id, order_id)")
		s := open(t, sink.Config{URL: db.url}, orders)
		good, bad := sinktest.Order("acme", "a", "1"), sinktest.Order("acme", "b", "3")
		wantError(t, s.Write(t.Context(), slices.Concat(good, bad)), reasons.Rejected)
		db.want(t, "SELECT note FROM orderly_orders")
		must(t, s.Write(t.Context(), good))
		db.want(t, "SELECT note FROM orderly_orders", "new")

		db.exec(t, "DROP TABLE orderly_orders")
		wantError(t, s.Write(t.Context(), good), transient, "orderly_orders")
	})
}

func TestLockedTableTimesOut(t *testing.T) {
	onEachEngine(t, func(t *testing.T, db database) {
		s := open(t, sink.Config{URL: db.url, Timeout: time.Second}, orders)
		e := sinktest.Order("acme", "o-1", "1", "2")
		must(t, s.Write(t.Context(), e[:1]))
		tx, err := db.BeginTx(t.Context(), nil)
		must(t, err)
		_, err = tx.ExecContext(t.Context(), "UPDATE orderly_orders SET origin = ''")
		must(t, err)

		wantError(t, s.Write(t.Context(), e[1:]), transient)
		must(t, tx.Rollback())
		must(t, s.Write(t.Context(), e[1:]))
		db.want(t, "SELECT version FROM orderly_orders", "2")
	})
}
