package sink

import (
	"context"
	"database/sql"
	"fmt"
)

// Reader reads back the table of a SQL sink in mode [Latest] or [Events].
type Reader struct {
	sink   *sqlSink
	stream Stream
}

// Row is a stored event. Its bytes are valid only during the visit.
type Row struct {
	Tenant, Order, Version, Origin, Payload sql.RawBytes
	// Seq rises as an order's events are inserted. It is zero in mode Latest.
	Seq int64
}

// Reader returns nil for a sink that does not keep the events themselves.
func (c Config) Reader(stream Stream) (*Reader, error) {
	built, err := c.build()
	if s, ok := built.(*sqlSink); ok && s.config.Mode != Statement {
		return &Reader{s, stream}, nil
	}
	return nil, err
}

// Mode returns Latest or Events.
func (r *Reader) Mode() Mode { return r.sink.config.Mode }

// Respells reports whether the database keeps a payload's JSON value, and not its bytes.
func (r *Reader) Respells() bool { return r.stream.JSON && r.sink.engine.dialect().json == "jsonb" }

// Sent returns the part of a payload that the sink sends to the database.
func (r *Reader) Sent(payload []byte) []byte { return r.stream.body(&Event{Payload: payload}) }

// Read visits one snapshot of the table, in no order.
func (r *Reader) Read(ctx context.Context, visit func(*Row) error) error {
	if err := r.read(ctx, visit); err != nil {
		return fmt.Errorf("read %s: %w", r.sink.destination(), err)
	}
	return nil
}

func (r *Reader) read(ctx context.Context, visit func(*Row) error) error {
	t, err := newTable(r.sink.config, r.stream, r.sink.engine.dialect())
	if err != nil {
		return err
	}
	db, err := r.sink.engine.pool()
	if err != nil {
		return err
	}
	defer db.Close()
	seq := "0"
	if t.mode == Events {
		seq = "seq"
	}
	rows, err := db.QueryContext(ctx, fmt.Sprintf("SELECT tenant_id, order_id, version, origin, payload, %s FROM %s", seq, t))
	if err != nil {
		return err
	}
	defer rows.Close()
	var row Row
	for rows.Next() {
		row = Row{} // database/sql would write into the driver's bytes of the row before
		if err := rows.Scan(&row.Tenant, &row.Order, &row.Version, &row.Origin, &row.Payload, &row.Seq); err != nil {
			return err
		}
		if err := visit(&row); err != nil {
			return err
		}
	}
	return rows.Err()
}
