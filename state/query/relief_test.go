package query_test

import (
	"testing"
	"time"

	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func catalogOf(t *testing.T, p *stagetest.Pipeline) *topology.Catalog {
	records := must(topology.Dial(t.Context(), p.Conn, p.Config.Name))(t)
	t.Cleanup(records.Cluster.Close)
	return records
}

func inPlace(p *stagetest.Pipeline) apply.Config {
	applier := pickyApplier(p)
	applier.InPlace.Config = p.Rekey().Events
	return applier
}

func TestAFailureInTenantWideOrderShowsOnTheTenant(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	for _, order := range []string{"before", "bad", "behind"} {
		produce(p, "acme", order, 1)
	}
	produce(p, "birch", "behind", 1)
	applier := inPlace(p)
	applier.InPlace.Ordering = "tenant"
	p.Start(applier).Drain().Stop()
	db := open(t, query.Config{Address: p.Config.Address})

	expect(t, p, db, "before", "acme/before v1 parked [db:acknowledged]")
	expect(t, p, db, "bad", "acme/bad v parked [db:pending]")
	behind := expect(t, p, db, "behind", "acme/behind v parked [db:pending]; birch/behind v1 ok [db:acknowledged]")
	if b := behind.Orders[0].Blocked[0]; !b.TenantWide || b.Waiting != 1 || b.QuarantineID != p.Quarantine()[0].ID {
		t.Errorf("%+v", b)
	}
	if got := brief(must(db.Get(t.Context(), query.Lookup{Order: "absent", Tenant: "acme"}))(t)); got != "" {
		t.Errorf("an order that never came is %q", got)
	}
	if got := brief(must(db.Orders(t.Context(), query.Filter{Stuck: true}))(t)); got != "acme/ v parked []; acme/bad v parked []; acme/behind v parked []" {
		t.Errorf("stuck are %q", got)
	}
}

func TestDeferredAndPostponedEventsArePending(t *testing.T) {
	t.Parallel()
	for name, version := range map[string]string{"rekeyed": "v1", "in place": "v"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 2)
			stages := []stagetest.Opener{p.Rekey(), pickyApplier(p)}
			if name == "in place" {
				stages = []stagetest.Opener{inPlace(p)}
			}
			must(stages[0].Open(t.Context()))(t).Close() // records the source
			records := catalogOf(t, p)
			must(records.ChangeAdmission(t.Context(), "db", func(a *topology.Admission) { a.Quotas["acme"], a.Delays["viewed"] = 0, time.Hour }))(t)
			produce(p, "acme", "deferred", 1)
			p.Produce(p.Raw("birch", `{"tenant_id":"birch","order_id":"postponed","version":1,"type":"viewed"}`))
			produce(p, "birch", "free", 1)
			running := p.Start(stages...)
			testenv.Eventually(t, "the applier to commit all three", func() bool {
				return running.Stages[len(running.Stages)-1].Status().Counts["records"] == 3
			})
			db := follow(t, query.Config{Address: p.Config.Address})

			expect(t, p, db, "free", "birch/free v1 ok [db:acknowledged]")
			expect(t, p, db, "deferred", "acme/deferred "+version+" deferred [db:pending]")
			if b := expect(t, p, db, "postponed", "birch/postponed "+version+" deferred [db:pending]").Orders[0].Blocked; len(b) != 1 || b[0].Reason != reasons.LowPriority {
				t.Errorf("%+v", b)
			}
			must(records.ChangeAdmission(t.Context(), "db", func(a *topology.Admission) { clear(a.Quotas) }))(t)
			await(t, db, "deferred", "acme/deferred v1 ok [db:acknowledged]")
		})
	}
}

func TestOnlyWhatWaitsAtATenantsGateIsPending(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	produce(p, "acme", "early", 1)
	p.Start(p.Rekey(), pickyApplier(p)).Drain().Stop()
	must(catalogOf(t, p).ChangeAdmission(t.Context(), "db", func(a *topology.Admission) { a.Quotas["acme"] = 0 }))(t)
	produce(p, "acme", "first", 1)
	produce(p, "birch", "free", 1)
	produce(p, "acme", "last", 1)
	running := p.Start(p.Rekey(), pickyApplier(p))
	testenv.Eventually(t, "the applier to commit all three", func() bool { return running.Stages[2].Status().Counts["records"] == 3 })
	running.Stop()
	check := func() {
		t.Helper()
		db := open(t, query.Config{Address: p.Config.Address})
		expect(t, p, db, "early", "acme/early v1 ok [db:acknowledged]")
		expect(t, p, db, "first", "acme/first v1 deferred [db:pending]")
		expect(t, p, db, "free", "birch/free v1 ok [db:acknowledged]")
		expect(t, p, db, "last", "acme/last v1 deferred [db:pending]")
	}
	check()
	// The applier has read them all, so the topic may be trimmed while they wait.
	ends := must(p.Admin.ListEndOffsets(t.Context(), topology.SequencedTopic(p.Config.Name)))(t)
	if err := must(p.Admin.DeleteRecords(t.Context(), ends.Offsets()))(t).Error(); err != nil {
		t.Fatal(err)
	}
	check()
}

func TestAMigrationHasTwoSources(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	rekey := p.Rekey()
	rekey.RouteTo = p.Source + "-keyed"
	p.CreateTopic(rekey.RouteTo, 2, nil)
	send := func(version int) {
		moved := p.Event("acme", "new", version)
		moved.Topic = rekey.RouteTo
		p.Produce(p.Event("acme", "old", version), moved)
	}
	send(1)
	p.Start(rekey).Drain().Stop()
	send(2)
	check := func(unread int64) {
		t.Helper()
		for order, topic := range map[string]string{"old": p.Source, "new": rekey.RouteTo} {
			answer := must(query.Get(t.Context(), p.Config.Address, query.Lookup{Order: order}))(t)
			if got := answer.Orders[0].Origin.Topic; got != topic || answer.Freshness.SourceUnread != unread {
				t.Errorf("order %s is from %s, with %d unread; want %s and %d", order, got, answer.Freshness.SourceUnread, topic, unread)
			}
		}
	}
	check(2)
	if err := catalogOf(t, p).ChangeSource(t.Context(), func(s *topology.Source) { s.Retired, s.Topic, s.RouteTo = s.Topic, s.RouteTo, "" }); err != nil {
		t.Fatal(err)
	}
	check(1)
}
