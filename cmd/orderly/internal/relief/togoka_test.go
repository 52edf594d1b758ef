package relief_test

import (
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/relief"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// gokaApp counts records by key, and fails on key "bad" while failing is set.
type gokaApp struct {
	*stagetest.Pipeline
	group   string
	failing atomic.Bool
}

func newGokaApp(t *testing.T, partitions int32) *gokaApp {
	a := &gokaApp{Pipeline: stagetest.New(t, partitions)}
	a.group = a.Config.Name + "-app"
	return a
}

func (a *gokaApp) graph(input func(goka.Stream, goka.Codec, goka.ProcessCallback) goka.Edge, more ...goka.Edge) *goka.GroupGraph {
	return goka.DefineGroup(goka.Group(a.group), append(more, goka.Persist(new(codec.Int64)), input(goka.Stream(a.Source), new(codec.String), func(c goka.Context, value any) {
		if c.Key() == "bad" && a.failing.Load() {
			c.Fail(errors.New("not now"))
		}
		stagetest.Tally(c, value)
	}))...)
}

func (a *gokaApp) start(graph *goka.GroupGraph) *stagetest.Running {
	return a.Start(stagetest.Graph{Config: a.Config, Graph: graph})
}

// retry leaves two records of "bad" waiting in the stopped stage's table, with one of "next" between them.
func (a *gokaApp) retry(graph *goka.GroupGraph) {
	a.failing.Store(true)
	a.Emit(a.Source, "x", "first", "bad", "next", "bad")
	running := a.start(graph)
	testenv.Eventually(a.T, "the offsets pass the failing key", func() bool { return a.Committed(a.group, a.Source) == 4 })
	running.Stop()
	a.failing.Store(false)
}

func (a *gokaApp) handback(status int, phrase string, flags ...string) {
	a.T.Helper()
	r := stagetest.Command[relief.Handback](a.T, "", a.Flags(append(flags, "--group", a.group)...)...)
	if r.Status != status || !strings.Contains(r.Out+r.Err, phrase) {
		a.T.Fatalf("the handback gives %+v; want status %d and %q", r, status, phrase)
	}
}

func (a *gokaApp) await(want map[string]int64) {
	a.T.Helper()
	view := a.PlainView(goka.GroupTable(goka.Group(a.group)), new(codec.Int64))
	testenv.Eventually(a.T, "the table has the counts", func() bool { return maps.Equal(a.Counts(view), want) })
}

// With pipeline.Input and one partition the stage has no copy of its table, like those of earlier releases.
var gokaLayouts = map[string]func(goka.Stream, goka.Codec, goka.ProcessCallback) goka.Edge{"with a copy": goka.Input, "with no copy": pipeline.Input}

func TestAnApplicationGoesBackToGokaAndComesOverAgain(t *testing.T) {
	t.Parallel()
	for name, input := range gokaLayouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newGokaApp(t, 1)
			a.retry(a.graph(input))
			a.handback(1, "2 records of stage "+a.group+" are being retried")
			running := a.start(a.graph(input)).Drain()
			a.handback(1, "live members")
			running.Stop()
			if name == "with no copy" {
				table := catalog.TableTopic(a.group)
				a.Abort(&kgo.Record{Topic: table, Key: []byte("first"), Value: []byte("99")}, &kgo.Record{Topic: table, Key: []byte("ghost"), Value: []byte("1")})
			} else { // as if an instance had been killed between its commit and the copy
				a.ProduceTo(0, &kgo.Record{Topic: catalog.StateTopic(a.group), Key: []byte("first"), Value: []byte("1")},
					&kgo.Record{Topic: catalog.StateTopic(a.group), Key: []byte("next"), Value: []byte("5")})
			}
			a.Emit(a.Source, "x", "first")
			a.handback(0, "misses no record")
			if left, err := (&kafka.Cluster{Client: a.Client}).Find(t.Context(), catalog.StateTopic(a.group), catalog.RepairTopic(a.group)); len(left) > 0 || err != nil {
				t.Errorf("%v are left, %v", left, err)
			}

			_, stop := a.PlainGoka(a.graph(goka.Input))
			want := map[string]int64{"first": 2, "bad": 2, "next": 5}
			if name == "with no copy" {
				want["next"] = 1
			}
			a.await(want)
			stop()

			a.Emit(a.Source, "x", "first", "bad")
			a.start(a.graph(goka.Input)).Drain()
			want["first"], want["bad"] = 3, 3
			a.await(want)
		})
	}
}

func TestRepeatGivesGokaTheRecordsThatWait(t *testing.T) {
	t.Parallel()
	for name, input := range gokaLayouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newGokaApp(t, 1)
			a.retry(a.graph(input))
			a.handback(0, "see 1 records again, which the table already reflects, and 2 that still waited", "--repeat")
			a.PlainGoka(a.graph(goka.Input))
			a.await(map[string]int64{"first": 1, "bad": 2, "next": 2})
		})
	}
}

func TestGoingBackWithNoHandbackLosesNoWaitingRecord(t *testing.T) {
	t.Parallel()
	a := newGokaApp(t, 1)
	a.retry(a.graph(goka.Input))
	_, stop := a.PlainGoka(a.graph(goka.Input))
	a.Emit(a.Source, "x", "first")
	a.await(map[string]int64{"first": 2, "next": 1})
	stop()
	a.handback(1, "plain goka has written", "--repeat")
	a.start(a.graph(goka.Input)).Drain().Stop()
	a.handback(0, "misses no record")
	a.await(map[string]int64{"first": 2, "next": 1, "bad": 2})
}

func TestAbortedLoopRecordsAreNotHandedToGoka(t *testing.T) {
	t.Parallel()
	a := newGokaApp(t, 1)
	graph := a.graph(goka.Input, goka.Loop(new(codec.String), stagetest.Tally))
	a.start(graph).Drain().Stop()
	a.Abort(&kgo.Record{Topic: graph.LoopStream().Topic(), Key: []byte("ghost"), Value: []byte("x")})
	a.handback(1, "aborted records")
	a.start(graph).Drain().Stop()
	a.handback(0, "misses no record")
}
