package relief_test

import (
	"strings"
	"testing"

	engine "github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/test/testenv"
)

func TestTheDefaultQuotaHoldsEachTenantThatHasNoneOfItsOwn(t *testing.T) {
	inLayouts(t, func(r *rig) {
		r.admit(r.Apply(), "--default-quota 0.001 --quota vip=1000")
		r.run(cli.BadUsage, "admit --default-quota fast", "not a rate")
		r.run(cli.Done, "admit", "default quota", "0.001/s")
		for version := 1; version <= 3; version++ {
			r.Produce(r.Event("one", "a", version), r.Event("two", "b", version), r.Event("vip", "c", version))
		}
		stages := r.start(r.Apply())
		testenv.Eventually(r.T, "four events wait", func() bool { return stages.Count("deferred") >= 4 })
		r.awaitVersions("map[one/a:[1] two/b:[1] vip/c:[1 2 3]]")
		r.run(cli.Done, "admit --default-quota off")
		r.awaitVersions("map[one/a:[1 2 3] two/b:[1 2 3] vip/c:[1 2 3]]")
		stages.Drain()
		r.audit(engine.Counts{Records: 9, Delivered: 9})
	}, rekeyed, inPlace)
}

func TestAQuotaOnAnUnseenTenantIsSetWithAWarning(t *testing.T) {
	inLayouts(t, func(r *rig) {
		r.Produce(r.Event("acme", "a", 1))
		r.start(r.Apply()).Drain().Stop()
		r.Produce(r.Event("unread", "b", 1))
		if got := r.try("admit --quota acme=5 --quota unread=5 --quota nobody=off"); got.Status != cli.Done || got.Err != "" {
			r.T.Errorf("tenants that exist got %+v", got)
		}
		out := r.run(cli.Done, "admit --quota ACME=5 --quota nobody=5", `"ACME" has never been seen`, `there is a tenant "acme"`, `"nobody" has never`)
		if !strings.Contains(out, "nobody") {
			r.T.Errorf("the limits are %s", out)
		}
	}, rekeyed, inPlace)
}
