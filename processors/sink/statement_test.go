package sink_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/sink/sinktest"
)

func TestStatementParameters(t *testing.T) {
	onEachEngine(t, func(t *testing.T, db database) {
		db.exec(t, "CREATE TABLE seen (line text)")
		c := sink.Config{URL: db.url, Statement: `INSERT INTO seen SELECT '@tenant ' || @origin || ' ' || @key || ' ' || @order || ' ' ||
			(@payload` + db.pick("::jsonb", "") + `->>'cents') || @order WHERE @version = 2 -- @nothing`}
		e := sinktest.Order("acme", "'", "1", "2")
		e[1].Payload = []byte(`{"cents":4200}`)
		s := open(t, c, orders)
		must(t, s.Write(t.Context(), e))
		db.want(t, "SELECT line FROM seen", "@tenant source/0/1 "+e[1].Key+" ' 4200'")

		bad := sinktest.Order("acme", "o-2", "2")
		bad[0].Payload = []byte(`{"cents`)
		wantError(t, s.Write(t.Context(), bad), reasons.Rejected)
	})
}

func TestStatementRunsOncePerApplier(t *testing.T) {
	onEachEngine(t, func(t *testing.T, db database) {
		c := configFor(t, db, sink.Statement)
		c.Table = db.pick("public", "main") + ".Shared rows"
		for _, stream := range []sink.Stream{{Pipeline: "a", Applier: "x"}, {Pipeline: "a", Applier: "y"}, {Pipeline: "b", Applier: "x"}, {Pipeline: "a", Applier: "x"}} {
			stream.JSON = true
			must(t, open(t, c, stream).Write(t.Context(), sinktest.Order("acme", "o-1", "1")))
		}
		db.want(t, "SELECT count(*) FROM ledger", "3")
		db.want(t, `SELECT pipeline || applier FROM "Shared rows" ORDER BY 1`, "ax", "ay", "bx")
	})
}

func TestBadStatement(t *testing.T) {
	onEachEngine(t, func(t *testing.T, db database) {
		db.exec(t, "CREATE TABLE seen (a text, b text)")
		for _, statement := range []string{
			"INSRT INTO seen VALUES (@order)",
			"INSERT INTO absent VALUES (@order)",
			"INSERT INTO seen VALUES (@order, :tenant)",
			"INSERT INTO seen VALUES (@order, $2)",
			"INSERT INTO seen VALUES (@order, ''); INSERT INTO seen VALUES ('', ''); nonsense",
		} {
			_, err := build(t, sink.Config{URL: db.url, Statement: statement}).Open(t.Context(), orders)
			wantError(t, err, reasons.Misconfigured, "--sql-statement")
		}
		db.want(t, "SELECT a FROM seen")
	})
}

func TestApplyCommitsWithItsDeduplicationRow(t *testing.T) {
	onEachEngine(t, func(t *testing.T, db database) {
		db.exec(t, "CREATE TABLE seen (version text)")
		var failure error
		s := open(t, sink.Config{URL: db.url, Apply: func(ctx context.Context, tx *sql.Tx, e sink.Event) error {
			if _, err := tx.ExecContext(ctx, "INSERT INTO seen VALUES ($1)", e.Version); err != nil || e.Version == "1" {
				return err
			}
			return failure
		}}, orders)
		e := sinktest.Order("acme", "o-1", "1", "2")

		failure = errors.New("rates are unavailable")
		wantError(t, s.Write(t.Context(), e), transient, "rates")
		failure = fault.Permanent("no_currency", failure)
		wantError(t, s.Write(t.Context(), e), "no_currency")
		db.want(t, "SELECT version FROM seen")

		failure = nil
		must(t, s.Write(t.Context(), e))
		must(t, s.Write(t.Context(), e))
		db.want(t, "SELECT version FROM seen ORDER BY 1", "1", "2")
	})
}
