package rekey_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/rekey"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func direct(p *stagetest.Pipeline) rekey.Config {
	config := p.Rekey()
	config.ToTopic = p.Output
	return config
}

func copier(p *stagetest.Pipeline) apply.Config {
	return apply.Config{Stage: p.Config, ToTopic: p.Output + "-copy"}
}

func succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refusedToOpen(t *testing.T, opener stagetest.Opener, phrases ...string) {
	t.Helper()
	group, err := opener.Open(t.Context())
	if err == nil {
		group.Close()
	}
	stagetest.Refused(t, err, phrases...)
}

func clusterOf(p *stagetest.Pipeline) *kafka.Cluster {
	return &kafka.Cluster{Conn: p.Conn, Client: p.Client, Admin: p.Admin}
}

// partitionsOf returns zero for a topic that does not exist.
func partitionsOf(p *stagetest.Pipeline, topic string) int32 {
	found, err := clusterOf(p).Find(p.T.Context(), topic)
	succeed(p.T, err)
	if found[topic] == nil {
		return 0
	}
	return found[topic].Partitions
}

func expectClean(p *stagetest.Pipeline, delivered int64) {
	p.T.Helper()
	report, err := tooltest.AuditRun(p.T.Context(), tooltest.AuditConfig{Address: p.Config.Address})
	succeed(p.T, err)
	if !report.Clean || report.Delivered != delivered {
		p.T.Errorf("audit %+v, want a clean one with %d delivered", report, delivered)
	}
}

func lookUp(p *stagetest.Pipeline, id string) query.Order {
	p.T.Helper()
	answer, err := query.Get(p.T.Context(), p.Config.Address, query.Lookup{Order: id})
	if err != nil || len(answer.Orders) != 1 {
		p.T.Fatalf("order %s: %+v, %v", id, answer, err)
	}
	return answer.Orders[0]
}

func command[T any](p *stagetest.Pipeline, status int, args ...string) string {
	p.T.Helper()
	got := stagetest.Command[T](p.T, "", append(args, p.Flags()...)...)
	if got.Status != status {
		p.T.Fatalf("%q: %+v, want status %d", args, got, status)
	}
	return got.Out + got.Err
}

// planned returns the partitions of the topics that `orderly plan` lists.
func planned(p *stagetest.Pipeline, args ...string) map[string]int32 {
	var needs tooltest.PlanNeeds
	succeed(p.T, json.Unmarshal([]byte(command[tooltest.Plan](p, 0, append(args, "--json")...)), &needs))
	topics := map[string]int32{}
	for _, need := range needs.Topics {
		topics[need.Name] = need.Partitions
	}
	return topics
}

func expectAsPlanned(p *stagetest.Pipeline, plan map[string]int32) {
	p.T.Helper()
	for topic, want := range plan {
		if got := partitionsOf(p, topic); got != want && topic != p.Output {
			p.T.Errorf("topic %s has %d partitions, and the plan %d", topic, got, want)
		}
	}
}

func TestTheSequencerWritesTheOutputAndAnApplierCanFollowLater(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		partitions int32
		config     map[string]string
		key        string
		twice      bool
	}{
		"a new topic":       {},
		"an empty topic":    {partitions: 2},
		"other partitions":  {partitions: 3, twice: true},
		"a compacted topic": {partitions: 2, config: map[string]string{"cleanup.policy": "compact"}, key: "tenant-order", twice: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 2)
			if c.partitions > 0 {
				p.CreateTopic(p.Output, c.partitions, c.config)
			}
			plan := planned(p, "--source", p.Source, "--rekey-to", p.Output, "--output-key="+c.key, "--to-topic", copier(p).ToTopic)
			p.Produce(p.Event("t", "a", 2), p.Event("t", "b", 1), p.Event("t", "a", 1), p.Event("t", "a", 1))
			config := direct(p)
			config.OutputKey = c.key
			p.Start(config).Drain().Stop()
			sequenced := topology.SequencedTopic(p.Config.Name)
			if exists := partitionsOf(p, sequenced) > 0; exists != c.twice || exists != (plan[sequenced] > 0) {
				t.Errorf("NAME.sequenced exists: %v, and is planned with %d partitions", exists, plan[sequenced])
			}
			expectClean(p, 3)
			if order := lookUp(p, "a"); order.Output != query.Applied || order.Status != query.OK {
				t.Errorf("order %+v", order)
			}

			p.Produce(p.Event("t", "a", 3))
			p.Start(p.Rekey(), copier(p)).Drain() // the flag is remembered
			prefix := map[string]string{"tenant-order": "t/"}[c.key]
			expect(p, map[string]string{"t/" + prefix + "a": "1 2 3", "t/" + prefix + "b": "1"})
			headers := map[string]any{}
			for _, r := range p.Read(copier(p).ToTopic) {
				headers[string(r.Value)] = r.Headers
			}
			for _, r := range p.Read(p.Output) {
				if !reflect.DeepEqual(headers[string(r.Value)], any(r.Headers)) {
					t.Errorf("the output has headers %q, and the applier's %q", r.Headers, headers[string(r.Value)])
				}
			}
			expectClean(p, 8)
			expectAsPlanned(p, plan)
			if order := lookUp(p, "a"); order.Appliers["main"] != query.Applied {
				t.Errorf("order %+v", order)
			}
		})
	}
}

func TestProcessorsThatNameTheSequencedTopicReadTheOutput(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	name, seen := p.Config.Name, p.Output+"-seen"
	sequenced := goka.Stream(topology.SequencedTopic(name))
	after := sequence.After(name, "after", func(c *pipeline.Context) error {
		c.Send(seen, []byte("after"), c.Record().Key, nil)
		return nil
	}, seen)
	plain := goka.DefineGroup(goka.Group(name+".plain"), goka.Output(goka.Stream(seen), new(codec.String)),
		goka.Input(sequenced, new(codec.Bytes), func(c goka.Context, _ any) { c.Emit(goka.Stream(seen), "plain", fmt.Sprint(c.Topic() == sequenced)) }))
	early := p.Start(stagetest.Graph{Config: p.Config, Graph: after})
	p.Produce(p.Event("t", "a", 1))
	p.Start(direct(p)).Drain()
	early.Drain()
	p.Start(stagetest.Graph{Config: p.Config, Graph: plain}).Drain()
	var got []string
	for _, r := range p.Read(seen) {
		got = append(got, string(r.Key)+" "+string(r.Value))
	}
	if slices.Sort(got); !slices.Equal(got, []string{"after a", "plain true"}) {
		t.Errorf("the processors saw %q", got)
	}
}

func TestTheSequencersOutputIsFixedAndHasOneOwner(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(p.Event("t", "a", 1))
	compacted := direct(p)
	compacted.ToTopic += "-compacted"
	p.CreateTopic(compacted.ToTopic, 1, map[string]string{"cleanup.policy": "compact"})
	refusedToOpen(t, compacted, "is compacted", "--output-key")
	p.Start(direct(p)).Drain().Stop() // a refused start fixes nothing

	moved, rekeyed, foreign, own := direct(p), direct(p), direct(p), direct(p)
	moved.ToTopic, rekeyed.OutputKey, foreign.Stage.Name, own.ToTopic = p.Output+"-2", "tenant-order", p.Config.Name+"-other", p.Source
	refusedToOpen(t, moved, "but was topic "+p.Output)
	refusedToOpen(t, rekeyed, "--output-key order")
	refusedToOpen(t, foreign, "is the output of "+topology.SequenceGroup(p.Config.Name), "--share")
	refusedToOpen(t, own, "the pipeline's source")
	loop := p.Apply()
	loop.Sink.Share = true
	refusedToOpen(t, loop, "the rekey writes every event")

	p.Start(copier(p)).Drain().Stop()
	foreign.Share = true
	refusedToOpen(t, foreign, "later stages", "for their own")

	command[tooltest.Reset](p, 0, "--yes")
	refusedToOpen(t, direct(p), "orderly reset", "--share")
	expect(p, map[string]string{"t/a": "1"})
}

func TestAnOutputCannotBeAddedToAPipelineThatHasReleased(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(p.Event("t", "a", 1))
	p.Start(p.Rekey()).Drain().Stop()
	refusedToOpen(t, direct(p), "was not set", "apply --to-topic")
}

func TestAnApplierRefusesAnOutputTopicThatHasBecomeUnfit(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(p.Event("t", "a", 1), p.Event("t", "a", 2))
	p.Start(direct(p)).Drain().Stop()
	cluster := clusterOf(p)

	var cut kadm.Offsets
	cut.AddOffset(p.Output, 0, 1, -1)
	_, err := p.Admin.DeleteRecords(t.Context(), cut)
	succeed(t, err)
	refusedToOpen(t, copier(p), "would never get them", "--start")

	late := copier(p)
	late.InPlace.Start = "oldest"
	running := p.Start(late).Drain()
	succeed(t, cluster.Configure(t.Context(), p.Output, "cleanup.policy", "compact"))
	running.Failure("is compacted")
	succeed(t, cluster.Configure(t.Context(), p.Output, "cleanup.policy", "delete"))

	_, err = p.Admin.UpdatePartitions(t.Context(), 2, p.Output)
	succeed(t, err)
	late.ID, late.ToTopic = "second", late.ToTopic+"-2"
	testenv.Eventually(t, "the applier is refused for the partitions", func() bool {
		group, err := late.Open(t.Context())
		if err == nil {
			group.Close()
		}
		return err != nil && strings.Contains(err.Error(), "has 2 partitions and had 1")
	})
}

func TestAnApplierRefusesAnOutputTopicThatAnotherPipelineShares(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	other := direct(p)
	other.Stage.Name, other.Share = p.Config.Name+"-other", true
	p.Start(direct(p), other).Drain()
	refusedToOpen(t, copier(p), "would also deliver", other.Stage.Name)
}

func TestAnEventTooLargeForTheOutputParksItsOrderUntilItFits(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.CreateTopic(p.Output, 1, map[string]string{"max.message.bytes": "20000"})
	large := event(p, `"a"`, "2", fmt.Sprintf(`,"note":%q`, strings.Repeat("x", 30_000)))
	p.Produce(large, p.Event("t", "a", 3), p.Event("t", "a", 1), p.Event("t", "b", 1))
	p.Start(direct(p)).Drain().Stop()
	expect(p, map[string]string{"t/a": "1", "t/b": "1"}, pipeline.ReasonTooLarge)

	succeed(t, clusterOf(p).Configure(t.Context(), p.Output, "max.message.bytes", "100000"))
	testenv.Eventually(t, "the limit is raised", func() bool {
		topic, err := clusterOf(p).Describe(t.Context(), p.Output)
		return err == nil && topic.MaxBytes() == 100_000
	})
	running := p.Start(direct(p)).Drain()
	command[tooltest.Quarantine](p, 0, "replay", "--all")
	running.Drain()
	expectClean(p, 4)
}

func TestASecondCopyThatNobodyReadsIsTrimmed(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(p.Event("t", "a", 1))
	config := direct(p)
	config.OutputKey, config.Stage.Retain = "tenant-order", time.Second
	p.Start(config).Drain()
	sequenced := topology.SequencedTopic(p.Config.Name)
	testenv.Eventually(t, "the trim", func() bool {
		starts, err := clusterOf(p).Starts(t.Context(), sequenced)
		return err == nil && starts[sequenced][0] > 0
	})
	expectClean(p, 1)
}

func TestAPipelineWithItsOwnOutputTakesOverAndHandsBack(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	old := p.Config.Name + "-old"
	p.Produce(p.Event("t", "a", 1), p.Event("t", "b", 1), p.Event("t", "a", 2))
	succeed(t, p.Admin.CommitAllOffsets(t.Context(), old, kafka.Offsets{p.Source: {0: 2}}.Admin()))
	config := direct(p)
	config.Events.Start = "group:" + old
	p.Start(config).Drain()
	if order := lookUp(p, "b"); order.Output != query.BeforeStart || order.Status != query.NeverSent {
		t.Errorf("order %+v", order)
	}
	command[tooltest.Handback](p, 0, "--group", old)
	committed, err := p.Admin.FetchOffsets(t.Context(), old)
	if err != nil || committed[p.Source][0].At != 3 {
		t.Errorf("the old group is at %+v: %v", committed, err)
	}
	expect(p, map[string]string{"t/a": "2"})
	expectClean(p, 1)
}

func TestAPipelineCanBeWiderOrNarrowerThanItsSource(t *testing.T) {
	t.Parallel()
	for _, partitions := range []int32{1, 5} {
		t.Run(fmt.Sprint(partitions), func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 3)
			plan := planned(p, "--source", p.Source, "--partitions", fmt.Sprint(partitions), "--to-topic", p.Output)
			want := map[string]string{}
			for _, tenant := range []string{"a", "b", "c", "d", "e", "f"} {
				p.Produce(p.Event(tenant, "o"+tenant, 2), p.Raw(tenant, "not JSON"), p.Event(tenant, "o"+tenant, 1))
				want[tenant+"/o"+tenant] = "1 2"
			}
			config := p.Rekey()
			config.Partitions = partitions
			p.Start(config).Drain().Stop()
			config.Partitions++
			refusedToOpen(t, config, "--partitions is", "orderly reset")

			running := p.Start(p.Rekey(), p.Apply()).Drain()
			expect(p, want, slices.Repeat([]string{"invalid_json"}, 6)...)
			command[tooltest.Quarantine](p, 0, "discard", "--all")
			running.Drain()
			expectClean(p, 12)
			expectAsPlanned(p, plan)
			if got := partitionsOf(p, p.Output); got != partitions {
				t.Errorf("the output has %d partitions", got)
			}
			if order := lookUp(p, "of"); order.Status != query.OK {
				t.Errorf("order %+v", order)
			}
		})
	}
}
