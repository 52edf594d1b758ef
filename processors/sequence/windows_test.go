package sequence_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/lovoo/goka"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// Each order adds to one window three times: by its event, by a timer, and by a timer that the first one sets.
func TestAWindowWaitsForTheTimersOfEveryInstanceInABacklog(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 4)
	sum := pipeline.Aggregate[int]{Topic: p.Config.Name + ".sums", Size: time.Minute, Merge: func(sum *int, more int) { *sum += more }}
	add := func(c *pipeline.Context) error {
		sum.Add(c, "all", 1)
		if next := map[string]string{"": "first", "first": "second"}[c.Timer()]; next != "" {
			c.SetTimer(next, c.EventTime().Add(time.Second))
		}
		return nil
	}
	began := time.Now().Add(-time.Hour).Truncate(time.Minute)
	var events []*kgo.Record
	for _, id := range stagetest.Keys(200) {
		event := p.Event("acme", id, 1)
		event.Timestamp, events = began, append(events, event)
	}
	p.Produce(events...)
	p.Start(p.Rekey()).Drain()
	for _, idle := range []time.Duration{100 * time.Millisecond, time.Second} { // so one is ahead of the other
		config := p.Config
		config.StateDir = t.TempDir()
		processor := sequence.Processor{ID: "g", Handle: add, Timer: add, Edges: []goka.Edge{sum.Edge()}, Idle: idle}
		p.Start(stagetest.Graph{Config: config, Graph: processor.Graph(config.Name)}).Drain()
	}
	testenv.Eventually(t, "the window closes", func() bool { return len(p.Read(sum.Topic)) > 0 })
	var result pipeline.Result[int]
	if err := json.Unmarshal(p.Read(sum.Topic)[0].Value, &result); err != nil || result.Value != 600 {
		t.Errorf("the window closes with %d of 600 (%v)", result.Value, err)
	}
}

func TestAWrongClockDoesNotEndAReplayAndPendingTimersNeedTheirHandler(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	old, ahead := p.Event("acme", "old", 1), p.Event("acme", "ahead", 1)
	began := time.Now().Add(-time.Hour).Truncate(time.Second)
	old.Timestamp, ahead.Timestamp = began, time.Now().Add(30*time.Minute)
	p.Produce(old, ahead)
	p.Start(p.Rekey()).Drain()
	set := func(c *pipeline.Context) error {
		c.SetTimer("x", c.EventTime().Add(time.Minute))
		return nil
	}
	processor := sequence.Processor{ID: "g", Handle: set, Timer: set, Idle: time.Hour}
	running := p.Start(stagetest.Graph{Config: p.Config, Graph: processor.Graph(p.Config.Name)}).Drain()
	var complete time.Time
	testenv.Eventually(t, "the time is known", func() bool {
		if status := running.Stages[0].Status().Time; status != nil {
			complete = status.Complete
		}
		return !complete.IsZero()
	})
	if !complete.Equal(began.Add(-time.Second)) {
		t.Errorf("the input counts as complete up to %v after the old event", complete.Sub(began))
	}
	running.Stop()

	processor.Timer = nil
	p.Start(stagetest.Graph{Config: p.Config, Graph: processor.Graph(p.Config.Name)}).Failure("pending timers", "keep those")
}
