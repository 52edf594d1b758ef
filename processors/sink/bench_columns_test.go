package sink_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/go-faster/jx"
	"github.com/jackc/pgx/v5"

	"github.com/orderly/orderly/processors/sink"
)

const typedTable = `CREATE TABLE t (tenant_id varchar(64), order_id varchar(64), version bigint, event_id text, type text, cents bigint, note text,
	PRIMARY KEY (tenant_id, order_id))`

// typedValues reads an event's fields in one pass, as a consumer that is tuned for speed would.
func typedValues(e *sink.Event) ([]any, error) {
	values := []any{e.Tenant, e.Order, nil, nil, nil, nil, nil}
	var member func(d *jx.Decoder, name []byte) error
	member = func(d *jx.Decoder, name []byte) (err error) {
		switch string(name) {
		case "version":
			values[2], err = d.Int64()
		case "event_id":
			values[3], err = d.Str()
		case "type":
			values[4], err = d.Str()
		case "cents":
			values[5], err = d.Int64()
		case "note":
			values[6], err = d.Str()
		case "data":
			return d.ObjBytes(member)
		default:
			return d.Skip()
		}
		return err
	}
	return values, jx.DecodeBytes(e.Payload).ObjBytes(member)
}

// typedPerRow is the baseline: an upsert per event, pipelined in one transaction. It keeps no record of deletes.
func typedPerRow(ctx context.Context, conn *pgx.Conn, events []sink.Event) error {
	var batch pgx.Batch
	for i := range events {
		values, err := typedValues(&events[i])
		if err != nil {
			return err
		}
		batch.Queue(`INSERT INTO t VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (tenant_id, order_id) DO UPDATE
			SET version = $3, event_id = $4, type = $5, cents = $6, note = $7`, values...)
	}
	return conn.SendBatch(ctx, &batch).Close()
}

func BenchmarkColumns(b *testing.B) {
	mapping := sink.Mapping{Columns: []string{
		"tenant_id=@tenant", "order_id=@order", "version=version", "event_id=event_id", "type=type", "cents=data.cents", "note=data.note",
	}}
	for _, shape := range []struct{ perOrder, open int }{{10, 1000}, {10, 10_000}, {1, 1000}} {
		name := fmt.Sprintf("events=%d/open=%d/", shape.perOrder, shape.open)
		for _, engine := range []string{"sqlite", "mysql", "postgres"} {
			b.Run(name+engine, func(b *testing.B) {
				db := engines[engine](b)
				db.exec(b, typedTable)
				s := build(b, sink.Config{URL: db.url, Table: "t", Mapping: mapping})
				limits, err := s.Open(b.Context(), orders)
				must(b, err)
				measure(b, workload(b.N, limits.Workers, shape.perOrder, shape.open), limits.Batch, func(_ int, batch []sink.Event) error {
					return s.Write(b.Context(), batch)
				})
			})
		}
		for _, workers := range []int{1, 4} {
			b.Run(fmt.Sprint(name, "per-row-x", workers), func(b *testing.B) {
				db := newPostgres(b)
				db.exec(b, typedTable)
				conns := connections(b, db, workers)
				measure(b, workload(b.N, workers, shape.perOrder, shape.open), 500, func(w int, batch []sink.Event) error {
					return typedPerRow(b.Context(), conns[w], batch)
				})
			})
		}
	}
}
