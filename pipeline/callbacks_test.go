package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/lovoo/goka/storage"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func TestDeferCommitGathersOneKeysRecordsAsInGoka(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var gathered []func(error)
	var flushes atomic.Int64
	a := newApp(t, 1, func(c goka.Context, value any) {
		stagetest.Tally(c, value)
		mu.Lock()
		defer mu.Unlock()
		gathered = append(gathered, c.DeferCommit())
		if len(gathered) < 5 {
			return
		}
		var err error
		if flushes.Add(1) == 2 {
			err = errors.New("the flush has failed")
		}
		for _, commit := range gathered {
			commit(err)
		}
		gathered = nil
	})
	a.Feed(9, "k")
	running := a.Start(a)
	testenv.Eventually(t, "the first five commit, and four more wait", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return a.Committed(string(a.group), a.Source) == 5 && len(gathered) == 4
	})
	if n, err := running.Stages[0].Get("k"); n != int64(5) || err != nil {
		t.Errorf("the committed row is %v, %v", n, err)
	}
	a.Feed(1, "k")
	running.Drain()
	if n, err := running.Stages[0].Get("k"); n != int64(10) || err != nil || flushes.Load() != 3 {
		t.Errorf("after %d flushes the row is %v, %v", flushes.Load(), n, err)
	}
}

func TestACallbackThatFailsAfterDeferCommitHoldsNothingBack(t *testing.T) {
	t.Parallel()
	a := newApp(t, 1, func(c goka.Context, _ any) {
		commit := c.DeferCommit()
		if c.Key() == "bad" {
			panic("before the commit is handed on")
		}
		commit(nil)
	})
	a.Feed(1, "bad", "good")
	if parked := a.Start(a).Drain().Count("parked"); parked != 1 {
		t.Errorf("%d keys are parked", parked)
	}
}

func TestAStopCancelsACallbacksContextAndItsRecordComesAgain(t *testing.T) {
	t.Parallel()
	var waited atomic.Bool
	a := newApp(t, 1, func(c goka.Context, value any) {
		if value == "2" && !waited.Swap(true) {
			<-c.Context().Done()
			return
		}
		stagetest.Tally(c, value)
	})
	a.Config.DrainTimeout = time.Hour
	a.Feed(3, "k")
	running := a.Start(a)
	testenv.Eventually(t, "the callback waits", waited.Load)
	running.Stop()
	if n, err := a.Start(a).Drain().Stages[0].Get("k"); n != int64(3) || err != nil {
		t.Errorf("the row is %v, %v", n, err)
	}
}

func TestAVisitEndsWithItsContextOrItsStage(t *testing.T) {
	t.Parallel()
	keys := stagetest.Keys(60)
	a := newApp(t, 1, stagetest.Tally, goka.Visitor("mark", func(c goka.Context, each any) {
		c.SetValue(c.Value().(int64) + 1)
		each.(func(goka.Context))(c)
	}))
	a.options = []goka.ProcessorOption{goka.WithNilHandling(goka.NilProcess)} // a visit must not show as a null record
	a.Feed(1, keys...)
	running := a.Start(a).Drain()
	stage := running.Stages[0]
	visits := func() (sum int64) {
		for _, n := range a.Counts(a.view()) {
			sum += n
		}
		return sum - int64(len(keys))
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var calls atomic.Int64
	n, err := stage.VisitAll(ctx, "mark", func(goka.Context) {
		if calls.Add(1) == 6 {
			cancel()
		}
	})
	if n != 6 || !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled pass gives %d, %v", n, err)
	}

	n, err = stage.VisitAll(t.Context(), "mark", func(c goka.Context) {
		if calls.Add(1) == 10 {
			go running.Stop()
			<-c.Context().Done()
		}
	})
	if n != 3 || !errors.Is(err, goka.ErrVisitAborted) || !errors.Is(err, pipeline.ErrNotRunning) {
		t.Errorf("the stopped pass gives %d, %v", n, err)
	}
	running.Stop()
	if got := visits(); got != 9 || calls.Load() != 10 {
		t.Errorf("%d calls have left %d visits in the table", calls.Load(), got)
	}
}

type wrapped struct{ gokaContext }

func TestGokasOptionsHaveTheirEffect(t *testing.T) {
	t.Parallel()
	for name, input := range map[string]func(goka.Stream, goka.Codec, goka.ProcessCallback) goka.Edge{"plain": goka.Input, "declared": pipeline.Input} {
		for nulls, want := range map[goka.NilHandling]string{goka.NilIgnore: "[v]", goka.NilProcess: "[<nil> v]", goka.NilDecode: "[ v]"} {
			t.Run(fmt.Sprint(name, nulls), func(t *testing.T) {
				t.Parallel()
				a := newApp(t, 1, nil)
				out := goka.Stream(a.Output)
				a.graph = goka.DefineGroup(a.group, goka.Output(out, new(codec.String)), input(goka.Stream(a.Source), new(codec.String), func(c goka.Context, value any) {
					c.(wrapped).Emit(out, c.Key(), fmt.Sprint(value), goka.WithCtxEmitHeaders(goka.Headers{"b": []byte("own")}))
				}))
				var assigned atomic.Int64
				a.options = []goka.ProcessorOption{
					goka.WithNilHandling(nulls), goka.WithPartitionChannelSize(1),
					goka.WithContextWrapper(func(c goka.Context) goka.Context { return wrapped{c} }),
					goka.WithProducerDefaultHeaders(goka.Headers{"a": []byte("default"), "b": []byte("default")}),
					goka.WithRebalanceCallback(func(a goka.Assignment) { assigned.Store(int64(len(a))) }),
				}
				a.Produce(&kgo.Record{Topic: a.Source, Key: []byte("k")}, a.Raw("k", "v"))
				a.Start(a).Drain()
				var got []string
				for _, r := range a.Read(a.Output) {
					got = append(got, string(r.Value))
					if headers := fmt.Sprintf("%s", r.Headers); headers != "[{a default} {b own}]" {
						t.Errorf("the headers are %s", headers)
					}
				}
				if fmt.Sprint(got) != want || assigned.Load() != 1 {
					t.Errorf("the callback got %v, and %d partitions were announced", got, assigned.Load())
				}
			})
		}
	}
}

func TestOptionsThatWouldHaveNoEffectAreRefused(t *testing.T) {
	t.Parallel()
	var config pipeline.Config
	config.Brokers = []string{"unused:9092"}
	graph := goka.DefineGroup("app", goka.Input("in", new(codec.String), stagetest.Tally))
	for name, option := range map[string]goka.ProcessorOption{
		"WithStorageBuilder":        goka.WithStorageBuilder(storage.MemoryBuilder()),
		"WithUpdateCallback":        goka.WithUpdateCallback(goka.DefaultUpdate),
		"WithProducerBuilder":       goka.WithProducerBuilder(goka.DefaultProducerBuilder),
		"WithTopicManagerBuilder":   goka.WithTopicManagerBuilder(goka.DefaultTopicManagerBuilder),
		"WithConsumerGroupBuilder":  goka.WithConsumerGroupBuilder(goka.DefaultConsumerGroupBuilder),
		"WithConsumerSaramaBuilder": goka.WithConsumerSaramaBuilder(goka.DefaultSaramaConsumerBuilder),
	} {
		_, err := pipeline.New(config, graph, option)
		stagetest.Refused(t, err, "remove goka."+name)
	}
}

func TestGetAnswersForTheInstancesOwnKeys(t *testing.T) {
	t.Parallel()
	a, keys := newApp(t, 2, stagetest.Tally), stagetest.Keys(10)
	a.Emit(a.Source, "x", keys...)
	both := []*stagetest.Running{a.Start(a).Drain(), a.Start(a)}
	testenv.Eventually(t, "each key has one owner", func() bool {
		for _, key := range append(keys, "absent") {
			var owners, others int
			for _, r := range both {
				n, err := r.Stages[0].Get(key)
				if errors.Is(err, pipeline.ErrNotOwned) {
					others++
				} else if err == nil && (n == int64(1) || n == nil && key == "absent") {
					owners++
				}
			}
			if owners != 1 || others != 1 {
				return false
			}
		}
		return true
	})
	if err := both[1].Stages[0].WaitForReady(t.Context()); err != nil {
		t.Error(err)
	}
	both[1].Stop()
	_, err := both[1].Stages[0].Get("k0")
	if ready := both[1].Stages[0].WaitForReady(t.Context()); !errors.Is(err, pipeline.ErrNotRunning) || !errors.Is(ready, pipeline.ErrNotRunning) {
		t.Errorf("a stopped stage gives %v and %v", err, ready)
	}
}

func TestALookupFindsRowsHoweverTheyArePlaced(t *testing.T) {
	t.Parallel()
	keys := stagetest.Keys(40)
	rows := func(topic string) (records []*kgo.Record) {
		for _, key := range keys {
			records = append(records, &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte("1")})
		}
		return records
	}
	for _, fnv := range []bool{false, true} {
		t.Run(fmt.Sprint("FNV ", fnv), func(t *testing.T) {
			t.Parallel()
			a := newApp(t, 2, nil)
			fill := map[string]func(topic string){
				"murmur2": func(topic string) { a.Produce(rows(topic)...) },
				"fnv":     func(topic string) { a.Emit(topic, "1", keys...) },
				"by-hand": func(topic string) { a.ProduceTo(3, rows(topic)...) },
			}
			var edges goka.Edges
			for name := range fill {
				for _, when := range []string{"-early", "-late"} {
					edges = append(edges, goka.Lookup(goka.Table(a.Source+name+when), new(codec.Int64)))
					a.CreateTopic(a.Source+name+when, 5, nil)
				}
				fill[name](a.Source + name + "-early")
			}
			var found sync.Map
			a.Config.FNV = fnv
			a.graph = goka.DefineGroup(a.group, append(edges, goka.Input(goka.Stream(a.Source), new(codec.String), func(c goka.Context, _ any) {
				for _, table := range edges.Topics() {
					n := asCount(c.Lookup(goka.Table(table), "absent"))
					for _, key := range keys {
						n += asCount(c.Lookup(goka.Table(table), key))
					}
					found.Store(table, n)
				}
			}))...)
			running := a.Start(a).Drain()
			for name := range fill {
				fill[name](a.Source + name + "-late")
			}
			a.Feed(1, "k")
			running.Drain()
			for _, table := range edges.Topics() {
				if n, _ := found.Load(table); n != int64(len(keys)) {
					t.Errorf("%v rows of %s are found", n, table)
				}
			}
		})
	}
}
