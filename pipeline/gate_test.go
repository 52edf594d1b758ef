package pipeline_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// tokenGate lets as many records in as it has tokens.
type tokenGate struct{ tokens, seen atomic.Int64 }

func (*tokenGate) Limiting() bool { return true }

func (g *tokenGate) Name(dst []byte, _ *codecs.Record) []byte {
	g.seen.Add(1)
	return append(dst, "tenant"...)
}

func (g *tokenGate) Take([]byte, float64) time.Duration {
	if g.tokens.Load() <= 0 {
		return time.Millisecond
	}
	g.tokens.Add(-1)
	return 0
}

// Each stop comes while records both join the queue and leave it, and the queue is larger than the cache.
func TestAGateStaysExactThroughStops(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Config.Workers, p.Config.CacheMiB = 4, 1
	gate := new(tokenGate)
	input := pipeline.Stream{Topic: p.Source, Gate: gate, Handle: pipeline.Callback(new(codec.String), stagetest.Count(p.Output))}
	counter := stagetest.Graph{Config: p.Config, Graph: stagetest.CounterGraph(p.Config.Name, p.Output, input.Edge())}
	for range 4 {
		p.Feed(500, stagetest.Keys(20)...)
		gate.seen.Store(0)
		gate.tokens.Store(2000)
		running := p.Start(counter)
		testenv.Eventually(t, "records wait at the gate", func() bool { return gate.seen.Load() > 4000 })
		running.Stop()
	}
	counts, err := p.Counted()
	if err != nil || counts["k0"] == 0 || counts["k0"] > 400 {
		t.Fatalf("8,000 tokens let %d records of one key in 20 through: %v", counts["k0"], err)
	}
	gate.tokens.Store(1 << 40)
	p.Start(counter)
	p.AwaitExact()
}
