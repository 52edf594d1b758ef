package pipeline_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/pipeline/internal/lane"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func blocked(r *stagetest.Running) (records int64) {
	for _, lane := range r.Stages[0].Status().Lanes {
		records += lane.Blocked
	}
	return records
}

func TestAFailureParksOnlyItsKeyUntilItIsReplayed(t *testing.T) {
	t.Parallel()
	for reason, fail := range map[string]func(*pipeline.Context){
		lane.ReasonPanic:        func(*pipeline.Context) { panic("boom") },
		"mine":                  func(c *pipeline.Context) { c.Fail(fault.Permanent("mine", errors.New("no"))) },
		"deferred":              func(c *pipeline.Context) { go c.DeferCommit()(fault.Permanent("deferred", errors.New("no"))) },
		pipeline.ReasonTooLarge: func(c *pipeline.Context) { c.SetRow(make([]byte, 2<<20)) },
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 1)
			var fixed atomic.Bool
			counter := p.Counter(len(reason)%2*8, func(c *pipeline.Context) {
				if c.Key() == "bad" && string(c.Record().Value) == "3" && !fixed.Load() {
					fail(c)
				}
			})
			p.Feed(600, "bad", "good")
			running := p.Start(counter).Drain()
			entries := p.Quarantine()
			if counts, err := p.Counted(); err != nil || counts["bad"] != 2 || counts["good"] != 600 || blocked(running) != 597 ||
				len(entries) != 1 || entries[0].Reason != reason || entries[0].Record.Offset != 4 {
				t.Fatalf("counted %v, %v, with %d blocked and the quarantine %+v", counts, err, blocked(running), entries)
			}
			running.Stop()

			// The wait survives an empty directory, and a replay that fails again parks the key again.
			counter.Config.StateDir = t.TempDir()
			running = p.Start(counter)
			p.Repair(formats.Replay, entries[0])
			running.Drain()
			if entries = p.Quarantine(); len(entries) != 3 || entries[1].Repair != formats.Replay || blocked(running) != 597 {
				t.Fatalf("%d blocked, with the quarantine %+v", blocked(running), entries)
			}
			fixed.Store(true)
			p.Repair(formats.Replay, entries[2])
			p.Feed(100, "bad")
			p.Repair(formats.Replay, entries[2])
			p.Repair(formats.Replay, entries[0])
			running.Drain()
			p.AwaitExact()
		})
	}
}

func TestAKeyThatKeepsFailingWaitsInTheTableAndResumes(t *testing.T) {
	t.Parallel()
	for name, others := range map[string][]string{"while others succeed": {"good"}, "with the window to itself": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 1)
			p.Config.WindowRecords = 100
			var fixed atomic.Bool
			running := p.Start(p.Counter(4, func(c *pipeline.Context) {
				if c.Key() == "bad" && !fixed.Load() {
					c.Fail(errors.New("not yet"))
				}
			}))
			waiting := 300 - 290*len(others)
			p.Feed(waiting, "bad")
			testenv.Eventually(t, "the watermark passes the key", func() bool {
				p.Feed(1, others...)
				return blocked(running) == int64(waiting) && p.Committed(p.Config.Name+".count", p.Source) >= int64(waiting)
			})
			fixed.Store(true)
			p.AwaitExact()
			if entries := p.Quarantine(); len(entries) > 0 {
				t.Errorf("quarantined %+v", entries[0])
			}
		})
	}
}

func TestFailingKeysDoNotHoldUpAQuietStream(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ bad, together, later int }{"two, then a full window": {2, 300, 0}, "so many that it looks like an outage": {300, 0, 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 1)
			p.Config.WindowRecords = 100 + 2*c.bad
			p.Feed(1, stagetest.Keys(c.bad)...)
			p.Feed(c.together, "good")
			running := p.Start(p.Counter(8, func(c *pipeline.Context) {
				if c.Key() != "good" {
					c.Fail(errors.New("not yet"))
				}
			}))
			testenv.Eventually(t, "every bad key has failed", func() bool { return running.Count("retries") >= int64(min(c.bad, 60)) })
			p.Feed(c.later, "good")
			testenv.Eventually(t, "the good key's records commit", func() bool {
				p.Feed(c.later, "good")
				counts, _ := p.Counted()
				return counts["good"] >= c.together+c.later
			})
		})
	}
}

func TestHeadersCountTowardsTheWindow(t *testing.T) {
	t.Parallel()
	p, gate := stagetest.New(t, 1), make(chan struct{})
	defer close(gate)
	p.Config.WindowMiB = 1
	for range 30 {
		r := p.Raw("k", "1")
		r.Headers = []codecs.Header{{Key: "large", Value: make([]byte, 100<<10)}}
		p.Produce(r)
	}
	stage := p.Start(p.Counter(1, func(c *pipeline.Context) { hang(c, gate) })).Stages[0]
	testenv.Eventually(t, "the window stands full at 1 MiB", func() bool {
		lanes := stage.Status().Lanes
		return len(lanes) == 1 && lanes[0].InFlight == 11 && time.Since(lanes[0].Oldest.Since) > 200*time.Millisecond
	})
}

func TestAFatalErrorStopsTheStageAtItsRecord(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Feed(5, "k")
	p.Start(p.Counter(0, func(c *pipeline.Context) {
		if c.Offset() == 3 {
			c.Fail(fault.Fatal(errors.New("stop here")))
		}
	})).Failure("stop here", p.Source+"/0/3")
	p.Start(p.Counter(0, nil))
	p.AwaitExact()
}

// recorder is a destination that refuses some batches, and keeps the others.
type recorder struct {
	mu      sync.Mutex
	refuse  func(r *codecs.Record) error
	got     map[string][]string
	largest int
}

func (d *recorder) deliver(_ context.Context, batch []codecs.Record) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := range batch {
		if err := d.refuse(&batch[i]); err != nil {
			return err
		}
	}
	d.largest = max(d.largest, len(batch))
	for _, r := range batch {
		d.got[string(r.Key)] = append(d.got[string(r.Key)], string(r.Value))
	}
	return nil
}

// stage delivers each key's count beside its value, so state within a batch is checked too.
func (d *recorder) stage(p *stagetest.Pipeline) stagetest.Graph {
	d.got, p.Config.Workers = map[string][]string{}, 3
	return stagetest.Graph{Config: p.Config, Graph: goka.DefineGroup(goka.Group(p.Config.Name+".count"), pipeline.Stream{
		Topic: p.Source, Batch: 64, Deliver: d.deliver, Handle: func(c *pipeline.Context) error {
			c.SetRow(append(bytes.Clone(c.Row()), 0))
			c.Deliver(codecs.Record{Key: c.Record().Key, Value: fmt.Appendf(nil, "%d %s", len(c.Row()), c.Record().Value)})
			return nil
		},
	}.Edge())}
}

func (d *recorder) expect(t *testing.T, key string, n int) {
	t.Helper()
	var want []string
	for i := range n {
		want = append(want, fmt.Sprint(i+1, " ", i+1))
	}
	if !slices.Equal(d.got[key], want) {
		t.Errorf("key %s got %v, want 1 to %d", key, d.got[key], n)
	}
}

func TestABatchIsSplitDownToTheRecordThatIsToBlame(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	d := &recorder{refuse: func(r *codecs.Record) error {
		if string(r.Key) == "k1" && string(r.Value) == "77 77" {
			return fault.Permanent("poison", errors.New("no"))
		}
		return nil
	}}
	p.Feed(200, stagetest.Keys(3)...)
	p.Start(d.stage(p)).Drain().Stop()
	d.expect(t, "k0", 200)
	d.expect(t, "k1", 76)
	d.expect(t, "k2", 200)
	if entries := p.Quarantine(); len(entries) != 1 || string(entries[0].Record.Value) != "77" || d.largest != 64 {
		t.Errorf("the largest batch had %d, and the quarantine has %+v", d.largest, entries)
	}
}

func TestASinkThatIsDownIsOnlyBackpressure(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	p.Config.WindowRecords = 200
	var up atomic.Bool
	d := &recorder{refuse: func(*codecs.Record) error {
		if !up.Load() {
			return errors.New("down")
		}
		return nil
	}}
	keys := stagetest.Keys(8)
	p.Feed(100, keys...)
	running := p.Start(d.stage(p))
	testenv.Eventually(t, "the keys have failed often", func() bool { return running.Count("retries") > 30 })
	if n := p.Committed(p.Config.Name+".count", p.Source); n != 0 || blocked(running) != 0 {
		t.Errorf("committed %d, with %d blocked", n, blocked(running))
	}
	up.Store(true)
	running.Drain().Stop()
	for _, key := range keys {
		d.expect(t, key, 100)
	}
	if entries := p.Quarantine(); len(entries) > 0 {
		t.Errorf("quarantined %+v", entries[0])
	}
}

func TestAnUnusableOrderingKeyIsQuarantined(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(p.Raw(formats.RuntimePrefix+"q", "1"), p.Raw(string(make([]byte, 100_000)), "1"))
	p.Feed(2, "k")
	p.Start(p.Counter(0, nil)).Drain()
	p.AwaitExact()
	if entries := p.Quarantine(); len(entries) != 2 || entries[0].Reason != lane.ReasonBadKey || len(entries[1].Record.Key) != 100_000 {
		t.Errorf("the quarantine has %d entries", len(entries))
	}
}
