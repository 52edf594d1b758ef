package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/lovoo/goka/tester"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
)

func expectNext(t *testing.T, tracker *tester.QueueTracker, want ...string) {
	t.Helper()
	var got []string
	for key, value, ok := tracker.Next(); ok; key, value, ok = tracker.Next() {
		got = append(got, fmt.Sprintf("%s=%v", key, value))
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("sent %q, want %q", got, want)
	}
}

func TestAnInputRunsUnderGokasTester(t *testing.T) {
	t.Parallel()
	gkt := tester.New(t)
	// The tester refuses a topic that two of its users give different types of codec.
	emitter, err := goka.NewEmitter(nil, "in", new(codec.String), goka.WithEmitterTester(gkt))
	if err != nil {
		t.Fatal(err)
	}
	stagetest.RunGoka(t, nil, stagetest.CounterGraph("app", "out", pipeline.Input("in", new(codec.String), stagetest.Count("out"))), goka.WithTester(gkt))
	out := gkt.NewQueueTracker("out")
	gkt.Consume("in", "a", "x")
	if err := emitter.EmitSync("a", "y"); err != nil {
		t.Fatal(err)
	}
	expectNext(t, out, "a=1 x", "a=2 y")
	if row := gkt.TableValue("app.count-table", "a"); row != int64(2) {
		t.Errorf("the row is %v", row)
	}
}

func TestAnInputRunsUnderGokasProcessor(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	p.CreateTopic(p.Output, 2, nil)
	p.CreateTopic(p.Config.Name+".count-table", 2, map[string]string{"cleanup.policy": "compact"})
	p.Feed(3, stagetest.Keys(5)...)
	p.StartGoka(stagetest.CounterGraph(p.Config.Name, p.Output, pipeline.Input(goka.Stream(p.Source), new(codec.String), stagetest.Count(p.Output))))
	p.AwaitExact()
}

func TestAStreamRunsUnderGokasTester(t *testing.T) {
	t.Parallel()
	var delivered []string
	stream := pipeline.Stream{Topic: "in", Handle: func(c *pipeline.Context) error {
		if c.Record().Value == nil {
			c.SetRow(nil)
			return nil
		}
		row := string(c.Row()) + string(c.Record().Value)
		c.SetRow([]byte(row))
		c.Send("out", c.OrderingKey(), []byte(row), nil)
		c.Loopback("looped", fmt.Sprint(c.Join("joined"), c.Lookup("looked", "x")))
		c.Deliver(*c.Record())
		return nil
	}, Deliver: func(_ context.Context, batch []codecs.Record) error {
		delivered = append(delivered, batch[0].String())
		return nil
	}}
	text := new(codec.String)
	gkt := tester.New(t)
	stagetest.RunGoka(t, nil, goka.DefineGroup("app", stream.Edge(), goka.Persist(text), pipeline.Internal("out", text),
		goka.Join("joined", text), goka.Lookup("looked", text), goka.Loop(text, func(c goka.Context, value any) { c.SetValue(value) }),
	), goka.WithTester(gkt), goka.WithNilHandling(goka.NilProcess))
	out := gkt.NewQueueTracker("out")
	gkt.SetTableValue("joined", "a", "J")
	gkt.SetTableValue("looked", "x", "L")
	gkt.Consume("in", "a", []byte("1"))
	gkt.Consume("in", "a", []byte("2"))
	expectNext(t, out, "a=1", "a=12")
	if got := fmt.Sprintln(gkt.TableValue("app-table", "a"), gkt.TableValue("app-table", "looped"), delivered); got != "12 JL [in/0/0 in/0/1]\n" {
		t.Errorf("the rows and deliveries are %s", got)
	}
	gkt.Consume("in", "a", nil)
	if row := gkt.TableValue("app-table", "a"); row != nil {
		t.Errorf("the deleted row is %v", row)
	}
}

func TestGokaStopsAtWhatItCannotRunAndNothingIsWritten(t *testing.T) {
	t.Parallel()
	after := func(do func(c *pipeline.Context)) pipeline.Handler {
		return func(c *pipeline.Context) error {
			c.Send("out", []byte("k"), []byte("1"), nil)
			do(c)
			return nil
		}
	}
	nothing := after(func(*pipeline.Context) {})
	for phrase, stream := range map[string]pipeline.Stream{
		"unlucky":           {Handle: after(func(c *pipeline.Context) { c.Fail(errors.New("unlucky")) })},
		"set aside":         {Handle: after(func(c *pipeline.Context) { c.Quarantine("odd", "set aside") })},
		"queues":            {Handle: after(func(c *pipeline.Context) { c.Held().Put(1, c.Record(), "gap") })},
		"side rows":         {Handle: after(func(c *pipeline.Context) { c.SetSideRow(nil, []byte("1")) })},
		"SendInLane":        {Handle: after(func(c *pipeline.Context) { c.SendInLane("out", []byte("k"), []byte("1"), nil) })},
		"Note":              {Handle: after(func(c *pipeline.Context) { c.Note("seen") })},
		"refuses the value": {Handle: after(func(c *pipeline.Context) { c.Send("out", []byte("k"), []byte("one"), nil) })},
		"Wake":              {Handle: nothing, Wake: nothing},
		"another key":       {Handle: nothing, OrderBy: func(dst []byte, r *codecs.Record) []byte { return append(dst, r.Value...) }},
	} {
		t.Run(phrase, func(t *testing.T) {
			t.Parallel()
			stream.Topic = "in"
			gkt := tester.New(t)
			var failure error
			stagetest.RunGoka(t, nil, goka.DefineGroup("app", stream.Edge(), goka.Persist(new(codec.Bytes)), goka.Output("out", new(codec.Int64))),
				goka.WithTester(gkt), goka.WithContextWrapper(func(c goka.Context) goka.Context { return failureCatcher{c, &failure} }))
			out := gkt.NewQueueTracker("out")
			gkt.Consume("in", "a", []byte("v"))
			stagetest.Refused(t, failure, phrase, "in/0/0")
			expectNext(t, out)
		})
	}
}

// failureCatcher keeps the processor running, since goka's tester waits for ever for one that has stopped.
type failureCatcher struct {
	gokaContext
	failure *error
}

type gokaContext = goka.Context

func (c failureCatcher) Fail(err error) { *c.failure = err }
