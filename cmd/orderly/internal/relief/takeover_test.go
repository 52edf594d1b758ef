package relief_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	engine "github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// consume runs a plain consumer group, which takes one event at a time.
func (r *rig) consume(into *ledger) (stop func()) {
	client, err := r.Conn.Franz(kgo.ConsumerGroup(r.oldGroup), kgo.ConsumeTopics(r.Source), kgo.DisableAutoCommit(), kgo.FetchMaxWait(50*time.Millisecond))
	r.check(err)
	r.T.Cleanup(client.Close)
	end := repeat(r.T, func() error {
		ctx, cancel := context.WithTimeout(r.T.Context(), 100*time.Millisecond)
		defer cancel()
		records := client.PollRecords(ctx, 25).Records()
		for _, record := range records {
			if err := into.take(r.T.Context(), record.Value); err != nil {
				return err
			}
		}
		return client.CommitRecords(r.T.Context(), records...)
	})
	return func() { end(); client.Close() }
}

func TestTakeOverAndHandBackUnderLoad(t *testing.T) {
	inLayouts(t, func(r *rig) {
		const orders = 20
		books := &ledger{cost: 20 * time.Millisecond} // a quarter of what comes, for one consumer
		var sent atomic.Int64
		tick := time.Tick(100 * time.Millisecond)
		stopProducer := repeat(r.T, func() error {
			var records []*kgo.Record
			for order := range orders {
				records = append(records, r.Event("hot", fmt.Sprint("o", order), int(sent.Load())/orders+1))
			}
			<-tick
			defer sent.Add(orders)
			return r.Client.ProduceSync(context.Background(), records...).FirstErr()
		})
		lag := func() int { return int(sent.Load()) - len(books.taken()) }

		stopConsumer := r.consume(books)
		testenv.Eventually(r.T, "the consumer works", func() bool { return len(books.taken()) > orders })
		before := lag()
		testenv.Eventually(r.T, "it falls behind", func() bool { return lag() > before+5*orders })
		r.events.Start = "group:" + r.oldGroup
		if r.layout == noTopics {
			r.start(r.into(books)).Failure("live members")
		} else {
			_, err := r.stages(r.into(books))[0].Open(r.T.Context())
			stagetest.Refused(r.T, err, "live members")
		}
		handback := "handback --group " + r.oldGroup + " --source " + r.Source
		r.run(cli.Failed, handback, "live members")
		stopConsumer()

		before = lag()
		stages := r.start(r.into(books))
		testenv.Eventually(r.T, "the lag falls while events keep coming", func() bool { return lag() < before*3/4 })
		if r.layout == noTopics {
			r.run(cli.Failed, handback, "live members")
			stages.Stop()
		}
		r.run(cli.Done, handback)
		before = lag()
		testenv.Eventually(r.T, "there is work for the old group", func() bool { return lag() > before+orders })
		stopProducer()
		books.change(func() { books.cost = 0 })
		stopConsumer = r.consume(books)
		testenv.Eventually(r.T, "the old group catches up", func() bool { return lag() <= 0 })
		stopConsumer()

		r.try(handback) // must not move the group back
		stages.Stop()
		committed, err := r.Admin.FetchOffsets(r.T.Context(), r.oldGroup)
		r.check(err)
		var read int64
		for _, o := range committed[r.Source] {
			read += o.At
		}
		last := map[string]int{}
		for _, e := range books.taken() {
			last[e.Order]++
			if e.Version != last[e.Order] {
				r.T.Fatalf("order %s had version %d in place of %d", e.Order, e.Version, last[e.Order])
			}
		}
		if lag() != 0 || read != sent.Load() {
			r.T.Errorf("of %d events, %d were processed and the group has read %d", sent.Load(), len(books.taken()), read)
		}
	}, rekeyed, inPlace, noTopics)
}

func TestOrdersWhoseBeginningHasExpiredGoOn(t *testing.T) {
	inLayouts(t, func(r *rig) {
		r.ProduceTo(0, r.Event("t", "a", 1), r.Event("t", "a", 2), r.Event("t", "a", 3), r.Event("t", "idle", 7), r.Event("t", "a", 4), r.Event("t", "a", 5))
		r.check(r.Admin.CommitAllOffsets(r.T.Context(), r.oldGroup, r.offsets(4)))
		_, err := r.Admin.DeleteRecords(r.T.Context(), r.offsets(1))
		r.check(err)
		r.events.Start = "group:" + r.oldGroup
		r.start(r.Apply()).Drain()
		r.awaitVersions("map[t/a:[4 5]]")
		r.audit(engine.Counts{Records: 5, BeforeStart: 3, Delivered: 2})
		r.run(cli.Done, "handback --group "+r.oldGroup) // the idle order's held event is the old group's own
	}, rekeyed, inPlace)
}

func TestAnOrderWhosePastHasWhollyExpiredWaitsAndTheLogSaysSo(t *testing.T) {
	r := newRig(t, inPlace, 1)
	log := new(syncLog)
	r.Config.Logger = slog.New(slog.NewTextHandler(log, nil))
	r.Produce(r.Event("t", "a", 1), r.Event("t", "a", 2))
	r.check(r.Admin.CommitAllOffsets(t.Context(), r.oldGroup, r.offsets(1)))
	_, err := r.Admin.DeleteRecords(t.Context(), r.offsets(1))
	r.check(err)
	r.events.Start = "group:" + r.oldGroup
	r.start(r.Apply()).Drain().Stop()
	r.audit(engine.Counts{Records: 1, Held: 1})

	patient := r.Apply()
	patient.InPlace.FirstWait = time.Millisecond
	r.start(patient)
	r.awaitVersions("map[t/a:[2]]")
	if log.count("--first-wait") != 1 {
		t.Errorf("%d warnings name --first-wait, want one from the start that lacked it", log.count("--first-wait"))
	}
}

func TestHandbackRefusesAMistypedGroup(t *testing.T) {
	r := newRig(t, inPlace, 1)
	r.Produce(r.Event("t", "a", 1), r.Event("t", "a", 2))
	r.check(r.Admin.CommitAllOffsets(t.Context(), r.oldGroup, r.offsets(1)))
	r.events.Start = "group:" + r.oldGroup
	r.start(r.Apply()).Drain()
	r.run(cli.Failed, "handback --group "+r.oldGroup+"x", "took over from", "check --group")
	r.run(cli.Done, "handback --group "+r.oldGroup)
}

func TestStartAtATime(t *testing.T) {
	inLayouts(t, func(r *rig) {
		early := r.Event("t", "a", 1)
		early.Timestamp = time.Now().Add(-time.Hour)
		r.Produce(early)
		r.Produce(r.Event("t", "a", 2), r.Event("t", "a", 3))
		r.events.Start = "time:30m"
		books := new(ledger)
		r.start(r.into(books))
		books.await(r.T, "[{a 2} {a 3}]")
	}, rekeyed, inPlace, noTopics)
}

func TestHandbackRefusesWhileAnEventWaits(t *testing.T) {
	inLayouts(t, func(r *rig) {
		r.Produce(r.Event("t", "a", 1), r.Event("t", "a", 3))
		r.start(r.Apply()).Drain()
		r.run(cli.Failed, "handback --group "+r.oldGroup, "1 events wait", "goes on")
		if committed, _ := r.Admin.FetchOffsets(r.T.Context(), r.oldGroup); len(committed) > 0 {
			r.T.Errorf("the old group has offsets %v", committed)
		}
		r.Produce(r.Event("t", "a", 2))
		r.awaitVersions("map[t/a:[1 2 3]]")
	}, rekeyed, inPlace)
}

type syncLog struct {
	sync.Mutex
	strings.Builder
}

func (l *syncLog) Write(line []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.Builder.Write(line)
}

func (l *syncLog) count(phrase string) int {
	l.Lock()
	defer l.Unlock()
	return strings.Count(l.String(), phrase)
}

func TestWithNoTopicsABadRecordBlocksItsPartition(t *testing.T) {
	r := newRig(t, noTopics, 2)
	log, books := new(syncLog), new(ledger)
	r.Config.Logger = slog.New(slog.NewTextHandler(log, nil))
	r.ProduceTo(0, r.Event("t", "a", 1), r.Raw("t", `{"cut off`), r.Event("t", "a", 3), r.Event("t", "b", 1))
	stages := r.start(r.into(books))
	testenv.Eventually(t, "the error", func() bool {
		return log.count(`level=ERROR msg="a bad record blocks its partition`) > 0 && log.count(r.Source+"/0/1") > 0 && len(books.taken()) > 0
	})
	r.ProduceTo(1, r.Event("u", "c", 1))
	books.await(t, "[{a 1} {c 1}]")
	stages.Stop()

	seek := "seek --yes --group " + topology.ApplyGroup(r.Config.Name, "main") + " --past " + r.Source
	r.run(cli.Failed, seek+"/0/2", "stands at offset 1")
	r.run(cli.Done, seek+"/0/1")
	to := r.into(books)
	to.InPlace.Ordering = "tenant"
	r.start(to)
	books.await(t, "[{a 1} {c 1} {a 3} {b 1}]")
	topics, err := r.Admin.ListTopics(t.Context())
	r.check(err)
	if ours := slices.DeleteFunc(topics.Names(), func(name string) bool { return !strings.HasPrefix(name, r.Config.Name) }); len(ours) != 1 {
		t.Errorf("topics %v, want only the source", ours)
	}
}
