package query_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/lovoo/goka"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// stuck returns the stuck orders with their statuses, sorted, from pages of one order each.
func stuck(t *testing.T, db *query.DB) string {
	t.Helper()
	var orders []string
	for f := (query.Filter{Stuck: true, Limit: 1}); ; {
		page := must(db.Orders(t.Context(), f))(t)
		for _, o := range page.Orders {
			orders = append(orders, fmt.Sprintf("%s %s", o.ID, o.Status))
		}
		f.After = page.Next
		if f.After == "" {
			slices.Sort(orders)
			return strings.Join(orders, ", ")
		}
	}
}

func expectStuck(t *testing.T, p *stagetest.Pipeline, db *query.DB, want string) {
	t.Helper()
	testenv.Eventually(t, "the stuck orders to be: "+want, func() bool { return stuck(t, db) == want })
	if got := stuck(t, open(t, query.Config{Address: p.Config.Address})); got != want {
		t.Errorf("a new copy has the stuck orders %q; want %q", got, want)
	}
}

// inBothModes runs a test with an applier after the rekey, and with one in place. The applier is the last stage.
func inBothModes(t *testing.T, versions order.Mode, test func(*testing.T, *stagetest.Pipeline, func(apply.Config) []stagetest.Opener)) {
	t.Parallel()
	for _, mode := range []string{"rekeyed", "in place"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 2)
			rekey := p.Rekey()
			rekey.Events.Versions = versions
			test(t, p, func(applier apply.Config) []stagetest.Opener {
				if mode == "rekeyed" {
					return []stagetest.Opener{rekey, applier}
				}
				applier.InPlace.Config = rekey.Events
				return []stagetest.Opener{applier}
			})
		})
	}
}

func TestEntriesThatParkNothingAreShown(t *testing.T) {
	inBothModes(t, order.Increasing, func(t *testing.T, p *stagetest.Pipeline, stages func(apply.Config) []stagetest.Opener) {
		produce(p, "t", "fine", 1)
		running := p.Start(stages(p.Apply())...).Drain()
		db := follow(t, query.Config{Address: p.Config.Address})
		produce(p, "t", "poisoned", 1780000000, 1780000001000, 1780000002, 1780000003)
		p.Produce(p.Raw("t", `{"tenant_id":"t","order_id":"refused"}`), p.Raw("t", `no order at all`))
		running.Drain()

		o := expect(t, p, db, "poisoned", "t/poisoned v1780000001000 quarantined [main:applied]").Orders[0]
		var versions []string
		for _, e := range o.Quarantined {
			versions = append(versions, string(e.Version)+" "+e.Reason)
		}
		slices.Sort(versions)
		if got := strings.Join(versions, ", "); o.QuarantinedCount != 2 || got != "1780000002 version_stale, 1780000003 version_stale" || o.StuckSince.IsZero() {
			t.Errorf("order is %+v", o)
		}
		refused := expect(t, p, db, "refused", "t/refused v quarantined [main:pending]").Orders[0].Quarantined[0]
		if refused.Reason != "version_missing" {
			t.Errorf("entry is %+v", refused)
		}
		expectStuck(t, p, db, "poisoned quarantined, refused quarantined")

		for _, entry := range p.Quarantine() {
			if entry.Reason == "version_stale" {
				repair := formats.Repair{Action: formats.Discard, ID: entry.ID, Row: entry.Row, Record: entry.Record}
				p.ProduceTo(entry.Record.Partition, &kgo.Record{Topic: catalog.RepairTopic(entry.Stage), Value: repair.Encode()})
			}
		}
		await(t, db, "poisoned", "t/poisoned v1780000001000 ok [main:applied]")
		expectStuck(t, p, db, "refused quarantined")
	})
}

// switched is a sink that fails for everything while it is down.
type switched struct {
	picky
	down atomic.Pointer[error]
}

func (s *switched) Open(ctx context.Context, stream sink.Stream) (sink.Limits, error) {
	if err := s.Write(ctx, nil); err != nil {
		return sink.Limits{}, err
	}
	return s.picky.Open(ctx, stream)
}

func (s *switched) Write(context.Context, []sink.Event) error {
	if err := s.down.Load(); err != nil {
		return *err
	}
	return nil
}

func TestASinkThatIsDownShowsOnEveryWaitingOrder(t *testing.T) {
	inBothModes(t, order.Dense, func(t *testing.T, p *stagetest.Pipeline, stages func(apply.Config) []stagetest.Opener) {
		destination := new(switched)
		applier := pickyApplier(p)
		applier.Custom = destination
		produce(p, "t", "done", 1)
		produce(p, "t", "begun", 1)
		p.Start(stages(applier)...).Drain()
		db := follow(t, query.Config{Address: p.Config.Address})

		refused := errors.New("connection refused")
		destination.down.Store(&refused)
		produce(p, "t", "begun", 2)
		produce(p, "t", "new", 1)
		produce(p, "u", "other", 1)
		expectStuck(t, p, db, "begun parked, new parked, other parked")
		for _, id := range []string{"begun", "new", "other"} {
			lookup := query.Lookup{Order: id}
			for _, answer := range []query.Answer{must(db.Get(t.Context(), lookup))(t), must(query.Get(t.Context(), p.Config.Address, lookup))(t)} {
				o := answer.Orders[0]
				if o.Status != query.Parked || o.Blocked[0].Reason != query.ReasonFailing || o.Blocked[0].Message != "connection refused" {
					t.Errorf("order is %+v", o)
				}
			}
		}
		expect(t, p, db, "done", "t/done v1 ok [db:acknowledged]")

		destination.down.Store(nil)
		await(t, db, "begun", "t/begun v2 ok [db:acknowledged]")
		expectStuck(t, p, db, "")
	})
}

func TestAPausedDestinationShowsOnEveryWaitingOrder(t *testing.T) {
	inBothModes(t, order.Dense, func(t *testing.T, p *stagetest.Pipeline, stages func(apply.Config) []stagetest.Opener) {
		destination := new(switched)
		applier := pickyApplier(p)
		applier.Custom = destination
		produce(p, "t", "done", 1)
		running := p.Start(stages(applier)...).Drain()
		db := follow(t, query.Config{Address: p.Config.Address})

		rejected := fault.Rejected(reasons.Rejected, errors.New("no such column"))
		destination.down.Store(&rejected)
		p.Produce(p.Event("t", "a", 1), p.Event("t", "b", 1), p.Event("t", "c", 1), p.Event("t", "d", 1))
		testenv.Eventually(t, "a pause", func() bool { return running.Stages[len(running.Stages)-1].Status().Paused != "" })
		expectStuck(t, p, db, "a parked, b parked, c parked, d parked")
		for _, o := range must(db.Orders(t.Context(), query.Filter{Status: query.Parked}))(t).Orders {
			if o.QuarantinedCount != 0 || !strings.Contains(string(o.Blocked[0].Message), "no such column") {
				t.Errorf("order is %+v", o)
			}
		}
		expect(t, p, db, "done", "t/done v1 ok [db:acknowledged]")

		destination.down.Store(nil)
		await(t, db, "d", "t/d v1 ok [db:acknowledged]")
		expectStuck(t, p, db, "")
	})
}

func TestAStoppedInPlaceApplierLeavesOrdersPending(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	applier := p.Apply()
	applier.InPlace.Config = p.Rekey().Events
	p.Produce(p.Event("t", "begun", 1), p.Event("t", "done", 1))
	p.Start(applier).Drain().Stop()
	followed := follow(t, query.Config{Address: p.Config.Address})
	p.Produce(p.Event("t", "begun", 2), p.Event("t", "new", 1))

	const begun, done, unseen = "t/begun v1 pending [main:applied]", "t/done v1 ok [main:applied]", "t/new v pending [main:pending]"
	db := open(t, query.Config{Address: p.Config.Address})
	if got := brief(must(db.Orders(t.Context(), query.Filter{Status: query.StatusPending}))(t)); got != "t/begun v1 pending []; t/new v pending []" {
		t.Errorf("the pending orders are %q", got)
	}
	for id, want := range map[string]string{"begun": begun, "done": done, "new": unseen} {
		await(t, followed, id, want)
		expect(t, p, db, id, want)
	}
	expectStuck(t, p, followed, "")

	p.Start(applier).Drain().Stop()
	await(t, followed, "begun", "t/begun v2 ok [main:applied]")
	expect(t, p, db, "new", "t/new v1 ok [main:applied]")
}

func TestAnApplierThatCannotRunSaysWhy(t *testing.T) {
	inBothModes(t, order.Dense, func(t *testing.T, p *stagetest.Pipeline, stages func(apply.Config) []stagetest.Opener) {
		destination := new(switched)
		applier := pickyApplier(p)
		applier.Custom = destination
		all := stages(applier)
		last := all[len(all)-1]
		produce(p, "t", "o", 1)
		if len(all) > 1 {
			p.Start(all[0]).Drain()
		}
		running := p.Start(last).Drain()
		db := follow(t, query.Config{Address: p.Config.Address})
		awaitCause := func(cause string) {
			t.Helper()
			testenv.Eventually(t, "the order to wait for: "+cause, func() bool {
				o := must(db.Get(t.Context(), query.Lookup{Order: "o"}))(t).Orders[0]
				return o.Status == query.Parked && strings.Contains(string(o.Blocked[0].Message), cause)
			})
		}

		fatal := fault.Fatal(errors.New("the table is gone"))
		destination.down.Store(&fatal)
		produce(p, "t", "o", 2)
		running.Failure("the table is gone")
		awaitCause("the table is gone")

		refused := errors.New("connection refused")
		destination.down.Store(&refused)
		ctx, giveUp := context.WithCancel(t.Context())
		var opening sync.WaitGroup
		opening.Go(func() { _, _ = last.Open(ctx) }) // it waits for the sink until it is given up
		awaitCause("connection refused")
		giveUp()
		opening.Wait()

		destination.down.Store(nil)
		p.Start(last)
		await(t, db, "o", "t/o v2 ok [db:acknowledged]")
		expectStuck(t, p, db, "")
	})
}

func TestOrdersBehindAQuotaAreStuck(t *testing.T) {
	inBothModes(t, order.Dense, func(t *testing.T, p *stagetest.Pipeline, stages func(apply.Config) []stagetest.Opener) {
		produce(p, "acme", "early", 1)
		p.Start(stages(p.Apply())...).Drain().Stop()
		db := follow(t, query.Config{Address: p.Config.Address})
		records := catalogOf(t, p)
		must(records.ChangeAdmission(t.Context(), "main", func(a *topology.Admission) { a.Quotas["acme"] = 0 }))(t)
		produce(p, "acme", "first", 1, 2)
		produce(p, "birch", "free", 1)
		produce(p, "acme", "last", 1)
		p.Start(stages(p.Apply())...)
		expectStuck(t, p, db, "first deferred, last deferred")
		testenv.Eventually(t, "both events to be deferred", func() bool {
			blocked := must(db.Get(t.Context(), query.Lookup{Order: "first"}))(t).Orders[0].Blocked
			return len(blocked) == 1 && blocked[0].Reason == pipeline.ReasonDeferred && blocked[0].Waiting == 2
		})
		must(records.ChangeAdmission(t.Context(), "main", func(a *topology.Admission) { clear(a.Quotas) }))(t)
		await(t, db, "first", "acme/first v2 ok [main:applied]")
		expectStuck(t, p, db, "")
	})
}

func TestAnOrderParkedInAUsersProcessor(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	handle := func(c *pipeline.Context) error {
		if string(c.Record().Key) == "bad" {
			return fault.Permanent("no_price", errors.New("the price is missing"))
		}
		return nil
	}
	byTenant := pipeline.Stream{Topic: topology.SequencedTopic(p.Config.Name), Handle: handle, OrderBy: func(dst []byte, r *codecs.Record) []byte {
		return append(dst, r.Header(codecs.HeaderTenant)...)
	}}
	produce(p, "t", "before", 1)
	produce(p, "t", "bad", 1, 2)
	produce(p, "t", "behind", 1)
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	db := follow(t, query.Config{Address: p.Config.Address})

	p.Start(stagetest.Graph{Config: p.Config, Graph: sequence.After(p.Config.Name, "total", handle)}).Drain().Stop()
	b := expect(t, p, db, "bad", "t/bad v2 parked [main:applied]").Orders[0].Blocked[0]
	if b.Stage != p.Config.Name+".total" || b.Reason != "no_price" || b.Waiting != 1 || b.QuarantineID != p.Quarantine()[0].ID {
		t.Errorf("block is %+v", b)
	}
	expectStuck(t, p, db, "bad parked")

	p.Start(stagetest.Graph{Config: p.Config, Graph: goka.DefineGroup(goka.Group(p.Config.Name+".tenants"), byTenant.Edge())}).Drain().Stop()
	expect(t, p, db, "behind", "t/behind v1 parked [main:applied]")
	expect(t, p, db, "before", "t/before v1 ok [main:applied]")
	expectStuck(t, p, db, "bad parked, behind parked")
}

func trimSequenced(t *testing.T, p *stagetest.Pipeline) {
	t.Helper()
	ends := must(p.Admin.ListEndOffsets(t.Context(), topology.SequencedTopic(p.Config.Name)))(t)
	if err := must(p.Admin.DeleteRecords(t.Context(), ends.Offsets()))(t).Error(); err != nil {
		t.Fatal(err)
	}
}

func TestALateApplierIsNotCreditedWithWhatItMissed(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	produce(p, "t", "trimmed", 1)
	produce(p, "t", "split", 1)
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	trimSequenced(t, p)
	produce(p, "t", "split", 2)
	late := p.Apply()
	late.ID, late.ToTopic = "late", p.Output+"-late"
	late.InPlace.Start = "oldest"
	p.Start(p.Rekey(), p.Apply(), late).Drain().Stop()
	db := open(t, query.Config{Address: p.Config.Address})

	expect(t, p, db, "trimmed", "t/trimmed v1 before_start [late:before_start main:applied]")
	if got := expect(t, p, db, "split", "t/split v2 ok [late:applied main:applied]").LateAppliers; !slices.Equal(got, []string{"late"}) {
		t.Errorf("the late appliers are %q", got)
	}
	if got := brief(must(db.Orders(t.Context(), query.Filter{Prefix: "trimmed", Status: query.OK}))(t)); got != "" {
		t.Errorf("a scan calls this ok: %s", got)
	}

	// An earlier release recorded no start. Only the first applier is known to have been there before any trimming.
	records := catalogOf(t, p)
	for _, id := range []string{"main", "late"} {
		if err := records.Settings.Mark(t.Context(), false, records.Settings.Keys(catalog.StageKey(topology.ApplyGroup(p.Config.Name, id), "began/"))...); err != nil {
			t.Fatal(err)
		}
	}
	expect(t, p, db, "trimmed", "t/trimmed v1 unknown [late:unknown main:applied]")
	expect(t, p, db, "split", "t/split v2 ok [late:applied main:applied]")
}

func TestWhatASeekSkipsWasNeverSent(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	produce(p, "t", "sent", 1)
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	produce(p, "t", "skipped", 1)
	p.Start(p.Rekey()).Drain().Stop()
	records, group, topic := catalogOf(t, p), topology.ApplyGroup(p.Config.Name, "main"), topology.SequencedTopic(p.Config.Name)
	seek := func(to kafka.Offsets) {
		from := must(records.Progress(t.Context(), group, topic))(t).Committed
		if err := errors.Join(records.RecordSeek(t.Context(), group, topic, from, to[topic]), p.Admin.CommitAllOffsets(t.Context(), group, to.Admin())); err != nil {
			t.Fatal(err)
		}
	}
	seek(must(records.Cluster.Ends(t.Context(), topic))(t))
	db := open(t, query.Config{Address: p.Config.Address})
	expect(t, p, db, "sent", "t/sent v1 ok [main:applied]")
	expect(t, p, db, "skipped", "t/skipped v1 before_start [main:before_start]")

	seek(kafka.Offsets{topic: {0: 0}})
	expect(t, p, db, "skipped", "t/skipped v1 pending [main:pending]")
	p.Start(p.Apply()).Drain().Stop()
	expect(t, p, db, "skipped", "t/skipped v1 ok [main:applied]")
}
