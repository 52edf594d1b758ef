package audit_test

import (
	"testing"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/stagetest"
)

func TestFaultsPlantedInSQL(t *testing.T) {
	t.Parallel()
	const columns = "tenant_id, order_id, version, version_rank, version_tie, payload, origin"
	again := func(order string) string {
		return "INSERT INTO t (" + columns + ", idempotency_key) SELECT " + columns + ", order_id FROM t WHERE version = 2 AND order_id = '" + order + "'"
	}
	for _, c := range []struct {
		mode  sink.Mode
		plant []string
		want  audit.Counts
	}{
		{sink.Events, []string{
			"DELETE FROM t WHERE order_id = 'a' AND version = 2",
			again("b"),
			again("c"), "DELETE FROM t WHERE order_id = 'c' AND version = 2 AND idempotency_key <> 'c'",
			"UPDATE t SET payload = '{}' WHERE order_id = 'd' AND version = 1",
			"UPDATE t SET version = 7, origin = 'elsewhere/0/0' WHERE order_id = 'd' AND version = 3",
		}, audit.Counts{Records: 12, Delivered: 10, Lost: 2, Repeated: 1, Reordered: 1, Altered: 1, NoSource: 1}},
		{sink.Latest, []string{
			"DELETE FROM t WHERE order_id = 'a'",
			"UPDATE t SET version = 2, origin = replace(origin, '/0/5', '/0/4') WHERE order_id = 'b'",
		}, audit.Counts{Records: 12, Delivered: 8, Lost: 4, Altered: 1}},
	} {
		for _, driver := range []string{"sqlite", "pgx", "mysql"} {
			t.Run(driver+"/"+string(c.mode), func(t *testing.T) {
				t.Parallel()
				url, execute := database(t, driver)
				to := sink.Config{URL: url, Mode: c.mode, Table: "t"}
				p := stagetest.New(t, 1)
				for _, order := range []string{"a", "b", "c", "d"} {
					p.Produce(event(p, order, "1", 1), event(p, order, "2", 2), event(p, order, "3", 3))
				}
				start(p, order.Dense, false, apply.Config{Stage: p.Config, Sink: to}).Drain().Stop()
				expect(t, run(t, p, to), audit.Counts{Records: 12, Delivered: 12})

				execute(c.plant...)
				expect(t, run(t, p, to), c.want)

				to.Table = "other"
				_, err := audit.Run(t.Context(), audit.Config{Address: p.Config.Address, Sink: to})
				stagetest.Refused(t, err, "no applier delivers to", "table=t")
			})
		}
	}
}
