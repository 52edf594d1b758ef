package apply_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// inbox is a sink that keeps every event that it accepts, repeats too.
type inbox struct {
	broken, down atomic.Bool // Open fails for good; Write fails for now
	refused      atomic.Int64

	mu     sync.Mutex
	events []string
}

func (b *inbox) Open(context.Context, sink.Stream) (sink.Limits, error) {
	if b.broken.Load() {
		return sink.Limits{}, fault.Permanent("broken", errors.New("no such database"))
	}
	return sink.Limits{Batch: 1, Workers: 1}, nil
}

func (b *inbox) Write(_ context.Context, batch []sink.Event) error {
	if b.down.Load() {
		b.refused.Add(1)
		return errors.New("no answer")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.events = append(b.events, batch[0].Order+batch[0].Version)
	return nil
}

func (*inbox) Close() error { return nil }

// firstRun is a pipeline whose first start is under test.
type firstRun struct {
	*stagetest.Pipeline
	inbox
	layout string
	events intake.Config
}

const withRekey, inPlace, noTopics = "rekey", "in place", "no topics"

func inEachLayout(t *testing.T, test func(*firstRun), layouts ...string) {
	t.Parallel()
	for _, layout := range layouts {
		t.Run(layout, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 1)
			test(&firstRun{Pipeline: p, layout: layout, events: intake.Config{Source: p.Source}})
		})
	}
}

func succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *firstRun) applier() apply.Config {
	return apply.Config{Stage: r.Config, Custom: &r.inbox, CustomName: "inbox"}
}

// reader returns the stage that reads the source.
func (r *firstRun) reader(start string) stagetest.Opener {
	events := r.events
	events.Start = start
	if r.layout == withRekey {
		first := r.Rekey()
		first.Events = events
		return first
	}
	to := r.applier()
	to.InPlace.Config, to.InPlace.NoTopics = events, r.layout == noTopics
	return to
}

func (r *firstRun) run(start string) *stagetest.Running {
	r.T.Helper()
	if r.layout == withRekey {
		return r.Start(r.reader(start), r.applier())
	}
	return r.Start(r.reader(start))
}

// failToStart has a first start fail: on its sink, or for a rekey on its topics.
func (r *firstRun) failToStart(start string) {
	r.T.Helper()
	if r.layout == withRekey {
		need := catalog.SettingsNeed(r.Config.Name)
		r.CreateTopic(need.Name, need.Partitions, need.Config)
		r.Config.NoCreate = true
		r.Start(r.reader(start)).Failure("--no-create")
		r.Config.NoCreate = false
		return
	}
	r.broken.Store(true)
	refusedToOpen(r.T, r.reader(start), "no such database")
	r.broken.Store(false)
}

func refusedToOpen(t testing.TB, stage stagetest.Opener, phrases ...string) {
	t.Helper()
	group, err := stage.Open(t.Context())
	if err == nil {
		group.Close()
	}
	stagetest.Refused(t, err, phrases...)
}

func (r *firstRun) send(versions ...int) {
	for _, version := range versions {
		r.Produce(r.Event("t", "a", version))
	}
}

func (r *firstRun) old() string { return r.Config.Name + "-old" }

func commit(p *stagetest.Pipeline, group, topic string, next int64) {
	succeed(p.T, p.Admin.CommitAllOffsets(p.T.Context(), group, kafka.Offsets{topic: {0: next}}.Admin()))
}

func (r *firstRun) expect(running *stagetest.Running, want ...string) {
	r.T.Helper()
	running.Drain().Stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.inbox.events, want) {
		r.T.Errorf("delivered %v, want %v", r.inbox.events, want)
	}
}

// failAtTheSink runs until the sink has been called in vain.
func (r *firstRun) failAtTheSink(running *stagetest.Running) {
	testenv.Eventually(r.T, "the sink is called", func() bool { return r.refused.Load() > 0 })
	running.Stop()
	r.down.Store(false)
}

func recordsOf(p *stagetest.Pipeline) *topology.Catalog {
	records, err := topology.Dial(p.T.Context(), p.Conn, p.Config.Name)
	succeed(p.T, err)
	p.T.Cleanup(records.Cluster.Close)
	return records
}

func TestAFailedFirstStartPinsNoOffsets(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		r.send(1)
		commit(r.Pipeline, r.old(), r.Source, 1)
		r.failToStart("group:" + r.old())
		r.send(2, 3, 4)
		commit(r.Pipeline, r.old(), r.Source, 3)
		r.expect(r.run("group:"+r.old()), "a4")
	}, withRekey, inPlace, noTopics)
}

func TestAFailedFirstStartPinsNeitherNewestNorASelector(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		r.send(1)
		r.events.OrderField, r.events.Versions = "mistyped", order.Increasing
		r.failToStart("newest")
		r.send(2)
		r.events = intake.Config{Source: r.Source}
		running := r.run("newest").Drain()
		r.send(3)
		r.expect(running, "a3")
	}, withRekey, inPlace, noTopics)
}

func TestATakeOverThatDeliveredNothingFollowsTheOldGroup(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		r.send(1, 2)
		commit(r.Pipeline, r.old(), r.Source, 1)
		r.down.Store(true)
		r.failAtTheSink(r.run("group:" + r.old()))
		r.send(3, 4)
		commit(r.Pipeline, r.old(), r.Source, 3)
		r.expect(r.run("group:"+r.old()), "a4")
	}, inPlace, noTopics)
}

func TestAnApplierDoesNotRepeatWhatTheOldGroupDidAfterTheRekeyBegan(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		r.send(1, 2)
		commit(r.Pipeline, r.old(), r.Source, 1)
		r.Start(r.reader("group:" + r.old())).Drain().Stop()
		commit(r.Pipeline, r.old(), r.Source, 2)
		refusedToOpen(r.T, r.applier(), r.old(), "1 more records", "--start oldest")
		elsewhere := r.applier()
		elsewhere.InPlace.Start = "oldest"
		r.expect(r.Start(elsewhere), "a2")
	}, withRekey)
}

func TestAStartThatDidNothingMayBeGivenAnotherPoint(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		r.run("oldest").Drain().Stop()
		r.send(1)
		running := r.run("newest").Drain()
		r.send(2)
		r.expect(running, "a2")

		r.send(3)
		r.expect(r.run("oldest"), "a2", "a3") // now it is ignored
		r.events.OrderField = "other"
		if r.layout != noTopics {
			refusedToOpen(r.T, r.reader(""), "--order-field", "orderly reset --name "+r.Config.Name)
		}
	}, withRekey, inPlace, noTopics)
}

func TestNewestStaysWhereItWasOnceTheSinkMayHaveBeenCalled(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		r.down.Store(true)
		running := r.run("newest").Drain()
		r.send(1)
		r.failAtTheSink(running)
		r.send(2)
		r.expect(r.run("newest"), "a1", "a2")
	}, withRekey, inPlace, noTopics)
}

func TestInstancesThatStartAtOnceAgreeOnTheStart(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		r.send(1)
		slow, err := r.reader("newest").Open(r.T.Context())
		succeed(r.T, err)
		r.send(2)
		quick, err := r.reader("newest").Open(r.T.Context())
		succeed(r.T, err)
		quick.Close()

		stages := []stagetest.Opener{opened{slow}}
		if r.layout == withRekey {
			stages = append(stages, r.applier())
		}
		running := r.Start(stages...).Drain()
		r.send(3)
		r.expect(running, "a3")
		if source, err := recordsOf(r.Pipeline).Source(); err != nil || source.Cutoffs[0] != 2 {
			r.T.Errorf("the record is %+v, %v", source, err)
		}
	}, withRekey, inPlace)
}

type opened struct{ group *pipeline.Group }

func (o opened) Open(context.Context) (*pipeline.Group, error) { return o.group, nil }

func TestSettingsAreNotReplacedUnderAStageThatHasReadThem(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		late, err := r.reader("oldest").Open(r.T.Context())
		succeed(r.T, err)
		r.events.OrderField = "other"
		running := r.run("oldest").Drain()
		r.events.OrderField = "third"
		refusedToOpen(r.T, r.reader("oldest"), "--order-field", "live members")
		running.Stop()
		r.Start(opened{late}).Failure("another start has changed")
	}, withRekey, inPlace)
}

func TestANewPartitionStartsAtItsOldestRecord(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		r.run("newest").Drain().Stop()
		r.Grow(r.Source, 2)
		r.ProduceTo(1, r.Event("t", "b", 1))
		running := r.run("newest").Drain()
		r.Grow(r.Source, 3)
		r.ProduceTo(2, r.Event("t", "c", 1))
		testenv.Eventually(r.T, "the third partition is read", func() bool { return len(running.Stages[0].Status().Lanes) == 3 })
		r.expect(running, "b1", "c1")
	}, withRekey, noTopics)
}

func deleteBefore(p *stagetest.Pipeline, topic string, offset int64) {
	deleted, err := p.Admin.DeleteRecords(p.T.Context(), kafka.Offsets{topic: {0: offset}}.Admin())
	succeed(p.T, errors.Join(err, deleted.Error()))
}

func TestAStageWhosePastWasTrimmedNeedsAStart(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		name := r.Config.Name
		sequenced := topology.SequencedTopic(name)
		r.send(1)
		r.expect(r.run("oldest"), "a1")
		deleteBefore(r.Pipeline, sequenced, 1)
		r.send(2)
		r.expect(r.run(""), "a1", "a2")

		late := r.applier()
		late.ID = "late"
		refusedToOpen(r.T, late, "trimmed", "--start")
		own := stagetest.Graph{Config: r.Config, Graph: sequence.After(name, "own", func(*pipeline.Context) error { return nil })}
		r.Start(own).Failure("trimmed", "--start")
		if readers, _ := recordsOf(r.Pipeline).Readers(sequenced); len(readers) != 1 {
			r.T.Errorf("%d stages hold back trimming, want only the first applier", len(readers))
		}
		if got := stagetest.Command[tooltest.Reset](r.T, "", r.Flags("--applier", "main", "--yes")...); got.Status != 0 {
			r.T.Fatal(got)
		}
		refusedToOpen(r.T, r.applier(), "trimmed", "--start")

		late.InPlace.Start, own.Config.Start = "oldest", "newest"
		r.expect(r.Start(late, own), "a1", "a2", "a2")
		began, err := recordsOf(r.Pipeline).Began(topology.ApplyGroup(name, "late"), sequenced)
		if err != nil || began.Offsets[0] != 1 {
			r.T.Errorf("the applier began at %+v, %v", began, err)
		}
	}, withRekey)
}

func TestAnAppliersStartIsOpenUntilItCommits(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		r.send(1)
		r.Start(r.reader("oldest")).Drain()
		to := r.applier()
		r.down.Store(true)
		r.failAtTheSink(r.Start(to))
		to.InPlace.Start = "newest"
		running := r.Start(to).Drain()
		r.send(2)
		testenv.Eventually(r.T, "it is released", func() bool { return len(r.Read(topology.SequencedTopic(r.Config.Name))) == 2 })
		r.expect(running, "a2")
		to.InPlace.Start = "oldest"
		r.expect(r.Start(to), "a2")
	}, withRekey)
}

func setPolicy(p *stagetest.Pipeline, policy string) {
	altered, err := p.Admin.AlterTopicConfigs(p.T.Context(), []kadm.AlterConfig{{Name: "cleanup.policy", Value: &policy}}, p.Source)
	succeed(p.T, err)
	succeed(p.T, altered[0].Err)
}

func TestCompactionThatIsTurnedOnStopsTheStage(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		r.send(1)
		running := r.run("oldest").Drain()
		setPolicy(r.Pipeline, "compact")
		running.Failure(r.Source+" is compacted", "cleanup.policy")
		refusedToOpen(r.T, r.reader(""), "is compacted")
	}, withRekey, inPlace, noTopics)
}

func TestOnlyCompactionThatLosesNothingIsAccepted(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	cluster, err := kafka.Dial(t.Context(), p.Conn)
	succeed(t, err)
	defer cluster.Close()
	changes, told := intake.Config{}, intake.Config{NewestSuffices: true}
	changes.Versions, changes.Tombstones = order.Increasing, "skip"
	week := fmt.Sprint((7 * 24 * time.Hour).Milliseconds())
	for i, c := range []struct {
		events  intake.Config
		config  map[string]string
		keys    []string // of the orders 17 and 18
		refusal string
	}{
		{keys: nil, refusal: "--newest-suffices"},
		{keys: []string{"17", "18"}, refusal: "--newest-suffices"},
		{keys: []string{"t", "t"}, config: map[string]string{"cleanup.policy": "compact,delete", "retention.ms": week, "min.compaction.lag.ms": week}},
		{events: changes, keys: []string{`{"id":17}`, `{"id":18}`}},
		{events: changes, keys: []string{"shop170", "shop180"}, refusal: "--newest-suffices"},
		{events: told, keys: []string{"row1", "row2"}},
		{events: told, keys: []string{"row1", "row1"}, refusal: "not its order's alone"},
		{events: told, keys: []string{"t"}, refusal: "not its order's alone"},
	} {
		c.events.Source = fmt.Sprint(p.Source, i)
		if c.config == nil {
			c.config = map[string]string{"cleanup.policy": "compact"}
		}
		p.CreateTopic(c.events.Source, 1, c.config)
		for n, key := range c.keys {
			record := p.Event("t", fmt.Sprint(17+n), 1)
			record.Topic, record.Key = c.events.Source, []byte(key)
			p.Produce(record)
		}
		topic, err := cluster.Describe(t.Context(), c.events.Source)
		succeed(t, err)
		if err := ingest.CheckCompaction(t.Context(), c.events, cluster, topic); c.refusal != "" {
			stagetest.Refused(t, err, c.refusal)
		} else if err != nil {
			t.Errorf("keys %q: %v", c.keys, err)
		}
	}
}

func TestSeekWorksWithNoTopics(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		group := topology.ApplyGroup(r.Config.Name, "main")
		r.send(1)
		r.expect(r.run("oldest"), "a1")
		r.send(2, 3)
		deleteBefore(r.Pipeline, r.Source, 2)
		r.run("").Failure("offsets 1 to 1", "orderly seek --group "+group+" --to oldest --name "+r.Config.Name)
		if got := stagetest.Command[tooltest.Seek](r.T, "", r.Flags("--group", group, "--to", "oldest", "--yes")...); got.Status != 0 {
			r.T.Fatal(got)
		}
		r.expect(r.run("newest"), "a1", "a3")
	}, noTopics)
}

func TestWithNoTopicsExpiredOffsetsAreNoFirstStart(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		r.send(1)
		r.expect(r.run("oldest"), "a1")
		_, err := r.Admin.DeleteGroup(r.T.Context(), topology.ApplyGroup(r.Config.Name, "main"))
		succeed(r.T, err)
		r.run("oldest").Failure("offsets.retention.minutes", "--start time:TIME")
		refusedToOpen(r.T, r.reader(""), "--start is needed")
	}, noTopics)
}

func TestATakeOverThatDeliveredNothingIsStillOpenAfterItsOffsetsExpire(t *testing.T) {
	inEachLayout(t, func(r *firstRun) {
		r.send(1)
		commit(r.Pipeline, r.old(), r.Source, 1)
		r.expect(r.run("group:" + r.old()))
		_, err := r.Admin.DeleteGroup(r.T.Context(), topology.ApplyGroup(r.Config.Name, "main"))
		succeed(r.T, err)
		r.send(2, 3)
		commit(r.Pipeline, r.old(), r.Source, 2)
		r.expect(r.run("group:"+r.old()), "a3")
	}, inPlace)
}
