package audit_test

import (
	"strings"
	"testing"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/stagetest"
)

func TestALoweredVersionIsNoReorder(t *testing.T) {
	t.Parallel()
	for _, mode := range []sink.Mode{sink.Events, sink.Latest} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 1)
			to := apply.Config{Stage: p.Config, Sink: table(t, mode)}
			p.Produce(event(p, "x", "1", 1), event(p, "x", "poisoned", 2000), event(p, "x", "3", 3))
			stages := start(p, order.Increasing, false, to).Drain()
			execute(t, to.Sink, "CREATE TABLE poisoned AS SELECT * FROM t")
			if got := stagetest.Command[repair.Lower](t, "", p.Flags(strings.Fields("x --from 2000 --to 2")...)...); got.Status != 0 {
				t.Fatalf("%+v", got)
			}
			p.Produce(event(p, "x", "4", 4))
			stages.Drain().Stop()
			expect(t, run(t, p, to.Sink), audit.Counts{Records: 4, Delivered: 4})

			execute(t, to.Sink, "DELETE FROM t; INSERT INTO t SELECT * FROM poisoned")
			if report := run(t, p, to.Sink); report.Delivered != 2 || report.Clean {
				t.Errorf("with the poisoned row back: %+v", report)
			}
		})
	}
}
