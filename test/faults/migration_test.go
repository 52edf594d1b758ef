package faults

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/stages/routing"
	"github.com/orderly/orderly/processors/route"
	"github.com/orderly/orderly/test/testenv"
)

const (
	longOrders, shortOrders = 6, 40
	shortSteps              = 6
)

// traffic is one tenant's orders: a few that last to the end, and a stream of short ones.
type traffic struct {
	// tied gives every three events one version.
	tied    bool
	live    [longOrders + shortOrders]orderEvent
	started int
}

// next returns two more events of each live order. With last set, they close it.
func (f *traffic) next(last bool) (pairs [][]orderEvent) {
	for slot := range f.live {
		e := &f.live[slot]
		if e.Order == "" || e.Type == "closed" {
			f.started++
			*e = (orderEvent{Tenant: "hot", Order: fmt.Sprint("short", f.started)})
			if slot < longOrders {
				e.Order = fmt.Sprint("long", slot)
			}
		}
		var pair []orderEvent
		for i := range 2 {
			e.Step, e.Version = e.Step+1, e.Step+1
			if f.tied {
				e.Version = 10 * (e.Step/3 + 1)
			}
			if i == 1 && (last || slot >= longOrders && e.Step == shortSteps) {
				e.Type = "closed"
			}
			pair = append(pair, *e)
		}
		pairs = append(pairs, pair)
	}
	return pairs
}

// loggedProducer keeps its own log of what Kafka has acknowledged.
type loggedProducer struct {
	config   route.ProducerConfig
	producer *route.Producer
	log      []orderEvent
	// doomed has the next call abandoned half way, and a new producer send it all again.
	doomed atomic.Bool
}

func (p *loggedProducer) send(ctx context.Context, batch []orderEvent) (err error) {
	var events []route.Event
	for _, e := range batch {
		events = append(events, route.Event{Value: e.encode(), Starts: e.Step == 1})
	}
	if p.producer != nil && p.doomed.Swap(false) {
		dying, cancel := context.WithTimeout(ctx, 15*time.Millisecond)
		_ = p.producer.Send(dying, events...) // however far it comes
		cancel()
		p.close()
	}
	if p.producer == nil {
		if p.producer, err = route.NewProducer(ctx, p.config); err != nil {
			return err
		}
	}
	if err = p.producer.Send(ctx, events...); err == nil {
		p.log = append(p.log, batch...)
	}
	return err
}

func (p *loggedProducer) close() {
	if p.producer != nil {
		p.producer.Close()
		p.producer = nil
	}
}

// drive sends rounds of traffic until the returned function is called. Each order changes hands every round.
func (o operator) drive(f *traffic, producers *[2]loggedProducer, rounds *atomic.Int64) (finish func()) {
	var ending atomic.Bool
	var driver errgroup.Group
	driver.Go(func() error {
		defer producers[0].close()
		defer producers[1].close()
		for tick, last := time.Tick(50*time.Millisecond), false; !last; <-tick {
			last = ending.Load()
			var batches [2][]orderEvent
			for slot, pair := range f.next(last) {
				i := (slot + int(rounds.Load())) % 2
				batches[i] = append(batches[i], pair...)
			}
			var both errgroup.Group
			for i := range producers {
				both.Go(func() error { return producers[i].send(o.T.Context(), batches[i]) })
			}
			if err := both.Wait(); err != nil {
				o.T.Errorf("send: %v", err)
				return err
			}
			rounds.Add(1)
		}
		return nil
	})
	o.T.Cleanup(func() { _ = driver.Wait() }) // it has reported
	return func() {
		ending.Store(true)
		o.check(driver.Wait())
	}
}

func (o operator) longOrdersOn(want routing.Route) (n int) {
	entries := map[string]routing.Entry{}
	for _, r := range o.Read(routing.TableTopic(o.Config.Name)) {
		if strings.HasPrefix(string(r.Key), "hot/long") {
			entry, err := routing.DecodeEntry(r.Value)
			o.check(err)
			entries[string(r.Key)] = entry
		}
	}
	for _, entry := range entries {
		if entry.Route == want && entry.Phase == routing.Settled {
			n++
		}
	}
	return n
}

func TestCutoverBarrierAndRollbackThroughKills(t *testing.T) {
	t.Parallel()
	for mode, back := range map[string]string{"dense": "merge", "increasing": "barrier"} {
		t.Run(mode, func(t *testing.T) {
			o := newOperator(t, 2)
			keyed := o.Config.Name + "-keyed"
			o.CreateTopic(keyed, 4, nil)
			rekey := o.launch("rekey", "--source", o.Source, "--route-to", keyed, "--versions", mode, "--final-types", "closed")
			apply := o.launch("apply", "--to-topic", o.Output)
			rekey.await(running + " group=" + o.Config.Name + ".route")

			var producers [2]loggedProducer
			producers[0].config.Address, producers[1].config.Address = o.Config.Address, o.Config.Address
			var rounds atomic.Int64
			finish := o.drive(&traffic{tied: mode != "dense"}, &producers, &rounds)
			settle := func(on routing.Route) {
				testenv.Eventually(t, "the long orders are on the route "+string(on), func() bool { return t.Failed() || o.longOrdersOn(on) == longOrders })
				since := rounds.Load()
				testenv.Eventually(t, "more traffic", func() bool { return t.Failed() || rounds.Load() > since+2 })
			}
			settle(routing.Old)
			o.do("route cutover --percent 50")
			o.crash(apply, false)
			settle(routing.Old)
			o.do("route cutover --existing barrier")
			testenv.Eventually(t, "a barrier", func() bool { return t.Failed() || o.longOrdersOn(routing.Old) < longOrders })
			producers[0].doomed.Store(true)
			o.crash(rekey, false)
			settle(routing.New)
			o.do("route rollback --existing " + back)
			producers[1].doomed.Store(true)
			o.crash(rekey, true)
			settle(routing.Old)
			o.do("route cutover --existing " + back)
			settle(routing.New)
			testenv.Eventually(t, "the old route drains", func() bool { return t.Failed() || o.try("route status").Status == 0 })
			drained := len(o.Read(o.Source))
			settle(routing.New)
			finish()
			if n := len(o.Read(o.Source)); n != drained {
				t.Errorf("the old topic got %d records after it was safe to retire", n-drained)
			}

			logged := slices.Concat(producers[0].log, producers[1].log)
			o.awaitAudit("all delivered", func(got tooltest.AuditCounts) bool { return got.Delivered+got.Duplicates == got.Records })
			o.checkAgainst(logged, keyed)
			o.checkSpread(keyed, 4)
		})
	}
}

func (o operator) checkAgainst(logged []orderEvent, keyed string) {
	want, got, routes := map[string][]int{}, map[string][]int{}, map[string][]bool{}
	for _, e := range logged {
		want[e.Order] = append(want[e.Order], e.Step)
	}
	for _, steps := range want {
		slices.Sort(steps)
	}
	for _, r := range o.Read(o.Output) {
		e, record := o.decode(r.Value), formats.FromKafka(r)
		got[e.Order] = append(got[e.Order], e.Step)
		routes[e.Order] = append(routes[e.Order], strings.HasPrefix(string(record.Header(codecs.HeaderOrigin)), keyed))
	}
	o.T.Logf("%d events of %d orders", len(logged), len(want))
	if !maps.EqualFunc(got, want, slices.Equal) {
		o.T.Errorf("the output has\n%v, and the producers logged\n%v", got, want)
	}
	if moves := len(slices.Compact(routes["long0"])) - 1; moves < 3 {
		o.T.Errorf("a long order changed routes %d times, want 3", moves)
	}
}

func (o operator) checkSpread(keyed string, partitions int) {
	orders, counts := map[string]int32{}, make([]int, partitions)
	for _, r := range o.Read(keyed) {
		orders[string(r.Key)] = r.Partition
	}
	for _, partition := range orders {
		counts[partition]++
	}
	if mean := len(orders) / partitions; slices.Min(counts) < mean/2 || slices.Max(counts) > mean*3/2 {
		o.T.Errorf("the new topic's partitions have %v orders", counts)
	}
}
