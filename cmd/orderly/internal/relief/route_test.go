package relief_test

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/cmd/orderly/internal/plan"
	engine "github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/stages/routing"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/route"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func (r *rig) keyed() string { return r.Config.Name + "-keyed" }

// migrate runs a rekey that reads both routes.
func (r *rig) migrate() *stagetest.Running {
	first := r.Rekey()
	first.Events, first.RouteTo = r.events, r.keyed()
	return r.Start(first)
}

// cutover sets the policy before the router's first run, so that it applies to its first request.
func (r *rig) cutover(flags string) {
	r.CreateTopic(r.keyed(), 3, nil)
	first := r.Rekey()
	first.Events, first.RouteTo = r.events, r.keyed()
	group, err := first.Open(r.T.Context())
	r.check(err)
	group.Close()
	r.run(cli.Done, "route cutover "+flags)
}

func (r *rig) producer() *route.Producer {
	p, err := route.NewProducer(r.T.Context(), route.ProducerConfig{Address: r.Config.Address})
	r.check(err)
	r.T.Cleanup(p.Close)
	return p
}

func (r *rig) send(p *route.Producer, records ...*kgo.Record) {
	r.T.Helper()
	var events []route.Event
	for _, record := range records {
		events = append(events, route.Event{Value: record.Value})
	}
	r.check(p.Send(r.T.Context(), events...))
}

func (r *rig) ordersIn(topic string) map[string]int {
	orders := map[string]int{}
	for _, record := range r.Read(topic) {
		var e entry
		r.check(json.Unmarshal(record.Value, &e))
		orders[e.Order]++
	}
	return orders
}

func TestProducersThatRaceOnNewOrdersAgree(t *testing.T) {
	r := newRig(t, rekeyed, 2)
	r.cutover("--percent 50 --tenant all")
	first := r.migrate().Drain()
	last := r.Start(r.Apply())
	const orders = 200
	producers := []*route.Producer{r.producer(), r.producer()}
	var race errgroup.Group
	for i, p := range producers {
		var events []route.Event
		for n := range orders {
			// Only one of the two knows that it starts the order.
			events = append(events, route.Event{Value: r.Event("t", fmt.Sprint("raced", n), 1+(i+n)%2).Value})
		}
		race.Go(func() error { return p.Send(t.Context(), events...) })
	}
	r.check(race.Wait())
	var calm []*kgo.Record
	for n := range orders {
		calm = append(calm, r.Event("t", fmt.Sprint("share", n), 1), r.Event("all", fmt.Sprint("listed", n), 1))
	}
	r.send(producers[0], calm...)
	moved := map[string]int{}
	for id, events := range r.ordersIn(r.keyed()) {
		kind := strings.TrimRight(id, "0123456789")
		moved[kind]++
		if kind == "raced" && events != 2 {
			t.Errorf("order %s is split", id)
		}
	}
	if moved["listed"] != orders || moved["share"] < orders*4/10 || moved["share"] > orders*6/10 {
		t.Errorf("of %d orders each, the new route has %v", orders, moved)
	}
	first.Drain()
	last.Drain()
	r.audit(engine.Counts{Records: 4 * orders, Delivered: 4 * orders})
}

func TestAnOrderOnBothRoutesIsParkedUntilItIsResumed(t *testing.T) {
	r := newRig(t, rekeyed, 2)
	r.cutover("")
	stray := func(partition int32, order string, version int) {
		r.ProduceTo(partition, &kgo.Record{Topic: r.keyed(), Key: []byte(order), Value: r.Event("t", order, version).Value})
	}
	r.Produce(r.Event("t", "a", 1))
	first, last := r.migrate().Drain(), r.Start(r.Apply())
	stray(2, "a", 2)
	for partition := range int32(3) { // whichever partition a client chooses
		stray(partition, fmt.Sprint("new", partition), 1)
	}
	first.Drain()
	r.Produce(r.Event("t", "a", 3))
	first.Drain()
	last.Drain()
	r.audit(engine.Counts{Records: 6, Delivered: 4, Quarantined: 1, Parked: 1})
	if first.Count("route_conflicts") != 1 {
		t.Errorf("%d conflicts were counted, want 1", first.Count("route_conflicts"))
	}
	r.run(cli.Findings, "quarantine list --order a", "route_conflict")
	r.run(cli.Failed, "handback --group "+r.oldGroup, r.keyed())
	r.run(cli.Done, "resume a", "done")
	r.awaitVersions("map[t/a:[1 2 3] t/new0:[1] t/new1:[1] t/new2:[1]]")
	last.Drain()
	r.audit(engine.Counts{Records: 6, Delivered: 6})
}

func TestABarrierOpensWhenTiedEventsAreSentAgain(t *testing.T) {
	r := newRig(t, rekeyed, 1)
	r.events.Versions = order.Increasing
	r.cutover("")
	first, last := r.migrate().Drain(), r.Start(r.Apply())
	p := r.producer()
	tied := func(id string) *kgo.Record {
		return r.Raw("t", fmt.Sprintf(`{"tenant_id":"t","order_id":"a","version":5,"event_id":%q}`, id))
	}
	r.send(p, tied("x"), tied("y"))
	r.run(cli.BadUsage, "route move a --tenant t --no-pause", "only dense")
	r.run(cli.Done, "route move a --tenant t")
	first.Drain()
	r.Read(routing.TableTopic(r.Config.Name)) // waits for the router's commit to show
	r.send(p, tied("x"), tied("y"), tied("z"))
	first.Drain()
	last.Drain()
	r.audit(engine.Counts{Records: 5, Delivered: 3, Duplicates: 2})
	if r.ordersIn(r.keyed())["a"] == 0 {
		t.Error("the order has not moved")
	}
}

func TestABarrierWhoseLastEventNeverComesIsCalledOff(t *testing.T) {
	r := newRig(t, rekeyed, 2)
	r.cutover("--percent 0")
	first, last := r.migrate().Drain(), r.Start(r.Apply())
	settle := func() {
		first.Drain()
		r.Read(routing.TableTopic(r.Config.Name)) // waits for the router's commit to show
	}
	p := r.producer()
	r.send(p, r.Event("t", "a", 1))
	r.run(cli.Done, "route move a --tenant t")
	settle()
	r.run(cli.Findings, "route unpause a --tenant t", "not paused")
	// A producer names version 2 as the last, and dies before it sends that.
	r.Produce(routing.Request{Action: "barrier", Last: routing.Mark{Version: "2"}}.Record(r.Config.Name, []byte("t"), []byte("a")))
	settle()
	var sending errgroup.Group
	sending.Go(func() error { return p.Send(t.Context(), route.Event{Value: r.Event("t", "a", 3).Value}) })
	r.run(cli.Findings, "route status", "paused: t/a")
	r.run(cli.Done, "skip a", "no such gap")

	r.run(cli.Done, "route unpause a --tenant t", "old route", "version 2")
	r.check(sending.Wait())
	settle()
	r.run(cli.Done, "skip a", "versions 2 to 2")
	r.awaitVersions("map[t/a:[1 3]]")
	if moved := r.ordersIn(r.keyed()); len(moved) > 0 {
		t.Errorf("the new route has %v", moved)
	}

	r.run(cli.Done, "route move a --tenant t")
	settle()
	r.send(p, r.Event("t", "a", 4), r.Event("t", "a", 5))
	r.awaitVersions("map[t/a:[1 3 4 5]]")
	last.Drain()
	r.audit(engine.Counts{Records: 4, Delivered: 4, Skipped: 1})
	if r.ordersIn(r.keyed())["a"] != 1 {
		t.Error("the second barrier has not moved the order")
	}
}

func TestAMoveThatABarrierWouldOverruleIsRefused(t *testing.T) {
	r := newRig(t, rekeyed, 1)
	r.cutover("--percent 0")
	first := r.migrate().Drain()
	r.run(cli.Done, "route move a --tenant t")
	r.Produce(routing.Request{Action: "barrier", Last: routing.Mark{Version: "1"}}.Record(r.Config.Name, []byte("t"), []byte("a")))
	first.Drain()
	r.run(cli.Findings, "route move a --tenant t --to old", "paused", "route unpause")
	r.run(cli.Findings, "route move a --tenant t --no-pause", "paused", "route unpause")
}

// padded returns an event with about size bytes that do not compress.
func (r *rig) padded(version, size int) *kgo.Record {
	pad := make([]byte, size*3/4)
	_, _ = rand.Read(pad) // it never fails
	return r.Raw("t", fmt.Sprintf(`{"tenant_id":"t","order_id":"a","version":%d,"pad":%q}`, version, base64.StdEncoding.EncodeToString(pad)))
}

func TestAnEventThatIsTooLargeIsNotOvertaken(t *testing.T) {
	r := newRig(t, rekeyed, 1)
	r.events.Versions = order.Increasing
	r.cutover("")
	r.migrate().Drain()
	err := r.producer().Send(t.Context(), route.Event{Value: r.padded(1, 2<<20).Value}, route.Event{Value: r.padded(2, 10).Value})
	if sent := len(r.Read(r.Source)) + len(r.Read(r.keyed())); sent > 0 {
		t.Errorf("%d later events were sent", sent)
	}
	stagetest.Refused(t, err, "event 0, so none was sent", "max.message.bytes")
}

func TestAProducersBatchesFitTheTopic(t *testing.T) {
	r := newRig(t, rekeyed, 1)
	r.CreateTopic(r.keyed(), 1, map[string]string{"max.message.bytes": "100000"})
	r.migrate().Drain().Stop()
	r.run(cli.Done, "route cutover")
	r.migrate().Drain()
	var events []*kgo.Record
	for version := 1; version <= 20; version++ {
		events = append(events, r.padded(version, 30_000))
	}
	r.send(r.producer(), events...)
	if r.ordersIn(r.keyed())["a"] != len(events) {
		t.Errorf("the new route has %v", r.ordersIn(r.keyed()))
	}
}

func TestATenantThatIsReadFromTheKeyFollowsItsOrderToTheNewTopic(t *testing.T) {
	r := newRig(t, rekeyed, 2)
	r.events.TenantField, r.events.FinalTypes = "@key", []string{"closed"}
	event := func(tenant string, version int, kind string) route.Event {
		return route.Event{Key: []byte(tenant), Value: fmt.Appendf(nil, `{"order_id":"a","version":%d,"type":%q}`, version, kind)}
	}
	for _, tenant := range []string{"t", "u"} {
		r.Produce(r.Raw(tenant, string(event(tenant, 1, "created").Value)))
	}
	r.start(r.Apply()).Drain().Stop()
	r.cutover("")
	first, last := r.migrate().Drain(), r.Start(r.Apply())
	producer := r.producer()
	r.run(cli.Done, "route move a --tenant t --no-pause")
	r.check(producer.Send(t.Context(), event("t", 2, "paid"), event("u", 2, "closed"), event("v", 1, "created")))
	stagetest.Refused(t, producer.Send(t.Context(), route.Event{Value: event("t", 3, "paid").Value}), "none was sent")
	if moved := r.ordersIn(r.keyed()); moved["a"] != 2 {
		t.Errorf("the new route has %v", moved)
	}

	// Without the header, the order id would pass for a tenant.
	r.Produce(&kgo.Record{Topic: r.keyed(), Key: []byte("a"), Value: event("", 1, "created").Value})
	first.Drain()
	if entries := r.Quarantine(); len(entries) != 1 || entries[0].Reason != "old_key_missing" {
		t.Errorf("the quarantine has %+v", entries)
	}
	r.run(cli.Done, "quarantine discard --all")
	first.Drain().Stop()

	r.run(cli.Done, "route retire --quiet 1ms")
	r.check(r.producer().Send(t.Context(), event("t", 3, "closed")))
	r.events.Source = r.keyed()
	r.Start(r.stages(r.Apply())[0]).Drain()
	last.Drain()
	r.awaitVersions("map[t/a:[1 2 3] u/a:[1 2] v/a:[1]]")
	r.audit(engine.Counts{Records: 7, Delivered: 6, Discarded: 1})
}

func TestAnOrderThatNeverHadAnEventBecomesIdle(t *testing.T) {
	r := newRig(t, rekeyed, 1)
	r.cutover("")
	first := r.migrate().Drain()
	r.run(cli.Done, "route move mistyped --tenant t")
	first.Drain()
	r.run(cli.Findings, "route status --idle 1h", "t/mistyped")
	r.run(cli.Done, "route status --idle 1ms --quiet 1ms", "safe to retire")
}

func TestRetiringTheOldTopic(t *testing.T) {
	r := newRig(t, rekeyed, 2)
	r.Produce(r.Event("t", "a", 1))
	r.events.Start, r.events.FinalTypes = "newest", []string{"closed"}
	r.cutover("--percent 99")
	r.migrate().Drain().Stop() // fixes the start
	r.Produce(r.Raw("t", "{"))
	first, last := r.migrate().Drain(), r.Start(r.Apply())
	var plan plan.Needs
	r.check(json.Unmarshal([]byte(r.run(cli.Done, "plan --json --source "+r.Source+" --route-to "+r.keyed())), &plan))
	if planned := fmt.Sprint(plan.Topics); !strings.Contains(planned, routing.TableTopic(r.Config.Name)+" ") {
		t.Errorf("the plan lacks the routing table: %s", planned)
	}
	r.run(cli.Findings, "route status", "1 on "+r.Source, "t/a", "still take the old route", "1 records of the old topic are quarantined")
	r.run(cli.Done, "route cutover")
	r.run(cli.Done, "quarantine discard --all")
	r.run(cli.Failed, "route retire", "live members")
	p := r.producer()
	r.send(p, r.typed("a", 2, "closed"))
	first.Drain().Stop()
	r.Produce(r.Event("t", "late", 1))
	r.run(cli.Failed, "route retire", "unread")

	first = r.migrate().Drain()
	r.run(cli.Done, "route move late --tenant t --no-pause")
	first.Drain()
	r.run(cli.Done, "route cutover") // the producer of the late order is fixed
	r.run(cli.Done, "route status --quiet 1ms", "safe to retire")
	r.send(p, r.Event("t", "b", 1))
	first.Drain().Stop()
	// Under load, the sequencer stops with events of the new route unread.
	for _, record := range r.Read(topology.ByOrderTopic(r.Config.Name)) {
		if string(record.Key) == "b" {
			r.Produce(&kgo.Record{Topic: record.Topic, Key: record.Key, Value: record.Value, Headers: record.Headers})
		}
	}
	r.run(cli.Done, "route retire --quiet 1ms")

	r.send(p, r.Event("t", "late", 2), r.Event("t", "c", 1))
	r.send(r.producer(), r.Event("t", "b", 2))
	r.events.Source = r.keyed()
	again := r.Rekey()
	again.Events = r.events
	r.Start(again).Drain()
	last.Drain()
	r.awaitVersions("map[t/a:[2] t/b:[1 2] t/c:[1] t/late:[1 2]]")
	r.Produce(r.Event("t", "stranded", 1))
	r.audit(engine.Counts{Records: 9, BeforeStart: 1, Discarded: 1, Delivered: 6, Lost: 1})
	_, err := r.Admin.DeleteTopic(t.Context(), r.Source)
	r.check(err)
	testenv.Eventually(t, "the old topic is deleted", func() bool {
		topics, err := r.Admin.ListTopics(t.Context())
		return err == nil && !topics.Has(r.Source)
	})
	r.audit(engine.Counts{Records: 4, Delivered: 4, SourceExpired: 2})
}
