package relief_test

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	engine "github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/routing"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/testenv"
)

func TestAProducerThatIgnoresTheTableKeepsTheOldTopic(t *testing.T) {
	r := newRig(t, rekeyed, 1)
	r.events.FinalTypes = []string{"closed"}
	r.cutover("")
	first := r.migrate().Drain()
	r.run(cli.Done, "route status --quiet 1ms", "safe to retire")

	// Each of its orders ends at once, so none is ever open.
	sent, tick := 0, time.Tick(300*time.Millisecond)
	stop := repeat(t, func() error {
		<-tick
		sent++
		return r.Client.ProduceSync(context.Background(), r.typed(fmt.Sprint("o", sent), 1, "closed")).FirstErr()
	})
	r.run(cli.Findings, "route status", "Not safe")
	first.Drain().Stop()
	r.run(cli.Failed, "route retire", "not safe")
	stop()
}

func TestASlowStrayProducerIsRemembered(t *testing.T) {
	r := newRig(t, rekeyed, 1)
	r.events.FinalTypes = []string{"closed"}
	r.cutover("")
	records, err := topology.Dial(t.Context(), r.Conn, r.Config.Name)
	r.check(err)
	defer records.Cluster.Close()
	_, err = kafka.Update(t.Context(), records.Settings, routing.PolicyKey(r.Config.Name), func(p *routing.Policy) (*routing.Policy, error) {
		p.Since -= time.Hour.Milliseconds()
		return p, nil
	})
	r.check(err)
	r.Produce(r.typed("hourly", 1, "closed"))
	first := r.migrate().Drain()
	r.run(cli.Findings, "route status --quiet 1ms", "ignores the routing table", "1 orders began")
	r.run(cli.Done, "route cutover")
	r.run(cli.Done, "route status --quiet 1ms")
	first.Stop()
	r.run(cli.Findings, "route status --quiet 1ms", "is not running")
}

// The source has had retention and the table keeps only last states, which are two excuses for a missing record.
func TestALateRecordOnTheRetiredTopicIsLost(t *testing.T) {
	r := newRig(t, rekeyed, 1)
	r.Produce(r.typed("old", 1, "closed"), r.typed("seed", 1, "closed"))
	_, err := r.Admin.DeleteRecords(t.Context(), r.offsets(1))
	r.check(err)
	r.events.Start, r.events.FinalTypes, r.events.Versions = "newest", []string{"closed"}, order.Increasing
	r.migrateFirst(func() { r.Produce(r.typed("a", 5, "closed")) })
	to := apply.Config{Stage: r.Config, Sink: sink.Config{URL: "sqlite:" + filepath.Join(t.TempDir(), "orders.db")}}
	first := r.migrate().Drain()
	r.Start(to).Drain()
	first.Stop()
	r.run(cli.Done, "route cutover")
	r.run(cli.Done, "route retire --quiet 1ms")
	audit := func() *engine.Report {
		report, err := engine.Run(t.Context(), engine.Config{Address: r.Config.Address, Sink: to.Sink})
		r.check(err)
		return report
	}
	if report := audit(); !report.Clean {
		t.Errorf("before the late records: %+v", report)
	}
	r.Produce(r.typed("late", 1, "created"), r.typed("a", 4, "paid"))
	if report := audit(); report.Clean || report.Lost != 2 {
		t.Errorf("after them: %+v", report)
	}
}

// migrateFirst runs the stages once, so that the start is fixed, and then calls next.
func (r *rig) migrateFirst(next func()) {
	r.CreateTopic(r.keyed(), 1, nil)
	first := r.migrate().Drain()
	next()
	first.Drain().Stop()
}

func TestAMoveThatRacesWithABarrierFollowsIt(t *testing.T) {
	r := newRig(t, rekeyed, 1)
	r.cutover("--percent 0")
	first := r.migrate().Drain()
	for _, request := range []routing.Request{
		{Action: "move", To: routing.New}, {Action: "barrier", Last: routing.Mark{Version: "1"}}, {Action: "move", To: routing.Old},
	} {
		r.Produce(request.Record(r.Config.Name, []byte("t"), []byte("a")))
	}
	first.Drain()
	r.Produce(r.Event("t", "a", 1))
	var entry routing.Entry
	testenv.Eventually(t, "the barrier opens", func() bool {
		table := r.Read(routing.TableTopic(r.Config.Name))
		entry, _ = routing.DecodeEntry(table[len(table)-1].Value)
		return entry.Moves == 1
	})
	if entry.Route != routing.New || entry.Phase != routing.Leaving {
		t.Errorf("the order is %s on the %s route, and should be on its way back", entry.Phase, entry.Route)
	}
}
