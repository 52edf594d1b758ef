package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"net/url"

	_ "modernc.org/sqlite"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
)

const schema = `
CREATE TABLE IF NOT EXISTS orders (tenant TEXT, id TEXT, status TEXT, rank TEXT, tie INTEGER, PRIMARY KEY (tenant, id));
CREATE TABLE IF NOT EXISTS outbox (seq INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT, tenant TEXT, id TEXT, message BLOB)`

// advance changes no row for an event that comes again. The guard is here and not in the outbox, so that a relay
// can delete what it has sent.
const advance = `
INSERT INTO orders VALUES (?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET status = excluded.status, rank = excluded.rank, tie = excluded.tie
WHERE (excluded.rank, excluded.tie) > (rank, tie)`

// outbox is a [sink.Sink].
type outbox struct {
	path string
	db   *sql.DB
}

func (o *outbox) Open(ctx context.Context, _ sink.Stream) (limits sink.Limits, err error) {
	if o.db == nil {
		file := url.URL{Scheme: "file", Path: o.path, RawQuery: "_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)"}
		if o.db, err = sql.Open("sqlite", file.String()); err != nil {
			return limits, err
		}
	}
	_, err = o.db.ExecContext(ctx, schema)
	return sink.Limits{Batch: 500, Workers: 1}, err
}

func (o *outbox) Write(ctx context.Context, batch []sink.Event) error {
	tx, err := o.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it does nothing after Commit
	for _, e := range batch {
		if err := write(ctx, tx, e); err != nil {
			return err
		}
	}
	return tx.Commit()
}

func write(ctx context.Context, tx *sql.Tx, e sink.Event) error {
	var event struct{ Type string }
	payload := codecs.Unframe(e.Payload)
	if err := json.Unmarshal(payload, &event); err != nil {
		return fault.Permanent("bad_event", err)
	}
	result, err := tx.ExecContext(ctx, advance, e.Tenant, e.Order, event.Type, e.Rank, e.Tie)
	if err != nil {
		return err
	}
	if changed, err := result.RowsAffected(); err != nil || changed == 0 {
		return err
	}
	_, err = tx.ExecContext(ctx, "INSERT INTO outbox (key, tenant, id, message) VALUES (?, ?, ?, ?)", e.Key, e.Tenant, e.Order, payload)
	return err
}

func (o *outbox) Close() error {
	if o.db == nil {
		return nil
	}
	return o.db.Close()
}
