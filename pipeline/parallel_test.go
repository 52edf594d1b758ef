package pipeline_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func TestTheCounterCheckCanFail(t *testing.T) {
	t.Parallel()
	for name, output := range map[string][]string{"loss": {"1 1", "2 3"}, "repeat": {"1 1", "2 1"}, "swap": {"1 2", "2 1"}, "stale state": {"1 1", "1 2"}} {
		p := stagetest.On(t, testenv.Embedded(t), 1)
		p.Output = p.Source
		p.Produce(p.Raw("k", output[0]), p.Raw("k", output[1]))
		if _, err := p.Counted(); err == nil {
			t.Errorf("a %s passed", name)
		}
	}
}

func TestSerialByKeyAcrossRestarts(t *testing.T) {
	t.Parallel()
	for _, workers := range []int{0, 1, 32} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 3)
			p.Config.WindowRecords = 100
			var busy sync.Map
			counter := p.Counter(workers, func(c *pipeline.Context) {
				if _, twice := busy.LoadOrStore(c.Key(), true); twice {
					t.Errorf("key %s runs twice at once", c.Key())
				}
				if rand.N(4) > 0 {
					busy.Delete(c.Key())
					return
				}
				done, key := c.DeferCommit(), c.Key()
				go func() {
					runtime.Gosched()
					busy.Delete(key)
					done(nil)
				}()
			})
			for round := range 3 {
				if round == 2 {
					counter.Config.StateDir = t.TempDir()
				}
				p.Feed(50, append(stagetest.Keys(40), "__offset", "")...)
				p.Start(counter).Drain().Stop()
			}
			p.AwaitExact()
		})
	}
}

// hang blocks a handler until the gate closes, or the handler is cancelled.
func hang(c *pipeline.Context, gate <-chan struct{}) {
	select {
	case <-gate:
	case <-c.Context().Done():
	}
}

func TestOnePartitionRunsAsManyKeysAsThereAreWorkers(t *testing.T) {
	t.Parallel()
	p, gate := stagetest.New(t, 1), make(chan struct{})
	var started atomic.Int64
	p.Feed(2, stagetest.Keys(100)...)
	stage := p.Start(p.Counter(16, func(c *pipeline.Context) {
		started.Add(1)
		hang(c, gate)
	})).Stages[0]
	testenv.Eventually(t, "more is admitted than the busy workers have", func() bool {
		lanes := stage.Status().Lanes
		return len(lanes) == 1 && lanes[0].InFlight >= 64 && started.Load() >= 16
	})
	if n := started.Load(); n != 16 {
		t.Errorf("%d handlers run with 16 workers", n)
	}
	close(gate)
	p.AwaitExact()
}

func TestAFullWindowStarvesNoOtherPartitionAndKeepsTheMembership(t *testing.T) {
	t.Parallel()
	p, gate := stagetest.New(t, 2), make(chan struct{})
	p.Config.WindowRecords, p.Config.SessionTimeout = 50, time.Second
	hot, keys := "hot", stagetest.Keys(10)
	small := keys[slices.IndexFunc(keys, func(key string) bool {
		return kafka.Murmur2.Partition([]byte(key), 2) != kafka.Murmur2.Partition([]byte(hot), 2)
	})]
	p.Feed(60_000, hot)
	var hung atomic.Int64
	running := p.Start(p.Counter(4, func(c *pipeline.Context) {
		if c.Key() == hot && c.Offset() == 0 {
			hung.Add(1)
			hang(c, gate)
		}
	}))
	stuck := func() (lane pipeline.LaneStatus) {
		for _, l := range running.Stages[0].Status().Lanes {
			if l.Oldest != nil && l.Oldest.Key == hot {
				lane = l
			}
		}
		return lane
	}
	testenv.Eventually(t, "the handler outlasts two session timeouts", func() bool {
		lane := stuck()
		return lane.Oldest != nil && time.Since(lane.Oldest.Since) > 2*p.Config.SessionTimeout
	})
	p.Feed(200, small)
	testenv.Eventually(t, "the other partition flows", func() bool {
		counts, _ := p.Counted()
		return counts[small] == 200
	})
	if lane := stuck(); lane.InFlight > 50 || lane.Oldest.Offset != 0 || hung.Load() != 1 {
		t.Errorf("the lane is %+v, and its handler started %d times", lane, hung.Load())
	}
	close(gate)
	running.Drain()
	p.AwaitExact()
}

func TestNothingFinishesAfterCancellation(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Config.DrainTimeout = 10 * time.Millisecond
	p.Feed(3, "k")
	reached, ended := make(chan struct{}), make(chan struct{})
	running := p.Start(p.Counter(0, func(c *pipeline.Context) {
		if c.Offset() == 1 {
			done := c.DeferCommit()
			close(reached)
			context.AfterFunc(c.Context(), func() { done(nil); close(ended) })
		}
	}))
	<-reached
	running.Stop()
	<-ended
	testenv.Eventually(t, "the first record alone is committed", func() bool { return p.Committed(p.Config.Name+".count", p.Source) == 1 })
	p.Start(p.Counter(0, nil))
	p.AwaitExact()
}

func TestIsolateGivesAPartitionItsOwnInstance(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 4)
	alone := p.Counter(0, nil)
	alone.Config.Isolate = []int32{2}
	rest, isolated := p.Start(p.Counter(0, nil)), p.Start(alone)
	owns := func(r *stagetest.Running) (partitions []int32) {
		for _, lane := range r.Stages[0].Status().Lanes {
			partitions = append(partitions, lane.Partition)
		}
		return partitions
	}
	p.Feed(5, stagetest.Keys(20)...)
	testenv.Eventually(t, "partition 2 is alone", func() bool { return fmt.Sprint(owns(isolated), owns(rest)) == "[2] [0 1 3]" })
	isolated.Stop()
	p.Feed(5, stagetest.Keys(20)...)
	p.AwaitExact()
}
