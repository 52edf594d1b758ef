package serve

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/browsertest"
	"github.com/orderly/orderly/test/stagetest"
)

func TestPageWarnsOfASinkThatIsDown(t *testing.T) {
	t.Parallel()
	b, p := browsertest.New(t, browsertest.Wide), stagetest.New(t, 2)
	var down atomic.Bool
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(endpoint.Close)
	p.Produce(p.Event("t", "o", 1))
	p.Start(p.Rekey(), apply.Config{Stage: p.Config, Sink: sink.Config{URL: endpoint.URL}}).Drain()
	s, _ := start(p, Config{})
	b.Open(s.URL())
	b.See("#headline strong", "Well")

	down.Store(true)
	p.Produce(p.Event("t", "o", 2), p.Event("t", "other", 1))
	b.See("#verdict", "Not well", "sink down", "503", "orderly ")
	b.OnFirstScreen("#verdict")
	b.Assert(`document.title.startsWith("Not well")`)
	b.Fits("sink-down")
	down.Store(false)
	b.See("#headline strong", "Well")
}

func TestPageShowsStoppedStagesAndTheirLagOnAPhone(t *testing.T) {
	t.Parallel()
	b, p := browsertest.New(t, browsertest.Narrow), stagetest.New(t, 2)
	began := time.Now()
	s, _ := start(p, Config{}) // before the pipeline
	b.Open(s.URL())
	b.See("#headline", "Unknown")
	rekey := p.Start(p.Rekey()).Drain()
	p.Start(p.Apply()).Drain().Stop()
	for round := range 15 { // each leaves transaction markers
		var records []*kgo.Record
		for n := range 300 {
			records = append(records, p.Event("t", fmt.Sprint(n), round+1))
		}
		p.Produce(records...)
		rekey.Drain()
	}
	b.See("#headline", "Not well", "apply.main")
	b.OnFirstScreen("#headline")
	b.See(`.part[data-state="unwell"]`, "apply.main", "4,500 events behind", "s oldest event", "!0 s oldest", "0 instances")
	b.Until(`$("#lag polyline") !== null && $("#delay polyline") !== null`)
	b.Fits("stopped-narrow")
	if first := await(t, s, "/api/status", func(Status) bool { return true }).History[0]; first.At.Before(began) {
		t.Errorf("the lag chart starts at %v", first.At)
	}
	rekey.Stop()
	b.Until(`document.querySelectorAll('.part[data-state="unwell"]').length === 3`)
}

func TestPageShowsWorkersThatFailEveryJob(t *testing.T) {
	t.Parallel()
	b, p := browsertest.New(t, browsertest.Wide), stagetest.New(t, 1)
	var c work.Config
	c.Address, c.Logger, c.Group, c.Source = p.Config.Address, p.Config.Logger, p.Config.Name+"-mailers", p.Source
	c.Handler = func(context.Context, *work.Job) error { return errors.New("the mail server is away") }
	for n := range 20 {
		p.Produce(p.Raw("t", fmt.Sprint(n)))
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	worker, err := c.Open(ctx)
	check(t, err)
	ended := make(chan error)
	go func() { ended <- worker.Run(ctx) }()
	t.Cleanup(func() { check(t, <-ended) })
	s, _ := start(p, Config{})
	b.Open(s.URL())
	b.See("#verdict", "Not well", "workers failing", "the mail server is away")
	b.See("#parts", "workers "+c.Group, "20 jobs behind", "the mail server is away", "1 instance")
	b.Fits("workers")
}
