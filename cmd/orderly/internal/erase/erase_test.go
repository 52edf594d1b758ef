package erase_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/route"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/servers"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
	"github.com/orderly/orderly/test/worktest"
)

// workToo starts a worker on the pipeline's events, and has it copy one of them to its repair topic.
func (r *rig) workToo() {
	topic := topology.SequencedTopic(r.Config.Name)
	if r.inPlace {
		topic = r.Source
	}
	r.work(topic)
	testenv.Eventually(r.T, "the worker's entries", func() bool { return len(r.entries("refuse")) == 8 })
	stage := r.Config.Name + ".work." + r.Config.Name + "-g"
	for _, q := range r.Quarantine() {
		if q.Stage == stage && strings.Contains(string(q.Record.Value), gone+"-fixed") {
			r.run(cli.Done, string(r.event(gone, "fixed", 1, "corrected").Value), "quarantine replay --payload - "+q.ID)
		}
	}
	testenv.Eventually(r.T, "the replayed job", func() bool { return r.calls("worker", "corrected") > 0 })
}

// wantOthersUntouched has the other tenant's waiting events go on.
func (r *rig) wantOthersUntouched() {
	r.T.Helper()
	r.Produce(r.event(gone, "long", 71, "late"), r.event(gone, "gap", 2, "late"), r.event(gone, "new", 1, "late"),
		r.event(kept, "long", 70, ""), r.event(kept, "gap", 2, "late"))
	r.run(cli.Done, string(r.event(kept, "parked", 1, "mended").Value), "quarantine replay --stage apply.main --payload - --order "+kept+"-parked")
	testenv.Eventually(r.T, "the other tenant's events", func() bool {
		return r.calls("sink", kept, "held") > 0 && r.calls("sink", kept, "behind") > 0
	})
	if late, long := r.calls(gone, "late"), r.calls("sink", kept+"-long"); late > 0 || long != 70 {
		r.T.Errorf("%d late events of the erased tenant, and %d of the other's 70", late, long)
	}
}

func TestNoByteOfATenantIsLeftAtTheStatedTime(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	_, kafka := testenv.OwnKafka(t, servers.KafkaOptions{Brokers: 1, Dir: data, Properties: map[string]string{
		"log.cleaner.backoff.ms": "200", "log.roll.ms": "3000", "log.retention.check.interval.ms": "500",
		"log.segment.delete.delay.ms": "100", "log.initial.task.delay.ms": "0",
	}})
	own := func(t testing.TB) *testenv.Cluster { return testenv.At(t, kafka.Addrs()) }
	bothWays(t, own, func(t *testing.T, r *rig) {
		segments := filepath.Join(data, "*", r.Config.Name+".*")
		r.Config.Standbys, r.toTopic = 1, true
		r.start("a")
		r.shop()
		r.workToo()
		r.start("b")
		r.serve()
		before := r.inTopics(gone)
		want := []string{"quarantine", "apply.main-table", "apply.main-repair", "work." + r.Config.Name + "-g-repair"}
		if !r.inPlace {
			want = append(want, "by-order", "sequenced", "sequence-table", "mine-table", "mine-regroup")
		}
		for _, topic := range want {
			if files := r.inFiles(filepath.Join(data, "*", r.Config.Name+"."+topic+"-?"), gone); !slices.Contains(before, topic) || len(files) == 0 {
				t.Errorf("the search misses %s before the erasure: it finds %q and %q", topic, before, files)
			}
		}
		r.stop()
		if len(r.inFiles(r.dirs, gone)) == 0 {
			t.Error("the search misses the state directories before the erasure")
		}

		for _, stage := range r.stages() {
			_, err := r.Admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "delete.retention.ms", Value: new("4000")}}, stage.Table)
			r.must(err)
		}
		r.Config.Retain = 5 * time.Second
		r.start("a")
		r.start("b")
		r.Produce(r.event(gone, "last", 1, ""))
		testenv.Eventually(t, "the last event", func() bool { return r.calls("sink", gone+"-last") > 0 })
		others := r.rows(kept)
		stop := r.trickle()
		report := r.erase("--compact-within 2s --tenant " + gone)
		stop() // the time must hold for an idle pipeline
		r.wantErased(gone)
		if after := r.rows(kept); !slices.Equal(after, others) {
			t.Errorf("the other tenant's rows were %q, and are %q", others, after)
		}

		time.Sleep(time.Until(report.GoneBy)) // that time is the claim
		r.wantNone("the topics", r.inTopics(gone))
		r.wantNone("the state directories", r.inFiles(r.dirs, gone))
		r.wantNone("the tables' segments", r.inFiles(filepath.Join(data, "*", r.Config.Name+".*-table-?"), gone))
		if r.inVitals(gone) {
			t.Error("still in the vitals")
		}
		r.wantOthersUntouched()
		r.wantSoundAudit()
		if !r.inPlace {
			r.run(cli.Done, "", "quarantine discard --all")
			verdict, err := audit.Run(t.Context(), audit.Config{Address: r.Config.Address, Applier: "topic"})
			if err != nil || !verdict.Clean {
				t.Errorf("the audit is not clean: %v, %+v", err, verdict)
			}
		}

		// The other segments go as the command says: after a new record, or a second run.
		r.erase("--tenant " + gone)
		var left []string
		defer func() { r.wantNone("the broker's files", left) }()
		r.trickle()
		testenv.Eventually(t, "the segments to be deleted", func() bool {
			left = slices.DeleteFunc(r.inFiles(segments, gone), func(path string) bool { return strings.Contains(path, "-g-repair") })
			return len(left) == 0
		})
	})
}

func TestAnErasedTenantDoesNotReturn(t *testing.T) {
	t.Parallel()
	bothWays(t, testenv.Kafka, func(t *testing.T, r *rig) {
		r.Config.Standbys = 1
		r.start("a")
		r.shop()
		r.workToo()
		r.start("b")
		r.serve()
		entries, rows := r.entries(kept), r.rows(gone)
		r.run(cli.Done, "", "erase --dry-run --tenant "+gone, "waiting records: ", "max.compaction.lag.ms: 24h")
		r.run(cli.Failed, "no\n", "erase --tenant "+gone, "nothing was erased")
		if now := r.rows(gone); len(rows) == 0 || len(now) < len(rows) {
			t.Fatalf("there were %d rows, and there are %d", len(rows), len(now))
		}
		stop := r.trickle()
		r.run(cli.Done, "yes\n", "erase --tenant "+gone, "will be gone by", "Not erased:\n  the source, "+r.Source, "the destination of applier main", "__consumer_offsets")
		stop()
		r.wantErased(gone)
		testenv.Eventually(t, "the query's files", func() bool { return len(r.inFiles(r.dirs, gone)) == 0 })
		if now := r.entries(kept); !slices.Equal(now, entries) {
			t.Errorf("the other tenant's entries were %q, and are %q", entries, now)
		}
		r.wantOthersUntouched()
		testenv.Eventually(t, "the worker to pass the late events", func() bool { return r.calls("worker", kept, "late") > 0 })
		if report := r.wantSoundAudit(); report.Erased != 80 {
			t.Errorf("the audit counts %d erased records, and there are 80", report.Erased)
		}
		delivered := r.calls(gone)
		r.run(cli.Done, "", "replay --applier main --since 1h --yes", "events of erased orders are left out")
		if r.calls(gone) != delivered || r.calls("sink", kept+"-long") != 140 {
			t.Errorf("the replay made %d calls for the erased tenant, and %d for the other", r.calls(gone)-delivered, r.calls("sink", kept+"-long")-70)
		}
		r.wantErased(gone)
	})
}

func TestAnOrderGoesAndItsNamesakeStays(t *testing.T) {
	t.Parallel()
	bothWays(t, testenv.Kafka, func(t *testing.T, r *rig) {
		r.start("a")
		order := gone + "-parked"
		r.Produce(r.event(gone, "parked", 1, "refuse"), r.event(gone, "parked", 2, "behind"), r.event(gone, "parked", 4, "held"), r.event(gone, "sibling", 1, ""))
		testenv.Eventually(t, "the vitals to name the order", func() bool { return len(r.entries(order)) == 1 && r.inVitals(order) })
		r.erase("--tenant " + gone + " --order " + order)
		r.wantErased(order)
		testenv.Eventually(t, "the vitals to forget it", func() bool { return !r.inVitals(order) })
		r.Produce(r.event(gone, "parked", 1, "late"), r.event(gone, "sibling", 2, ""), r.Event(kept, order, 1))
		testenv.Eventually(t, "the other orders", func() bool { return r.calls("sibling") == 2 && r.calls(kept, order) == 1 })
		if r.calls(order) != 1 {
			t.Errorf("%d calls have the order's id, and only the other tenant's should", r.calls(order))
		}
		r.wantSoundAudit()
	})
}

func TestTheAuditOfATopicIsClean(t *testing.T) {
	t.Parallel()
	bothWays(t, testenv.Kafka, func(t *testing.T, r *rig) {
		to := r.Apply()
		to.OutputKey = apply.KeyTenantOrder
		openers := []stagetest.Opener{r.Rekey(), to}
		if r.inPlace {
			to.InPlace.Config = r.Rekey().Events
			openers = []stagetest.Opener{to}
		}
		r.Produce(r.event(gone, "a", 1, ""), r.event(gone, "a", 3, ""), r.event(kept, "a", 1, ""), r.event(kept, "b", 1, ""))
		running := r.Start(openers...).Drain()
		r.Produce(r.Raw(gone, "no JSON"))
		running.Drain()
		if r.wantSoundAudit().Clean {
			t.Error("the audit is clean with a gap and an open entry")
		}
		r.erase("--tenant " + gone)
		r.erase("--tenant " + kept + " --order " + kept + "-b")
		r.Produce(r.event(gone, "a", 2, ""), r.event(gone, "b", 1, ""), r.event(kept, "a", 2, ""), r.event(kept, "b", 2, ""))
		running.Drain()
		if report := r.wantSoundAudit(); !report.Clean || report.Erased != 7 || report.Delivered != 2 || len(r.Read(r.Output)) != 4 {
			t.Errorf("%d records in the output, and the audit says %+v", len(r.Read(r.Output)), report)
		}
		r.work(r.Output)
		worktest.Settle(t, r.Cluster, work.Team{Address: r.Config.Address, Group: r.Config.Name + "-g"}, r.Output)
		if r.calls(kept+"-a") != 2 || r.calls() != 2 {
			t.Errorf("a worker that started later ran %d jobs; want the two that are not erased", r.calls())
		}
	})
}

func TestAStoppedStageIsReportedAndErasesAtItsNextStart(t *testing.T) {
	t.Parallel()
	bothWays(t, testenv.Kafka, func(t *testing.T, r *rig) {
		r.start("a")
		r.shop()
		r.stop()
		if len(r.inFiles(r.dirs, gone)) == 0 {
			t.Fatal("the search misses the state directory")
		}
		result := r.run(cli.Findings, "", "erase --yes --wait 1s --tenant "+gone, "not done", "apply.main is not running", "apply.main-table still has")
		if strings.Contains(result.Out, "will be gone by") {
			t.Errorf("it promises a time: %s", result.Out)
		}
		r.start("a")
		testenv.Eventually(t, "the stages to erase", func() bool { return len(r.rows(gone))+len(r.inFiles(r.dirs, gone)) == 0 })
		r.erase("--tenant " + gone)
		r.wantErased(gone)
		r.wantOthersUntouched()
		r.wantSoundAudit()
	})
}

func TestAJobThatNamesNoOwnerWaitsForTheOperator(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.Kafka(t))
	r.work(r.Source)
	r.Produce(r.Raw("", `{"refuse":"mine","to":"`+gone+`"}`), r.Raw("", `{"refuse":"theirs","about":"`+gone+`"}`))
	testenv.Eventually(t, "two entries", func() bool { return len(r.entries(gone)) == 2 })
	mine, theirs := r.entries("mine"), r.entries("theirs")
	r.run(cli.Findings, "", "erase --yes --tenant "+gone, "--entry "+mine[0], "--keep "+theirs[0])
	r.run(cli.Done, "", "erase --yes --tenant "+gone+" --entry "+mine[0]+" --keep "+theirs[0], "not one of the pipeline's events still runs")
	if left := r.entries(gone); !slices.Equal(left, theirs) {
		t.Errorf("entries %q are left; want %q", left, theirs)
	}
}

func TestAnOrderParkedWithItsTenantLetsTheOthersGoOn(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.Kafka(t))
	to := applier(r.Config, r.url)
	to.InPlace.Config, to.InPlace.Ordering = r.Rekey().Events, "tenant"
	r.Produce(r.event(kept, "first", 1, "refuse"), r.event(kept, "second", 1, ""), r.event(kept, "first", 2, ""), r.event(kept, "second", 2, ""))
	r.Start(to).Drain()
	r.erase("--tenant " + kept + " --order " + kept + "-first")
	testenv.Eventually(t, "the other order", func() bool { return r.calls("second") == 2 })
	r.wantErased(kept + "-first")
	if r.calls("first") > 0 {
		t.Error("the erased order was delivered")
	}
	r.wantSoundAudit()
}

func TestRepairedEntriesExpireOnceTheirRecordsAreGone(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.Kafka(t))
	r.inPlace, r.Config.Retain = true, time.Second
	r.start("a")
	r.shop()
	open := slices.Concat(r.entries("parked"), r.entries("bare"), r.entries("cut short"))
	ends, err := r.Admin.ListEndOffsets(t.Context(), r.Source)
	r.must(err)
	r.wantSoundAudit()
	r.running[0].Drain()
	_, err = r.Admin.DeleteRecords(t.Context(), ends.Offsets())
	r.must(err)
	testenv.Eventually(t, "the repairs to expire", func() bool {
		return len(r.entries("fixed")) == 0 && !slices.Contains(r.inTopics("corrected"), "apply.main-repair") && !slices.Contains(r.inTopics("fixed"), "quarantine")
	})
	slices.Sort(open)
	if left := r.entries(""); !slices.Equal(left, open) {
		t.Errorf("entries %q are left; want the open ones, %q", left, open)
	}
	r.run(cli.Done, string(r.event(kept, "parked", 1, "mended").Value), "quarantine replay --stage apply.main --payload - --order "+kept+"-parked")
	testenv.Eventually(t, "the parked order", func() bool { return r.calls(kept, "behind") == 1 })
	r.wantSoundAudit()
}

func TestBadFlagsAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.Kafka(t))
	r.run(cli.Failed, "", "erase --yes --tenant x", r.Config.Name)
	r.Start(r.Rekey()).Drain()
	r.run(cli.BadUsage, "", "erase --yes", "give --tenant")
	r.run(cli.BadUsage, "", "erase --yes --order x", "--tenant is required")
	r.run(cli.BadUsage, "", "erase --yes --tenant x --compact-within 0s", "at least 1s")
	r.run(cli.BadUsage, "", "erase --yes --tenant x --order a --order b", "--order is given twice")
}

func TestAnIdThatWasNeverSeenGetsNoReceipt(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.Kafka(t))
	r.start("a")
	r.Produce(r.Event(gone, "a", 1))
	testenv.Eventually(t, "the delivery", func() bool { return r.calls(gone) == 1 })
	r.run(cli.Failed, "", "erase --yes --tenant misspelt", "nothing was erased", "--unseen")
	r.run(cli.Failed, "", "erase --yes --order misspelt --tenant "+gone, "nothing was erased")
	r.erase("--tenant misspelt --unseen")
	if again := r.erase("--tenant misspelt"); !again.Done || again.Found == nil {
		t.Errorf("a second run gave %+v", again)
	}
}

func TestTheOrderCanComeFromAVariable(t *testing.T) {
	r := newRig(t, testenv.Kafka(t))
	r.Start(r.Rekey()).Drain()
	t.Setenv("ORDERLY_ORDER", "a")
	r.run(cli.Done, "", "erase --dry-run --unseen --tenant x", `order "a" of tenant "x"`)
	t.Setenv("ORDERLY_ORDER", "")
	r.run(cli.BadUsage, "", "erase --dry-run --unseen --tenant x", "$ORDERLY_ORDER is empty")
}

func TestTheRoutesOfAnErasedTenantGo(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.Kafka(t))
	rekey := r.Rekey()
	rekey.RouteTo = r.Source + "-keyed"
	r.CreateTopic(rekey.RouteTo, 2, nil)
	running := r.Start(rekey, r.Apply()).Drain()
	producer, err := route.NewProducer(t.Context(), route.ProducerConfig{Address: r.Config.Address})
	r.must(err)
	defer producer.Close()
	send := func(order string, version int) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		r.must(producer.Send(ctx, route.Event{Value: r.event(gone, order, version, "").Value}, route.Event{Value: r.event(kept, order, version, "").Value}))
		running.Drain()
	}
	send("a", 1)
	send("a", 2)
	if len(r.rows(gone)) < 2 {
		t.Fatalf("the sequencer and the router should have rows: %q", r.rows(gone))
	}
	r.erase("--tenant " + gone)
	send("a", 3)
	send("b", 2)
	r.wantErased(gone)
	r.run(cli.Done, "", "erase --dry-run --tenant "+gone, "have nothing of")
	if got := fmt.Sprint(r.Versions(r.Output)); got != fmt.Sprintf("map[%[1]s/%[1]s-a:[1 2] %[2]s/%[2]s-a:[1 2 3]]", gone, kept) {
		t.Errorf("the output has %s", got)
	}
}
