package sink

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// Reader reads back the table of a SQL sink.
type Reader struct {
	sink   *sqlSink
	stream Stream
	// claim says where an owner's rows are, if the reader was made for one.
	claim  Claim
	shared bool
	// db and spellings are set in mode Columns, by Map.
	db        *sql.DB
	spellings map[[2]string][]byte
	// found marks the mapped columns that some event has set.
	found []bool
}

// Row is a stored event. Its bytes are valid only during the visit.
type Row struct {
	Tenant, Order, Version, Rank, Origin, Payload sql.RawBytes
	// Seq rises as an order's events are inserted. It is zero in mode Latest.
	Seq int64
	// In mode Columns, Key names the order's row in the user's table, and Deleted says that it should have none.
	Key     sql.RawBytes
	Deleted bool
}

// ForReading returns c in a mode, for a caller that writes nothing and so needs no statement.
func (c Config) ForReading(mode Mode) Config {
	c.Mode = mode
	if mode != Columns && mode != "" {
		c.Mapping = Mapping{}
	}
	if mode == Statement && c.Statement == "" && c.Apply == nil {
		c.Apply = func(context.Context, *sql.Tx, Event) error { return errors.ErrUnsupported }
	}
	return c
}

// Reader returns nil for a sink that cannot be read back.
func (c Config) Reader(stream Stream) (*Reader, error) {
	built, err := c.build()
	if s, ok := built.(*sqlSink); ok {
		return &Reader{sink: s, stream: stream}, nil
	}
	return nil, err
}

// Mode returns the sink's mode.
func (r *Reader) Mode() Mode { return r.sink.config.Mode }

// Respells reports whether the database keeps a payload's JSON value, and not its bytes.
func (r *Reader) Respells() bool { return r.stream.JSON && r.sink.engine.dialect().json == "jsonb" }

// Sent returns the part of a payload that the sink sends to the database.
func (r *Reader) Sent(payload []byte) []byte { return r.stream.body(&Event{Payload: payload}) }

// Read visits one snapshot of a table of mode [Latest] or [Events], in no order.
func (r *Reader) Read(ctx context.Context, visit func(*Row) error) error {
	seq := "0"
	if r.Mode() == Events {
		seq = "seq"
	}
	var row Row
	return r.scan(ctx, "tenant_id, order_id, version, version_rank, origin, payload, "+seq, "", nil, func(rows *sql.Rows) error {
		row = Row{} // database/sql would write into the driver's bytes of the row before
		if err := rows.Scan(&row.Tenant, &row.Order, &row.Version, &row.Rank, &row.Origin, &row.Payload, &row.Seq); err != nil {
			return err
		}
		return visit(&row)
	})
}

// Keys visits the idempotency key of each event whose statement has committed. A key is valid only during the visit.
func (r *Reader) Keys(ctx context.Context, visit func(key []byte) error) error {
	scope := []any{cmp.Or(r.claim.Pipeline, r.stream.Pipeline), cmp.Or(r.claim.Applier, r.stream.Applier)}
	return r.scan(ctx, "idempotency_key", "WHERE "+r.sink.engine.dialect().equal("pipeline", "applier"), scope, func(rows *sql.Rows) error {
		var key sql.RawBytes
		if err := rows.Scan(&key); err != nil {
			return err
		}
		return visit(key)
	})
}

func (r *Reader) scan(ctx context.Context, columns, where string, args []any, visit func(*sql.Rows) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("read %s: %w", r.sink.destination(), err)
		}
	}()
	exists := false
	err = r.look(ctx, func(ctx context.Context, tx *sql.Tx) (err error) {
		exists, err = r.sink.exists(ctx, tx, r.sink.table)
		return err
	})
	if err != nil || !exists {
		return err // a table that was dropped has no rows
	}
	db, err := r.sink.engine.pool()
	if err != nil {
		return err
	}
	defer db.Close()
	rows, err := db.QueryContext(ctx, fmt.Sprintf("SELECT %s FROM %s %s", columns, r.sink.table, where), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := visit(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
