package faults

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/test/testenv"
)

func TestLimitsChangeWhileRunningAndOutlastKills(t *testing.T) {
	t.Parallel()
	for _, inPlace := range []bool{false, true} {
		t.Run(fmt.Sprint("in place ", inPlace), func(t *testing.T) {
			o := newOperator(t, 2)
			produce := func(tenant, order string, kinds ...string) {
				var records []*kgo.Record
				for i, kind := range kinds {
					records = append(records, o.Raw(tenant, string(orderEvent{Tenant: tenant, Order: order, Version: i + 1, Step: i + 1, Type: kind}.encode())))
				}
				o.ProduceTo(0, records...)
			}
			applier := o.applier(inPlace)
			o.do("admit --quota hot=0 --delay viewed=1h --coalesce moved=1h")
			var want tooltest.AuditCounts
			o.awaitAudit("that the limits are in force", func(got tooltest.AuditCounts) bool {
				want = got
				if got.InFlight == 0 && got.Deferred == 0 {
					produce("hot", fmt.Sprint("probe", got.Records), "")
				}
				return got.Deferred == 1
			})

			const orders, each = 10, 100
			for n := range orders {
				produce("hot", fmt.Sprint("o", n), make([]string, each)...)
			}
			produce("small", "plain", "", "")
			produce("small", "slow", "", "viewed", "paid")
			produce("small", "busy", "", "moved", "moved", "moved")
			want.Records, want.Delivered = want.Records+orders*each+9, want.Delivered+4
			want.Deferred = want.Records - want.Delivered
			o.awaitCounts(want)

			// The kill comes while the queue moves.
			o.do("admit --quota hot=100")
			testenv.Eventually(t, "the quota lets some through", func() bool { return len(o.Read(o.Output)) > int(want.Delivered)+20 })
			applier.kill()
			if n := len(o.Read(o.Output)); n >= orders*each {
				t.Fatalf("%d events passed the quota", n)
			}
			o.do("admit --delay viewed=off --coalesce moved=1ms")
			o.crash(applier, true)
			o.awaitAudit("coalesced events", func(got tooltest.AuditCounts) bool { return got.Coalesced == 2 })
			o.crash(applier, false)
			o.do("admit --quota hot=off --coalesce moved=off")
			o.awaitCounts(tooltest.AuditCounts{Records: want.Records, Delivered: want.Records - 2, Coalesced: 2})
			versions := o.Versions(o.Output)
			if got := fmt.Sprint(versions["small/busy"], versions["small/slow"], len(versions["hot/o9"])); got != "[1 4] [1 2 3] 100" {
				t.Errorf("the output has %s", got)
			}
		})
	}
}

func TestAnIsolatedPartitionIsTakenOverWhenItsInstanceDies(t *testing.T) {
	o := newOperator(t, 3)
	others, alone := o.applier(true), o.applier(true, "--isolate", "1")
	alone.await("partitions=[1]")
	others.await(`partitions="[0 2]"`)
	o.ProduceTo(1, o.Event("hot", "a", 1), o.Event("hot", "a", 3))
	o.awaitCounts(tooltest.AuditCounts{Records: 2, Delivered: 1, Held: 1})
	alone.kill()
	o.ProduceTo(1, o.Event("hot", "a", 2))
	o.awaitCounts(tooltest.AuditCounts{Records: 3, Delivered: 3})
	if got := o.Versions(o.Output)["hot/a"]; !slices.Equal(got, []string{"1", "2", "3"}) {
		t.Errorf("versions %v", got)
	}
}
