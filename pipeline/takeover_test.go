package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// app is a plain goka application with a table of numbers.
type app struct {
	*stagetest.Pipeline
	group   goka.Group
	table   string
	graph   *goka.GroupGraph
	options []goka.ProcessorOption
}

func newApp(t *testing.T, partitions int32, callback goka.ProcessCallback, edges ...goka.Edge) *app {
	p := stagetest.New(t, partitions)
	a := &app{Pipeline: p, group: goka.Group(p.Config.Name + "-app")}
	a.table = string(goka.GroupTable(a.group))
	a.graph = goka.DefineGroup(a.group, append(edges, goka.Input(goka.Stream(p.Source), new(codec.String), callback), goka.Persist(new(codec.Int64)))...)
	return a
}

func (a *app) Open(context.Context) (*pipeline.Group, error) {
	stage, err := pipeline.New(a.Config, a.graph, a.options...)
	return &pipeline.Group{Stages: []*pipeline.Stage{stage}}, err
}

func (a *app) view() *goka.View { return a.PlainView(goka.Table(a.table), new(codec.Int64)) }

func (a *app) await(view *goka.View, want map[string]int64) {
	a.T.Helper()
	testenv.Eventually(a.T, "goka's view has the counts", func() bool { return maps.Equal(a.Counts(view), want) })
}

// runUnderGoka has goka's own processor count one record of each key.
func (a *app) runUnderGoka(keys ...string) {
	a.T.Helper()
	a.commitStart()
	processor, stop := a.PlainGoka(a.graph, a.options...)
	for _, key := range keys {
		before, err := processor.Get(key)
		if err != nil {
			a.T.Fatal(err)
		}
		a.Emit(a.Source, "x", key)
		testenv.Eventually(a.T, "goka has counted", func() bool {
			n, err := processor.Get(key)
			return err == nil && n != before
		})
	}
	stop()
}

// commitStart spares the race between goka's first fetch, which is from the newest offset, and the first record.
func (a *app) commitStart(partitions ...int32) {
	a.T.Helper()
	a.CommitEnds(string(a.group), a.Source, partitions...)
}

func TestPartitionsThatGokaNeverCommittedSkipTheirHistoryAndNothingElse(t *testing.T) {
	t.Parallel()
	for start, others := range map[string]int64{"": 1, "oldest": 2} {
		t.Run("start "+start, func(t *testing.T) {
			t.Parallel()
			a, keys := newApp(t, 3, stagetest.Tally), stagetest.Keys(12)
			busy := kafka.FNV.Partition([]byte("k0"), 3)
			a.Emit(a.Source, "history", keys...)
			a.commitStart(busy)
			processor, stop := a.PlainGoka(a.graph)
			a.Emit(a.Source, "under goka", "k0")
			testenv.Eventually(t, "goka has counted", func() bool {
				n, _ := processor.Get("k0")
				return n != nil
			})
			counted := time.Now()
			stop()
			testenv.Eventually(t, "the clock moves on", func() bool { return time.Since(counted) > 2*time.Millisecond })
			a.Emit(a.Source, "during the move", keys...)

			a.Config.Start = start
			a.Start(a).Drain().Stop()
			want := stagetest.Each(others, keys...)
			for _, key := range keys {
				if kafka.FNV.Partition([]byte(key), 3) == busy {
					want[key] = 1
				}
			}
			want["k0"] = 2
			if got := a.Counts(a.view()); !maps.Equal(got, want) {
				t.Errorf("the table has %v, not %v", got, want)
			}
		})
	}
}

func TestAGroupThatRanAndCommittedNothingBeginsAtTheNewest(t *testing.T) {
	t.Parallel()
	a := newApp(t, 2, stagetest.Tally)
	a.Emit(a.Source, "history", stagetest.Keys(6)...)
	_, stop := a.PlainGoka(a.graph)
	a.Start(a).Failure("stop them first")
	stop()
	a.Start(a).Drain()
	a.Emit(a.Source, "new", "k1")
	a.await(a.view(), stagetest.Each(1, "k1"))
}

func TestATableWhoseOffsetsHaveExpiredIsNotFedItsHistoryAgain(t *testing.T) {
	t.Parallel()
	a := newApp(t, 1, stagetest.Tally)
	a.CreateTopic(a.table, 1, map[string]string{"cleanup.policy": "compact"})
	counted := a.Raw("k", "x")
	counted.Timestamp = time.Now().Add(-time.Minute)
	a.Produce(counted, &kgo.Record{Topic: a.table, Key: []byte("k"), Value: []byte("1")})
	a.Start(a).Failure("no offsets", "Config.Start", "time:")
	a.Config.Start = "newest"
	a.Start(a).Drain()
	a.Emit(a.Source, "x", "k")
	a.await(a.view(), stagetest.Each(2, "k"))
}

// The loop sends each record by the stage's own placement, and has the hour's retention that goka gives it.
func TestPlacementIsFoundFromTheRowsAndGokasLoopIsKept(t *testing.T) {
	t.Parallel()
	crc := goka.WithHasher(func() hash.Hash32 { return crc32.NewIEEE() })
	for name, options := range map[string][]goka.ProcessorOption{"fnv": nil, "a hasher": {crc}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			keys := stagetest.Keys(40)
			a := newApp(t, 4, func(c goka.Context, value any) { c.Loopback(c.Key(), value) }, goka.Loop(new(codec.String), stagetest.Tally))
			a.options = options
			a.CreateTopic(a.graph.LoopStream().Topic(), 4, map[string]string{"cleanup.policy": "delete", "retention.ms": "3600000"})
			a.CommitEnds(string(a.group), a.graph.LoopStream().Topic())
			a.runUnderGoka(keys...)
			if options != nil {
				a.options = nil
				a.Start(a).Failure(a.table, "goka.WithHasher")
			}
			a.options = options
			a.Emit(a.Source, "x", keys...)
			running := a.Start(a).Drain().Drain()
			for _, key := range keys {
				if n, err := running.Stages[0].Get(key); n != int64(2) || err != nil {
					t.Errorf("key %s has %v, %v", key, n, err)
				}
			}
			running.Stop()
			a.options = []goka.ProcessorOption{goka.WithHasher(func() hash.Hash32 { return crc32.New(crc32.MakeTable(crc32.Koopman)) })}
			a.Start(a).Failure("first start", "goka.WithHasher")
		})
	}
}

func TestRowsThatTheirRecordsWouldNotFindAreRefused(t *testing.T) {
	t.Parallel()
	t.Run("at the start", func(t *testing.T) {
		t.Parallel()
		a := newApp(t, 4, stagetest.Tally)
		a.CreateTopic(a.table, 4, map[string]string{"cleanup.policy": "compact"})
		a.Emit(a.table, "1", stagetest.Keys(20)...)
		a.Feed(1, stagetest.Keys(20)...) // by murmur2
		a.commitStart()
		a.Start(a).Failure("would not find its row", "another group")
	})
	t.Run("with a loop", func(t *testing.T) {
		t.Parallel()
		a := newApp(t, 4, stagetest.Tally, goka.Loop(new(codec.String), stagetest.Tally))
		running := a.Start(a).Drain()
		a.Emit(a.Source, "x", stagetest.Keys(20)...)
		running.Failure("two rows", "Config.FNV")
	})
}

func TestPlainGokaViewsJoinsAndLooksUpAMovedTable(t *testing.T) {
	t.Parallel()
	keys := stagetest.Keys(20)
	a := newApp(t, 3, func(c goka.Context, value any) {
		switch value {
		case "poison":
			panic(value)
		case "delete":
			c.Delete()
		default:
			stagetest.Tally(c, value)
		}
	})
	a.runUnderGoka(keys...)
	early := a.view()
	running := a.Start(a)
	a.Emit(a.Source, "x", keys...)
	a.Emit(a.Source, "delete", "k0")
	a.Emit(a.Source, "poison", "k1")
	a.Emit(a.Source, "waits in the table", "k1")
	if running.Drain().Count("parked") != 1 {
		t.Fatal("no key is parked, so the runtime has no rows")
	}
	want := stagetest.Each(2, keys[1:]...)
	a.await(early, want)
	a.await(a.view(), want) // the table is idle by now
	running.Stop()

	other := a.group
	var joined, looked atomic.Int64
	for edge, read := range map[goka.Edge]func(goka.Context){
		goka.Join(goka.Table(a.table), new(codec.Int64)):   func(c goka.Context) { joined.Add(asCount(c.Join(goka.Table(a.table)))) },
		goka.Lookup(goka.Table(a.table), new(codec.Int64)): func(c goka.Context) { looked.Add(asCount(c.Lookup(goka.Table(a.table), c.Key()))) },
	} {
		other += "x"
		a.CommitEnds(string(other), a.Source)
		a.PlainGoka(goka.DefineGroup(other, edge, goka.Input(goka.Stream(a.Source), new(codec.String), func(c goka.Context, _ any) { read(c) })))
	}
	a.Emit(a.Source, "x", keys...)
	testenv.Eventually(t, "goka finds every row", func() bool { return joined.Load() == 38 && looked.Load() == 38 })
}

func asCount(value any) int64 {
	n, _ := value.(int64)
	return n
}

func TestPlainGokaNeverSeesAnAbortedRowOrAZombiesRow(t *testing.T) {
	t.Parallel()
	a := newApp(t, 1, stagetest.Tally)
	running := a.Start(a)
	a.Emit(a.Source, "x", "k")
	running.Drain()
	a.Emit(a.Source, "x", "k")
	view := a.view()
	a.await(view, stagetest.Each(2, "k"))

	// A zombie that wakes sends its row late, just as it had prepared it.
	copied := a.Read(a.table)
	stale := copied[len(copied)-2]
	if string(stale.Value) != "1" {
		t.Fatalf("the last but one record is %q", stale.Value)
	}
	a.ProduceTo(0, &kgo.Record{Topic: a.table, Key: stale.Key, Value: stale.Value, Headers: stale.Headers})
	testenv.Eventually(t, "the row is mended", func() bool {
		now := a.Read(a.table)
		return len(now) > len(copied)+1 && string(now[len(now)-1].Value) == "2"
	})
	running.Stop()

	a.Abort(&kgo.Record{Topic: catalog.StateTopic(string(a.group)), Key: []byte("ghost"), Value: []byte("9")})
	a.Emit(a.Source, "x", "k")
	a.Start(a).Drain().Stop()
	a.await(view, stagetest.Each(3, "k"))
	for _, r := range a.Read(a.table) {
		if string(r.Key) == "ghost" {
			t.Error("an aborted row was copied")
		}
	}
}

func TestRowsThatGokaWroteMeanwhileAreTakenIn(t *testing.T) {
	t.Parallel()
	a, keys := newApp(t, 2, stagetest.Tally), stagetest.Keys(8)
	a.Emit(a.Source, "x", keys...)
	a.Start(a).Drain().Stop()
	a.runUnderGoka("new", "k0")
	view := a.view()
	want := stagetest.Each(1, append(keys, "new")...)
	want["k0"] = 2
	a.await(view, want)
	a.Emit(a.Source, "x", "new", "k0")
	a.Start(a)
	want["new"], want["k0"] = 2, 3
	a.await(view, want)
}

// Earlier releases kept every stage's rows and queues in GROUP-table, as a stage with a pipeline.Input still does.
func TestATableWithNoCopyOpensWhole(t *testing.T) {
	t.Parallel()
	var failing atomic.Bool
	failing.Store(true)
	callback := func(c goka.Context, value any) {
		if c.Key() == "k0" && failing.Load() {
			c.Fail(errors.New("not now"))
		}
		stagetest.Tally(c, value)
	}
	a, keys := newApp(t, 1, callback), stagetest.Keys(8)
	a.Feed(2, keys...)
	earlier := a.Start(stagetest.Graph{Config: a.Config, Graph: goka.DefineGroup(a.group,
		pipeline.Input(goka.Stream(a.Source), new(codec.String), callback), goka.Persist(new(codec.Int64)))})
	testenv.Eventually(t, "the failing key waits in the table", func() bool { return a.Committed(string(a.group), a.Source) == 16 })
	earlier.Stop()
	failing.Store(false)
	a.Config.StateDir = t.TempDir()
	a.Feed(1, keys...)
	stage := a.Start(a).Drain().Stages[0]
	for _, key := range keys {
		if n, err := stage.Get(key); n != int64(3) || err != nil {
			t.Errorf("key %s has %v, %v", key, n, err)
		}
	}
}

func TestAViewCanBeMadeRightAfterNew(t *testing.T) {
	t.Parallel()
	a := newApp(t, 3, stagetest.Tally)
	if _, err := pipeline.New(a.Config, a.graph); err != nil {
		t.Fatal(err)
	}
	view := a.view()
	a.Emit(a.Source, "x", "a", "b")
	a.Start(a)
	a.await(view, stagetest.Each(1, "a", "b"))
}

func TestARowTooLargeForGokasTableIsQuarantined(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	group := goka.Group(p.Config.Name + "-app")
	p.CreateTopic(string(goka.GroupTable(group)), 1, map[string]string{"cleanup.policy": "compact", "max.message.bytes": "100000"})
	p.Produce(p.Raw("large", strings.Repeat("x", 100_000)), p.Raw("fits", strings.Repeat("x", 99_700)))
	p.Start(stagetest.Graph{Config: p.Config, Graph: goka.DefineGroup(group, goka.Persist(new(codec.String)),
		goka.Input(goka.Stream(p.Source), new(codec.String), func(c goka.Context, value any) { c.SetValue(value) }))}).Drain().Stop()
	if entries := p.Quarantine(); len(entries) != 1 || entries[0].Reason != pipeline.ReasonTooLarge {
		t.Errorf("the quarantine has %d entries", len(entries))
	}
	if row, err := p.PlainView(goka.GroupTable(group), new(codec.String)).Get("fits"); row == nil || err != nil {
		t.Errorf("the row that fits is missing: %v", err)
	}
}

func TestALargeTableIsTakenInWholeAndItsCopyFollowsRebalances(t *testing.T) {
	t.Parallel()
	a, keys := newApp(t, 4, stagetest.Tally), stagetest.Keys(50)
	a.CreateTopic(a.table, 4, map[string]string{"cleanup.policy": "compact"})
	want := map[string]int64{}
	var rows []*kgo.Record
	for _, key := range keys {
		rows, want[key] = append(rows, &kgo.Record{Topic: a.table, Key: []byte(key), Value: []byte("100")}), 100
	}
	for i := range 300 { // more than one transaction takes
		key := fmt.Sprint(i, strings.Repeat("-", 30_000))
		rows, want[key] = append(rows, &kgo.Record{Topic: a.table, Key: []byte(key), Value: []byte("7")}), 7
	}
	a.Produce(rows...)
	a.commitStart()
	a.options = []goka.ProcessorOption{goka.WithHotStandby()}
	running := a.Start(a)
	for range 3 {
		a.Feed(20, keys...)
		next := a.Start(a)
		a.Feed(20, keys...)
		testenv.Eventually(t, "the new instance has partitions, and copies of the others", func() bool {
			status := next.Stages[0].Status()
			return len(status.Lanes) > 0 && len(status.Standby) > 0
		})
		a.Feed(20, keys...)
		running.Stop()
		running = next
	}
	for _, key := range keys {
		want[key] += 180
	}
	a.await(a.view(), want)
	testenv.Eventually(t, "the last instance has a row that it took in", func() bool {
		n, _ := running.Stages[0].Get(fmt.Sprint(299, strings.Repeat("-", 30_000)))
		return n == int64(7)
	})
}
