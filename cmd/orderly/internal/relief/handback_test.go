package relief_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	engine "github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/test/testenv"
)

// handedOver returns the events that the old group has yet to read.
func (r *rig) handedOver() (events []entry) {
	committed, err := r.Admin.FetchOffsets(r.T.Context(), r.oldGroup)
	r.check(err)
	var rest ledger
	for _, record := range r.Read(r.Source) {
		if record.Offset >= committed[r.Source][record.Partition].At {
			r.check(rest.take(r.T.Context(), record.Value))
		}
	}
	return rest.taken()
}

// lateProducer sends 50 orders a second, of which 2% have their second version two seconds late. Some event is held at
// every offset but one in four seconds, which is in the middle of a batch.
func (r *rig) lateProducer() (stop func() (sent int)) {
	const perTick, lateTicks, calmEvery = 50, 2, 4
	ticks, sent, tick := 0, 0, time.Tick(time.Second)
	end := repeat(r.T, func() error {
		var records []*kgo.Record
		closeGap := func(opened int) {
			if opened >= 0 {
				records = append(records, r.Event("hot", fmt.Sprint("late", opened), 2))
			}
		}
		if ticks%calmEvery != 1 {
			closeGap(ticks - lateTicks)
		}
		if ticks%calmEvery == 0 {
			closeGap(ticks - 1) // a second early
		}
		records = append(records, r.Event("hot", fmt.Sprint("late", ticks), 3), r.Event("hot", fmt.Sprint("late", ticks), 1))
		for n := range perTick - 1 {
			records = append(records, r.Event("hot", fmt.Sprint("o", ticks, "-", n), 1))
		}
		ticks, sent = ticks+1, sent+len(records)
		err := r.Client.ProduceSync(context.Background(), records...).FirstErr()
		<-tick
		return err
	})
	return func() int { end(); return sent }
}

func TestHandbackFindsTheMomentAtWhichNothingIsHeld(t *testing.T) {
	inLayouts(t, func(r *rig) {
		books, stop := new(ledger), r.lateProducer()
		r.start(r.into(books))
		testenv.Eventually(r.T, "events flow", func() bool { return len(books.taken()) > 100 })
		r.run(cli.Done, "handback --group "+r.oldGroup, "sees none again")
		sent := stop()

		all := append(books.taken(), r.handedOver()...)
		once := map[entry]bool{}
		for _, e := range all {
			once[e] = true
		}
		if len(all) != sent || len(once) != sent {
			r.T.Errorf("of %d events, the pipeline and the old group get %d, and %d different ones", sent, len(all), len(once))
		}
		delivered := int64(len(books.taken()))
		r.audit(engine.Counts{Records: int64(sent), Acknowledged: delivered, HandedBack: int64(sent) - delivered})
	}, rekeyed, inPlace)
}

func TestHandbackWaitsForADelayedEvent(t *testing.T) {
	inLayouts(t, func(r *rig) {
		books := new(ledger)
		r.admit(r.into(books), "--delay seen=4s")
		r.Produce(r.typed("a", 1, "seen"))
		stages := r.start(r.into(books))
		testenv.Eventually(r.T, "the event is deferred", func() bool { return stages.Count("deferred") > 0 })
		r.run(cli.Done, "handback --group "+r.oldGroup)
		books.await(r.T, "[{a 1}]")
	}, rekeyed, inPlace)
}

func TestHandbackRepeatsFromTheOldestWaitingEvent(t *testing.T) {
	inLayouts(t, func(r *rig) {
		books := &ledger{refused: "bad"}
		r.ProduceTo(0, r.Event("t", "a", 1), r.Event("t", "a", 3), r.Event("t", "b", 1), r.Event("t", "b", 2))
		r.ProduceTo(1, r.Event("t", "c", 1), r.typed("c", 2, "bad"), r.Event("t", "d", 1), r.Event("t", "c", 3))
		stages := r.start(r.into(books))
		testenv.Eventually(r.T, "an order is parked", func() bool { return stages.Count("parked") > 0 && len(books.taken()) == 5 })
		stages.Drain()
		r.run(cli.Failed, "handback --group "+r.oldGroup, "3 events wait", "--repeat")
		r.run(cli.Done, "handback --repeat --group "+r.oldGroup, "see 3 events again, and 3 that still waited")
		rest := r.handedOver()
		slices.SortStableFunc(rest, func(a, b entry) int { return int(a.Order[0]) - int(b.Order[0]) })
		if got := fmt.Sprint(rest); got != "[{a 3} {b 1} {b 2} {c 2} {c 3} {d 1}]" {
			r.T.Errorf("the old group gets %s", got)
		}
	}, rekeyed, inPlace)
}

func TestHandbackRepeatsWithStoppedStagesAndAGrownSource(t *testing.T) {
	inLayouts(t, func(r *rig) {
		books := new(ledger)
		r.ProduceTo(0, r.Event("t", "a", 1))
		r.start(r.into(books)).Drain().Stop()
		r.ProduceTo(0, r.Event("t", "a", 2))
		if r.layout == rekeyed {
			r.Start(r.Rekey()).Drain().Stop() // the event is now in the applier's backlog
		}
		_, err := r.Admin.UpdatePartitions(r.T.Context(), 3, r.Source)
		r.check(err)
		testenv.Eventually(r.T, "the source has grown", func() bool {
			ends, err := r.Admin.ListEndOffsets(r.T.Context(), r.Source)
			return err == nil && ends.Error() == nil && len(ends[r.Source]) == 3
		})
		r.run(cli.Done, "handback --repeat --group "+r.oldGroup, "see 0 events again", "was not running")
		committed, err := r.Admin.FetchOffsets(r.T.Context(), r.oldGroup)
		r.check(err)
		if offsets := committed[r.Source]; len(offsets) != 3 || offsets[0].At != 1 {
			r.T.Errorf("the old group has offsets %v", slices.Collect(maps.Values(offsets)))
		}
	}, rekeyed, inPlace)
}

// The applier is gone and has left no word, as after a kill, so it may have delivered the second event.
func TestHandbackAfterAKillPassesAllThatMayHaveBeenDelivered(t *testing.T) {
	r := newRig(t, inPlace, 1)
	books := new(ledger)
	r.Produce(r.Event("t", "a", 1))
	r.start(r.into(books)).Drain().Stop()
	r.Produce(r.Event("t", "b", 1))
	records, err := topology.Dial(t.Context(), r.Conn, r.Config.Name)
	r.check(err)
	defer records.Cluster.Close()
	r.check(records.StandBy(t.Context(), topology.ApplyGroup(r.Config.Name, "main")))
	r.start(r.into(books))
	r.run(cli.Done, "handback --group "+r.oldGroup)
	books.await(t, "[{a 1} {b 1}]")
	if len(r.handedOver()) > 0 {
		t.Errorf("the old group gets %v", r.handedOver())
	}
}

func TestAKilledHandbackCanBeCancelled(t *testing.T) {
	inLayouts(t, func(r *rig) {
		books := new(ledger)
		r.ProduceTo(0, r.Event("t", "a", 1))
		running := r.start(r.into(books)).Drain()
		records, err := topology.Dial(r.T.Context(), r.Conn, r.Config.Name)
		r.check(err)
		defer records.Cluster.Close()
		reader := running.Stages[0]
		r.check(records.Settings.Mark(r.T.Context(), true, catalog.StandbyKey(reader.Status().Group)))
		testenv.Eventually(r.T, "the stage stands by", func() bool { return strings.HasPrefix(reader.Status().State, "standing by") })
		r.ProduceTo(0, r.Event("t", "a", 2))
		r.run(cli.Done, "handback --cancel --group "+r.oldGroup, "the pipeline goes on")
		running.Drain()
		r.run(cli.Done, "handback --group "+r.oldGroup)
		r.run(cli.Failed, "handback --cancel --group "+r.oldGroup, "handed back already")
	}, rekeyed, inPlace)
}
