package rekey_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
)

func in(topic string, r *kgo.Record) *kgo.Record {
	r.Topic = topic
	return r
}

func TestAnOrdersEventsMayBeInSeveralTopics(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	payments, shipments := p.Source+"-payments", p.Source+"-shipments"
	p.CreateTopic(payments, 3, nil)
	p.CreateTopic(shipments, 2, nil)
	all := shipments + ", " + p.Source + "," + payments
	plan := planned(p, "--source", all, "--to-topic", p.Output)
	p.Produce(in(shipments, p.Event("t", "a", 3)), in(payments, p.Event("t", "a", 2)), in(payments, p.Event("t", "a", 1)), p.Event("t", "a", 1),
		in(shipments, p.Raw("t", "not JSON")))
	config := p.Rekey()
	config.Events.Source = all
	running := p.Start(config, p.Apply()).Drain()
	expect(p, map[string]string{"t/a": "1 2 3"}, "invalid_json")
	if a := lookUp(p, "a"); a.Origin.Topic != shipments || a.Origin.Partition > 1 || a.Appliers["main"] != query.Applied {
		t.Errorf("order %+v, from %v", a, a.Origin)
	}
	command[tooltest.Quarantine](p, 0, "discard", "--all")
	running.Drain().Stop()
	expectClean(p, 3)
	expectAsPlanned(p, plan)

	// The audit reads every topic.
	p.Produce(in(payments, p.Event("t", "a", 4)))
	report, err := tooltest.AuditRun(t.Context(), tooltest.AuditConfig{Address: p.Config.Address, Source: all})
	if err != nil || report.Clean || report.InFlight != 1 {
		t.Errorf("audit %+v: %v", report, err)
	}
	refusedToOpen(t, p.Rekey(), "--source is")
	config.Events.Source = payments + "," + shipments + "," + p.Source
	p.Start(config, p.Apply()).Drain()
	expectClean(p, 4)
}

func TestSeveralTopicsAreEachTakenOverWhereTheGroupStands(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	payments, old := p.Source+"-payments", p.Config.Name+"-old"
	p.CreateTopic(payments, 1, nil)
	p.Produce(p.Event("t", "a", 1), p.Event("t", "a", 3), in(payments, p.Event("t", "a", 2)), in(payments, p.Event("t", "b", 1)), in(payments, p.Event("t", "c", 1)))
	commit := func(offsets kafka.Offsets) { succeed(t, p.Admin.CommitAllOffsets(t.Context(), old, offsets.Admin())) }
	commit(kafka.Offsets{p.Source: {0: 1}})
	config := direct(p)
	config.Events.Source, config.Events.Start = p.Source+","+payments, "group:"+old
	refusedToOpen(t, config, "no offsets in topic "+payments)

	commit(kafka.Offsets{payments: {0: 2}})
	p.Start(config).Drain()
	expect(p, map[string]string{"t/a": "3", "t/c": "1"})
	expectClean(p, 2)
	if b := lookUp(p, "b"); b.Output != query.BeforeStart {
		t.Errorf("order %+v", b)
	}
	stagetest.Refused(t, errorText(command[tooltest.Handback](p, 1, "--group", old)), "a source of one topic")
	commit(kafka.Offsets{payments: {0: 3}})
	refusedToOpen(t, copier(p), "about 1 more records")
}

type errorText string

func (e errorText) Error() string { return string(e) }

func TestSeveralTopicsAreRefusedWhereTheyCouldNotBeSequenced(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	other := p.Source + "-other"
	p.CreateTopic(other, 1, nil)
	config := p.Rekey()
	config.Events.Source += "," + other
	increasing, routed, twice, missing, looped := config, config, config, config, config
	increasing.Events.Versions, routed.RouteTo, looped.ToTopic = order.Increasing, p.Output, other
	twice.Events.Source += "," + other
	missing.Events.Source += "-missing"
	refusedToOpen(t, increasing, "--versions dense")
	refusedToOpen(t, routed, "--route-to")
	refusedToOpen(t, twice, "twice")
	refusedToOpen(t, missing, other+"-missing", "does not exist")
	refusedToOpen(t, looped, "the pipeline's source")
	inPlace := p.Apply()
	inPlace.InPlace.Config = config.Events
	refusedToOpen(t, inPlace, "only one topic in place")
	_, err := clusterOf(p).Describe(t.Context(), config.Events.Source)
	stagetest.Refused(t, err, "one at a time")
	stagetest.Refused(t, errorText(command[tooltest.Plan](p, 2, "--source", p.Source, "--source", other)), "given twice")
}
