package pipeline_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/test/stagetest"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func second(n int) time.Time { return noon.Add(time.Duration(n) * time.Second) }

// clocked is a tester whose errors fail the test.
type clocked struct {
	*pipeline.Tester
	t *testing.T
}

func newClocked(t *testing.T, graph *goka.GroupGraph, more ...*goka.GroupGraph) clocked {
	tester, err := pipeline.NewTester(t.Context(), graph, more...)
	c := clocked{tester, t}
	c.ok(err)
	c.to(0)
	return c
}

func (c clocked) ok(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c clocked) to(seconds int) { c.t.Helper(); c.ok(c.SetTime(second(seconds))) }

func (c clocked) event(order string, seconds int, value string) {
	c.t.Helper()
	c.ok(c.Produce("p.sequenced", sequence.Event("acme", order, second(seconds), value)))
}

func (c clocked) want(topic string, values ...string) {
	c.t.Helper()
	var got []string
	for _, r := range c.Output(topic) {
		got = append(got, string(r.Value))
	}
	if !slices.Equal(got, values) {
		c.t.Fatalf("%s has %q; want %q", topic, got, values)
	}
}

// windows returns a topic's results as KEY START-END=VALUE, in seconds after noon.
func (c clocked) windows(topic string) string {
	var texts []string
	for _, r := range c.Output(topic) {
		var w pipeline.Result[float64]
		c.ok(json.Unmarshal(r.Value, &w))
		texts = append(texts, fmt.Sprintf("%s %v-%v=%v", w.Key, w.Start.Sub(noon).Seconds(), w.End.Sub(noon).Seconds(), w.Value))
	}
	return strings.Join(texts, ", ")
}

// repair answers the newest quarantine entry.
func (c clocked) repair(group string, action formats.Action) {
	c.t.Helper()
	entries := c.Output("test.quarantine")
	entry, err := new(formats.QuarantineReader).Read(&entries[len(entries)-1])
	c.ok(err)
	repair := formats.Repair{Action: action, ID: entry.ID, Row: entry.Row, Record: entry.Record}
	c.ok(c.Produce(group+"-repair", formats.Record{Value: repair.Encode()}))
}

// alarms has events {"Set":NAME,"In":SECONDS} and {"Cancel":NAME}, and sends "ORDER NAME@SECONDS" for each timer.
func alarms(fail func(c *pipeline.Context) error) *goka.GroupGraph {
	type command struct {
		Set, Cancel string
		In          time.Duration
	}
	handle := pipeline.Each(func(c *pipeline.Context, e command) error {
		if e.Set != "" {
			c.SetTimer(e.Set, c.EventTime().Add(e.In*time.Second))
		} else {
			c.CancelTimer(e.Cancel)
		}
		return fail(c)
	})
	fire := func(c *pipeline.Context) error {
		c.Send("out", c.Record().Key, fmt.Appendf(nil, "%s %s@%v", c.Key(), c.Timer(), c.EventTime().Sub(noon).Seconds()), nil)
		if c.Timer() == "every" && c.EventTime().Before(second(30)) {
			c.SetTimer("every", c.EventTime().Add(10*time.Second))
		}
		return fail(c)
	}
	return sequence.Processor{ID: "g", Handle: handle, Timer: fire, Outputs: []string{"out"}}.Graph("p")
}

func noFailure(*pipeline.Context) error { return nil }

func TestTimersFireOnceInTheOrderOfTheirTimes(t *testing.T) {
	c := newClocked(t, alarms(noFailure))
	c.event("a", 0, `{"Set":"x","In":9}`)
	c.event("a", 0, `{"Set":"y","In":4}`)
	c.event("b", 0, `{"Set":"x","In":5}`)
	c.event("b", 1, `{"Set":"x","In":6}`)
	c.event("c", 0, `{"Set":"x","In":5}`)
	c.event("c", 5, `{"Cancel":"x"}`)
	c.event("d", 0, `{"Set":"every","In":10}`)
	c.to(3)
	c.want("out")
	c.to(4)
	c.want("out", "a y@4")
	c.to(1000)
	c.want("out", "a y@4", "b x@7", "a x@9", "d every@10", "d every@20", "d every@30")
}

func TestABacklogFiresTheTimersThatLiveInputWould(t *testing.T) {
	c := newClocked(t, alarms(noFailure))
	for _, at := range []int{0, 3, 20, 40} {
		c.event("idle", at, `{"Set":"x","In":5}`)
	}
	c.event("late", 0, `{"Set":"x","In":6}`)
	c.event("late", 7, `{"Cancel":"x"}`)
	c.event("disordered", 0, `{"Set":"x","In":6}`)
	c.event("disordered", 9, `{"Cancel":"x"}`)
	c.event("disordered", 2, `{"Cancel":"x"}`)
	c.to(3600)
	c.want("out", "late x@6", "idle x@8", "idle x@25", "idle x@45")
}

// Handlers that keep no row set and cancel timers at random, and so do the timers.
func TestTimersThatSetTimersEndTheSameInABacklog(t *testing.T) {
	change := func(c *pipeline.Context) error {
		hash := xxh3.HashString(fmt.Sprint(c.Key(), c.Timer(), c.EventTime().Unix()))
		if c.Timer() != "" {
			c.Send("out", c.Record().Key, fmt.Appendf(nil, "%s@%v", c.Timer(), c.EventTime().Sub(noon)), nil)
		}
		for ; hash%5 > 0 && c.EventTime().Before(second(60)); hash /= 1000 {
			which := hash / 5 % 3
			if name := "xyz"[which : which+1]; hash/15%4 == 0 {
				c.CancelTimer(name)
			} else { // no two names are due together
				c.SetTimer(name, c.EventTime().Truncate(time.Second).Add(time.Duration(1+hash/60%9)*time.Second+time.Duration(which)*time.Millisecond))
			}
		}
		return nil
	}
	run := func(live bool) map[string][]string {
		c := newClocked(t, sequence.Processor{ID: "g", Handle: change, Timer: change, Outputs: []string{"out"}}.Graph("p"))
		for at := 0; at < 40; at++ {
			if live {
				c.ok(c.SetTime(second(at).Add(-time.Millisecond)))
			}
			for order := range 100 {
				if at%(2+order%9) == 0 {
					c.event(fmt.Sprint(order), at, "{}")
				}
			}
		}
		c.to(3600)
		fired := map[string][]string{}
		for _, r := range c.Output("out") {
			fired[string(r.Key)] = append(fired[string(r.Key)], string(r.Value))
			if row := c.Row(formats.AppendTimersKey(nil, []byte(sequence.Key("acme", string(r.Key))))); row != nil {
				t.Fatalf("order %s keeps the row %q", r.Key, row)
			}
		}
		return fired
	}
	live, backlog := run(true), run(false)
	if len(live) != 100 {
		t.Fatalf("timers have fired for only %d orders", len(live))
	}
	for order, want := range live {
		if got := backlog[order]; !slices.Equal(got, want) {
			t.Fatalf("order %s has %v in a backlog, and %v live", order, got, want)
		}
	}
}

func TestAKeyWithManyOverdueTimersFiresThemAllFromASmallRow(t *testing.T) {
	c := newClocked(t, alarms(noFailure))
	var want []string
	for at := 0; at < 5000; at += 10 {
		c.event("a", at, `{"Set":"x","In":5}`)
		c.event("a", at+1, `{"Set":"x","In":5}`)
		want = append(want, fmt.Sprint("a x@", at+6))
	}
	if row := c.Row(formats.AppendTimersKey(nil, []byte(sequence.Key("acme", "a")))); row == nil || len(row) > 2000 {
		t.Errorf("the list has %d bytes", len(row))
	}
	c.to(6000)
	c.want("out", want...)
}

func TestMoreTimersThanOneScanTakes(t *testing.T) {
	c := newClocked(t, alarms(noFailure))
	var want []string
	for i := range 5000 {
		c.event(fmt.Sprintf("%04d", i), 0, `{"Set":"x","In":1}`)
		want = append(want, fmt.Sprintf("%04d x@1", i))
	}
	c.to(1)
	c.want("out", want...)
}

func TestATimerWaitsBehindItsKeysParkedRecord(t *testing.T) {
	broken := false
	c := newClocked(t, alarms(func(*pipeline.Context) error {
		if broken {
			return fault.Permanent("broken", errors.New("broken"))
		}
		return nil
	}))
	c.event("a", 0, `{"Set":"x","In":5}`)
	c.event("a", 0, `{"Set":"y","In":5}`)
	c.event("b", 0, `{"Set":"x","In":5}`)
	broken = true
	c.event("a", 1, `{"Cancel":"x"}`)
	broken = false
	c.to(60)
	c.want("out", "b x@5")
	c.repair("p.g", formats.Replay)
	c.want("out", "b x@5", "a y@5")
}

func TestATimerIsRetriedAndRepairedLikeARecord(t *testing.T) {
	var failure error
	c := newClocked(t, alarms(func(c *pipeline.Context) error {
		if c.Timer() == "" {
			return nil
		}
		return failure
	}))
	c.event("a", 0, `{"Set":"x","In":1}`)
	failure = errors.New("try again")
	c.to(30)
	c.want("out")
	failure = nil
	c.to(60)
	c.want("out", "a x@1")

	for i, action := range []formats.Action{formats.Discard, formats.Replay} {
		at := 100 * (i + 1)
		c.event("a", at, `{"Set":"x","In":1}`)
		failure = fault.Permanent("broken", errors.New("broken"))
		c.to(at + 10)
		failure = nil
		c.repair("p.g", action)
	}
	c.to(1000)
	c.want("out", "a x@1", "a x@201")
	if c.Count("retries") == 0 || c.Count("quarantined") != 2 || c.Count("timers_fired") != 2 {
		t.Errorf("%d retries, %d quarantined and %d fired", c.Count("retries"), c.Count("quarantined"), c.Count("timers_fired"))
	}
}

// sums adds each event, a number, under its order id. 13 fails after it is added.
func sums(a pipeline.Aggregate[float64]) *goka.GroupGraph {
	a.Topic = "sums"
	if a.Merge == nil {
		a.Merge = func(sum *float64, more float64) { *sum += more }
	}
	return sequence.Processor{ID: "g", Edges: []goka.Edge{a.Edge()}, Handle: pipeline.Each(func(c *pipeline.Context, n float64) error {
		a.Add(c, c.Key(), n)
		if n == 13 {
			return fault.Permanent("unlucky", errors.New("unlucky"))
		}
		return nil
	})}.Graph("p")
}

func TestHoppingWindowsCloseAfterTheirGraceAndKeepLateEvents(t *testing.T) {
	c := newClocked(t, sums(pipeline.Aggregate[float64]{Size: 10 * time.Second, Advance: 4 * time.Second, Grace: 3 * time.Second}))
	c.event("a", 1, "1")
	c.event("a", 2, "2")
	c.event("z", 2, "13")
	c.event("a", 4, "4")
	c.to(8)
	if got := c.windows("sums"); got != "a -8-2=1" {
		t.Fatal(got)
	}
	c.to(9)
	c.event("a", 5, "8")
	c.event("b", 5, "16")
	c.to(1000)
	if got := c.windows("sums"); got != "a -8-2=1, a -4-6=7, a 0-10=15, b 0-10=16, a 4-14=12, b 4-14=16" {
		t.Error(got)
	}
	if got := c.windows("sums-late"); got != "a -4-6=8, b -4-6=16" || c.Count("late_events") != 2 {
		t.Error(got, c.Count("late_events"))
	}
	closed := formats.Window{Aggregate: "sums", Key: "a", Start: second(4).UnixMilli(), End: second(14).UnixMilli()}
	if c.Row(closed.AppendRowKey(nil)) != nil || c.Row(formats.AppendTimersKey(nil, closed.AppendOrderingKey(nil))) != nil {
		t.Error("a closed window has left a row")
	}
}

func TestOldEventsAreNotLateWhileNoLaterWindowHasClosed(t *testing.T) {
	c := newClocked(t, sums(pipeline.Aggregate[float64]{Size: time.Minute}))
	c.to(3600)
	c.event("a", 1, "1")
	c.ok(c.Consume("p.sequenced", sequence.Event("acme", "a", second(2), "2")))
	open := formats.Window{Aggregate: "sums", Key: "a", Start: second(0).UnixMilli(), End: second(60).UnixMilli()}
	if c.Row(open.AppendRowKey(nil)) == nil {
		t.Error("an open window has no row")
	}
	c.to(3600)
	if got := c.windows("sums"); got != "a 0-60=3" {
		t.Error(got)
	}
}

func TestATimerAddsToItsWindowInABacklog(t *testing.T) {
	sum := pipeline.Aggregate[float64]{Topic: "sums", Size: 10 * time.Second, Merge: func(sum *float64, more float64) { *sum += more }}
	add := func(c *pipeline.Context) error {
		sum.Add(c, "all", 1)
		if c.Timer() == "" {
			c.SetTimer("x", c.EventTime().Add(time.Second))
		}
		return nil
	}
	c := newClocked(t, sequence.Processor{ID: "g", Handle: add, Timer: add, Edges: []goka.Edge{sum.Edge()}}.Graph("p"))
	c.event("a", -100, "{}")
	c.to(1)
	if got := c.windows("sums"); got != "all -100--90=2" {
		t.Errorf("the windows are %s", got)
	}
}

func TestARunningTotalIsSentAfterEachChange(t *testing.T) {
	c := newClocked(t, sums(pipeline.Aggregate[float64]{}))
	c.event("a", 0, "1")
	c.to(1e6)
	c.event("a", 0, "2")
	c.want("sums", `{"key":"a","events":1,"value":1}`, `{"key":"a","events":2,"value":3}`)
}

func TestSharesOfOneCommitAreMergedOrElseFailInTheirWindow(t *testing.T) {
	a := pipeline.Aggregate[float64]{Topic: "sums", Size: time.Minute, Merge: func(sum *float64, more float64) {
		*sum += more
		switch more {
		case -1:
			panic("no")
		case -2:
			*sum = math.NaN()
		}
	}}
	c := newClocked(t, sequence.Processor{ID: "g", Edges: []goka.Edge{a.Edge()}, Handle: pipeline.Each(func(c *pipeline.Context, values []float64) error {
		for _, value := range values {
			a.Add(c, c.Key(), value)
		}
		return nil
	})}.Graph("p"))
	c.event("good", 0, "[1,2,3]")
	if sent := len(c.Output("p.g-regroup")); sent != 1 {
		t.Errorf("three values were regrouped as %d records", sent)
	}
	for _, values := range []string{"[1,-1,3]", "[1,-2,3]"} {
		c.event(values, 0, values)
		c.repair("p.g", formats.Discard)
	}
	c.to(60)
	if got := c.windows("sums"); got != "[1,-1,3] 0-60=4, [1,-2,3] 0-60=4, good 0-60=6" {
		t.Error(got)
	}
}

func TestEventTimeFromASelector(t *testing.T) {
	var got time.Time
	c := newClocked(t, sequence.Processor{ID: "g", Time: "data.at", Handle: func(c *pipeline.Context) error {
		got = c.EventTime()
		return nil
	}}.Graph("p"))
	consume := func(at string) error {
		return c.Consume("p.sequenced", sequence.Event("acme", "a", second(99), `{"data":{"at":`+at+`}}`))
	}
	for _, at := range []string{
		`"2030-01-01T13:00:00.25+01:00"`, `"2030-01-01 12:00:00.25"`, "1893499200.25", "1893499200250", `"1893499200250000"`, "1893499200250000000",
	} {
		if err := consume(at); err != nil || !got.Equal(noon.Add(250*time.Millisecond)) {
			t.Errorf("%s gives %v, %v", at, got, err)
		}
	}
	for _, at := range []string{"null", `"soon"`, "0", "20300101", "1e30", `"NaN"`, "{}"} {
		if reason, _ := fault.Reason(consume(at)); reason != "event_time_invalid" {
			t.Errorf("%s is refused as %q", at, reason)
		}
	}
}

func TestGraphsThatCannotKeepTimeAreRefused(t *testing.T) {
	for phrase, graph := range map[string]*goka.GroupGraph{
		"Processor.Time":     sequence.Processor{ID: "g", Handle: noFailure, Time: "a..b"}.Graph("p"),
		"negative":           sequence.Processor{ID: "g", Handle: noFailure, Idle: -1}.Graph("p"),
		"no Merge":           sequence.Processor{ID: "g", Handle: noFailure, Edges: []goka.Edge{pipeline.Aggregate[int]{Topic: "t"}.Edge()}}.Graph("p"),
		"whole milliseconds": sums(pipeline.Aggregate[float64]{Size: 60}),
		"no Size":            sums(pipeline.Aggregate[float64]{Grace: time.Second}),
		"in no window":       sums(pipeline.Aggregate[float64]{Size: time.Second, Advance: time.Minute}),
		"that many windows":  sums(pipeline.Aggregate[float64]{Size: time.Hour, Advance: time.Second}),
	} {
		_, err := pipeline.NewTester(t.Context(), graph)
		stagetest.Refused(t, err, phrase)
	}
	for phrase, handle := range map[string]pipeline.Handler{
		"no Timer handler": func(c *pipeline.Context) error { c.SetTimer("x", noon); return nil },
		"lacks the Edge":   func(c *pipeline.Context) error { pipeline.Aggregate[int]{Topic: "t"}.Add(c, "k", 1); return nil },
	} {
		c := newClocked(t, sequence.After("p", "g", handle))
		stagetest.Refused(t, c.Produce("p.sequenced", sequence.Event("acme", "a", noon, "1")), phrase)
	}
}
func TestATesterRunsSeveralStagesAndLookups(t *testing.T) {
	label := func(c goka.Context, message any) {
		c.Emit("labelled", c.Key(), fmt.Sprint(c.Lookup("labels", c.Key()), " ", message))
	}
	text := new(codec.String)
	c := newClocked(t, alarms(noFailure), goka.DefineGroup("second", pipeline.Input("out", text, label), goka.Lookup("labels", text), goka.Output("labelled", text)))
	c.SetTableRow("labels", "a", []byte("gold"))
	c.event("a", 0, `{"Set":"x","In":1}`)
	c.event("b", 0, `{"Set":"x","In":2}`)
	c.to(5)
	c.want("labelled", "gold a x@1", "<nil> b x@2")
	if at := c.Output("labelled")[1].Timestamp; !at.Equal(second(2)) {
		t.Errorf("the second timer's record passed at %v", at)
	}
}
