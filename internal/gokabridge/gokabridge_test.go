package gokabridge

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/lovoo/goka/storage"
	"github.com/lovoo/goka/tester"
)

type gokaContext = goka.Context

// named is a context that can be told from another.
type named struct {
	gokaContext
	name string
}

func TestARunnerCallsEachKindOfCallbackOnTheGivenContext(t *testing.T) {
	var calls []string
	note := func(kind string) goka.ProcessCallback {
		return func(c goka.Context, value any) {
			if value == int64(13) {
				panic("unlucky")
			}
			calls = append(calls, fmt.Sprint(kind, " ", c.(named).name, " ", value))
		}
	}
	number := new(codec.Int64)
	graph := goka.DefineGroup("app", goka.Input("a", number, note("a")), goka.Input("b", number, note("b")), goka.Loop(number, note("loop")),
		goka.Visitor("dump", note("visit")), goka.Persist(number), goka.Join("joined", number), goka.Lookup("looked", number))
	var r Runner
	call := func(topic string, value []byte) error {
		return r.Call(t.Context(), graph, goka.NilIgnore, named{name: string(value)}, topic, value)
	}
	visit := func(meta int64) error { return r.Visit(t.Context(), graph, named{name: "row"}, "dump", meta) }

	if err := errors.Join(call("a", []byte("1")), call("b", []byte("2")), call("a", nil), call("app-loop", []byte("3")), visit(4)); err != nil {
		t.Fatal(err)
	}
	for _, err := range []error{call("a", []byte("13")), visit(13)} {
		if err == nil || !strings.Contains(err.Error(), "unlucky") || Undecodable(err) {
			t.Errorf("a panic gives %v", err)
		}
	}
	if err := call("a", []byte("one")); err == nil || !Undecodable(err) {
		t.Errorf("a value that does not decode gives %v", err)
	}
	if err := call("b", []byte("5")); err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(calls, ", "); got != "a 1 1, b 2 2, loop 3 3, visit row 4, b 5 5" {
		t.Errorf("the calls were %s", got)
	}
	if !HasVisitor(graph, "dump") || HasVisitor(graph, "a") {
		t.Error("a visitor is not told from an input")
	}
}

func TestARunnerReportsAGraphThatGokaRefuses(t *testing.T) {
	if err := new(Runner).Call(t.Context(), goka.DefineGroup("empty"), goka.NilIgnore, nil, "a", nil); !errors.Is(err, ErrStart) {
		t.Errorf("got %v", err)
	}
}

func TestEmitHeadersAreReadFromOptions(t *testing.T) {
	got := EmitHeaders([]goka.ContextOption{
		goka.WithCtxEmitHeaders(goka.Headers{"b": []byte("old"), "a": []byte("1")}), goka.WithCtxEmitHeaders(goka.Headers{"b": []byte("2")}),
	})
	if fmt.Sprintf("%s", got) != "[{a 1} {b 2}]" {
		t.Errorf("got %s", got)
	}
}

func TestANoteStaysWithItsEdgeAndGoesWithIt(t *testing.T) {
	text := new(codec.String)
	graph := goka.DefineGroup("app", WithNote(goka.Input("in", text, nil), "first"), goka.Input("plain", text, nil), WithNote(goka.Output("out", text), 2))
	runtime.GC()
	first, _ := NoteOf[string](graph.InputStreams()[0])
	_, plain := NoteOf[string](graph.InputStreams()[1])
	second, _ := NoteOf[int](graph.OutputStreams()[0])
	if first != "first" || plain || second != 2 {
		t.Errorf("the notes are %v, %v and %v", first, plain, second)
	}
	key := weak.Make(address(graph.InputStreams()[0]))
	for deadline := time.Now().Add(time.Minute); ; runtime.GC() {
		if _, kept := notes.Load(key); !kept {
			break
		} else if time.Now().After(deadline) {
			t.Fatal("the note outlives its graph")
		}
	}
}

func TestInspectFindsTheGraphAndRecordUnderWrappers(t *testing.T) {
	var graph *goka.GroupGraph
	var got string
	graph = goka.DefineGroup("app", goka.Input("in", new(codec.Bytes), func(c goka.Context, value any) {
		found, r, err := Inspect(c, value.([]byte))
		got = fmt.Sprintf("%v %s %s %s %s %v", found == graph, r.Position, r.Key, r.Value, r.Headers, err)
	}))
	gkt := tester.New(t)
	processor, err := goka.NewProcessor(nil, graph, goka.WithTester(gkt),
		goka.WithContextWrapper(func(c goka.Context) goka.Context { return &named{gokaContext: named{gokaContext: c}} }))
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = processor.Run(t.Context()) }()
	gkt.Consume("in", "k", []byte("v"), tester.WithHeaders(goka.Headers{"h": []byte("1")}))
	if got != "true in/0/0 k v [{h 1}] <nil>" {
		t.Errorf("got %s", got)
	}
	if _, _, err := Inspect(named{}, nil); err == nil {
		t.Error("a context that is not goka's is accepted")
	}
}

func TestAViewRunsOnEmptyTopicsAndReadsItsStorage(t *testing.T) {
	rows := storage.NewMemory()
	if err := rows.Set("k", []byte("v")); err != nil {
		t.Fatal(err)
	}
	view, err := goka.NewView(nil, "table", new(codec.String), goka.WithViewConsumerSaramaBuilder(SilentConsumer),
		goka.WithViewTopicManagerBuilder(EmptyTopics(0)), goka.WithViewStorageBuilder(func(string, int32) (storage.Storage, error) { return rows, nil }))
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- view.Run(ctx) }()
	<-view.WaitRunning()
	value, err := view.Get("k")
	stop()
	if err := errors.Join(err, <-ended); value != "v" || err != nil {
		t.Errorf("got %v, %v", value, err)
	}
}
