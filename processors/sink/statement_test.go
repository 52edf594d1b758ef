package sink_test

import (
	"context"
	"database/sql"
	"errors"
	"path"
	"testing"
	"time"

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
		if db.mysql {
			db.exec(t, "ALTER TABLE seen ADD (j json)")
			c.Statement = `INSERT INTO seen SELECT concat('@tenant ', @origin, ' ', @key, ' ', @order, ' ', json_value(@payload, '$.cents'), @order), @payload
				FROM dual WHERE @version = 2 AND 'it\'s; @none' <> @@version # @nothing`
		}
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
		c.Table = db.pick("public", "main", path.Base(db.url)) + ".Shared rows"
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
			"INSERT INTO seen VALEUS (@order)",
			"INSERT INTO absent VALUES (@order)",
			"INSERT INTO seen VALUES (@order, :tenant)",
			"INSERT INTO seen VALUES (@order, " + db.pick("$2", "$2", "?") + ")",
			"INSERT INTO seen VALUES (@order, ''); INSERT INTO seen VALUES ('', ''); INSERT nonsense",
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
			if _, err := tx.ExecContext(ctx, "INSERT INTO seen VALUES "+db.pick("($1)", "($1)", "(?)"), e.Version); err != nil || e.Version == "1" {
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

func TestSeveralStatementsWriteAnOrderAndItsLines(t *testing.T) {
	onEachEngine(t, func(t *testing.T, db database) {
		db.exec(t, "CREATE TABLE heads (line text, kind text, region text, absent text, at "+db.pick("timestamptz", "text", "datetime(3)")+")")
		db.exec(t, "CREATE TABLE items (id text, sku varchar(9) CHECK (sku <> 'bad'))")
		s := build(t, sink.Config{URL: db.url, Statement: `-- an order; with its lines
			INSERT INTO heads VALUES (';', @type, @header:x-region, @header:absent, @time); /* @no; */
			DELETE FROM items WHERE id = @order;;
			INSERT INTO items SELECT @order, sku FROM ` + db.pick(
			"jsonb_to_recordset(@payload::jsonb -> $k$lines$k$) AS l (sku text) WHERE $$;@no$$ <> E'\\';' /* /* */ ; */",
			"(SELECT value ->> 'sku' AS sku FROM json_each(@payload, '$.lines'))",
			"json_table(@payload, '$.lines[*]' COLUMNS (sku text PATH '$.sku')) AS `l;`")})
		limits, err := s.Open(t.Context(), orders)
		must(t, err)
		if !limits.Types {
			t.Error("the sink does not ask for types")
		}
		e := sinktest.Order("acme", "o-1", "1", "2", "3")
		for i, lines := range []string{`{"sku":"a"}`, `{"sku":"b"},{"sku":"c"}`, `{"sku":"bad"}`} {
			e[i].Payload, e[i].Type, e[i].Time = []byte(`{"lines":[`+lines+`]}`), "paid", time.UnixMilli(1_700_000_000_250).In(time.FixedZone("", 7200))
			e[i].Headers = []sink.Header{{Key: "x-region", Value: []byte("old")}, {Key: "x-region", Value: []byte("eu")}}
		}
		must(t, s.Write(t.Context(), e[:2]))
		must(t, s.Write(t.Context(), e[:2]))
		wantError(t, s.Write(t.Context(), e[2:]), reasons.Rejected)
		db.want(t, "SELECT sku FROM items ORDER BY 1", "b", "c")
		db.want(t, "SELECT line || kind || region FROM heads WHERE absent IS NULL AND at = '2023-11-14 22:13:20.25"+db.pick("+00", "", "")+"'", ";paideu", ";paideu")

		for _, statement := range []string{"BEGIN; DELETE FROM items WHERE id = @order", "DELETE FROM items WHERE id = @order; /**/ commit"} {
			_, err = sink.New(sink.Config{URL: db.url, Statement: statement})
			wantError(t, err, transient, "transaction")
		}
	})
}
