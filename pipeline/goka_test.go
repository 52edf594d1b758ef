package pipeline_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/lovoo/goka/storage"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/pipeline/internal/lane"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func plainCounter(p *stagetest.Pipeline) *goka.GroupGraph {
	return stagetest.CounterGraph(p.Config.Name, p.Output, goka.Input(goka.Stream(p.Source), new(codec.String), stagetest.Count(p.Output)))
}

func TestAGokaApplicationMovesOverWithItsTableAndOffsets(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 3)
	p.CreateTopic(p.Output, 3, nil)
	p.CreateTopic(catalog.TableTopic(p.Config.Name+".count"), 3, map[string]string{"cleanup.policy": "compact"})
	config := goka.DefaultConfig()
	config.Version, config.Consumer.Offsets.Initial = sarama.V2_8_0_0, sarama.OffsetOldest
	producing := *config
	emitter, err := goka.NewEmitter(p.Conn.Brokers, goka.Stream(p.Source), new(codec.String), goka.WithEmitterProducerBuilder(goka.ProducerBuilderWithConfig(config)))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = emitter.Finish() }()
	want := map[string]int{}
	feed := func() {
		for _, key := range stagetest.Keys(30) {
			want[key]++
			if err := emitter.EmitSync(key, fmt.Sprint(want[key])); err != nil {
				t.Fatal(err)
			}
		}
		testenv.Eventually(t, "the records are counted", func() bool {
			counts, err := p.Counted()
			if err != nil {
				t.Fatal(err)
			}
			return maps.Equal(counts, want)
		})
	}
	consuming, recovering, managing := producing, producing, producing
	old, err := goka.NewProcessor(p.Conn.Brokers, plainCounter(p), goka.WithStorageBuilder(storage.MemoryBuilder()), goka.WithLogger(log.New(io.Discard, "", 0)),
		goka.WithProducerBuilder(goka.ProducerBuilderWithConfig(&producing)), goka.WithConsumerGroupBuilder(goka.ConsumerGroupBuilderWithConfig(&consuming)),
		goka.WithConsumerSaramaBuilder(goka.SaramaConsumerBuilderWithConfig(&recovering)),
		goka.WithTopicManagerBuilder(goka.TopicManagerBuilderWithConfig(&managing, goka.NewTopicManagerConfig())))
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() { _ = old.Run(ctx) }()
	feed()
	testenv.Eventually(t, "goka commits", func() bool { return p.Committed(p.Config.Name+".count", p.Source) == 30 })
	stop()
	<-old.Done()

	p.Config.FNV = true
	running := p.Start(stagetest.Graph{Config: p.Config, Graph: plainCounter(p)})
	feed() // a key that moved to another output partition would show as out of step
	running.Stop()
	p.Config.FNV = false // the first start has recorded it
	p.Start(stagetest.Graph{Config: p.Config, Graph: plainCounter(p)})
	feed()
}

func TestAnUnmodifiedGraphHasAllOfGoka(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	joined, looked, out := p.Source+"-joined", p.Source+"-looked", goka.Stream(p.Output)
	p.CreateTopic(joined, 2, nil)
	p.CreateTopic(looked, 3, nil)
	row := func(topic, key, value string) *kgo.Record {
		return &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value)}
	}
	p.Produce(row(joined, "a", "J"), row(looked, "x", "L"))
	graph := goka.DefineGroup(goka.Group(p.Config.Name+".app"),
		goka.Input(goka.Stream(p.Source), new(codec.Int64), func(c goka.Context, value any) {
			if value == int64(13) {
				panic("unlucky")
			}
			c.Loopback("sum", fmt.Sprint(c.Key(), value, c.Join(goka.Table(joined)), c.Lookup(goka.Table(looked), "x")))
			go c.DeferCommit()(nil)
		}),
		goka.Loop(new(codec.String), func(c goka.Context, value any) {
			before, _ := c.Value().(string)
			c.SetValue(before + value.(string) + ";")
		}),
		goka.Visitor("dump", func(c goka.Context, meta any) {
			c.Emit(out, c.Key(), c.Value(), goka.WithCtxEmitHeaders(goka.Headers{"why": []byte(meta.(string))}))
			c.Delete()
		}),
		goka.Join(goka.Table(joined), new(codec.String)), goka.Lookup(goka.Table(looked), new(codec.String)),
		goka.Persist(new(codec.String)), goka.Output(out, new(codec.String)),
	)
	p.Produce(p.Raw("b", "13"), p.Raw("c", "not a number"), &kgo.Record{Topic: p.Source, Key: []byte("a")}, p.Raw("a", "1"), p.Raw("a", "2"))
	running := p.Start(stagetest.Graph{Config: p.Config, Graph: graph}).Drain().Drain()
	visit := func(want int64) {
		t.Helper()
		if n, err := running.Stages[0].VisitAll(t.Context(), "dump", "asked"); n != want || err != nil {
			t.Fatalf("visited %d rows, %v", n, err)
		}
	}
	visit(1)
	visit(0)
	if got := p.Read(p.Output); len(got) != 1 || string(got[0].Value) != "a1JL;a2JL;" || fmt.Sprintf("%s", got[0].Headers) != "[{why asked}]" {
		t.Errorf("the output is %+v", got)
	}
	reasons := map[string]string{}
	for _, entry := range p.Quarantine() {
		reasons[string(entry.Record.Key)] = entry.Reason
	}
	if !maps.Equal(reasons, map[string]string{"b": lane.ReasonPanic, "c": lane.ReasonUndecodable}) {
		t.Errorf("quarantined %v", reasons)
	}

	p.Produce(row(joined, "a", "K"), row(looked, "x", "M"))
	testenv.Eventually(t, "the tables' new rows are seen", func() bool {
		p.Produce(p.Raw("a", "3"))
		running.Drain().Drain()
		visit(1)
		got := p.Read(p.Output)
		return strings.HasSuffix(string(got[len(got)-1].Value), "a3KM;")
	})
	_, err := running.Stages[0].VisitAll(t.Context(), "nobody", nil)
	stagetest.Refused(t, err, `"nobody"`)
}
