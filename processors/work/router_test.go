package work_test

import (
	"context"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/testenv"
	"github.com/orderly/orderly/test/worktest"
)

// route runs a migration's consumer at a percentage, until stop is called.
func (r *rig) route(handler work.Handler, percent int) (config work.RouterConfig, stop func()) {
	t, team := r.t, r.config.Team
	config = work.RouterConfig{Config: r.config, FromGroup: team.Name + "-old", WorkTopic: team.Name + ".copies"}
	config.Handler = handler
	r.commit(config.FromGroup, 0)
	router, err := config.Open(t.Context())
	must(t, err)
	router.Close()
	must(t, team.Step(t.Context(), percent))
	router, err = config.Open(t.Context())
	must(t, err)
	return config, r.run(router.Run)
}

func TestARollbackTakesBackWhatTheBrokerGaveUpOn(t *testing.T) {
	r := newRig(t)
	source := r.config.Source
	config, _ := r.route(succeed, 100)
	r.config.Source = config.WorkTopic
	r.ran("first", func() { r.Produce(&kgo.Record{Topic: source, Value: r.record("first").Value}) })
	r.Produce(&kgo.Record{Topic: source, Value: r.record("lost").Value})
	worktest.Drop(t, r.Cluster, r.config.Group, config.WorkTopic, 0)
	if p, err := r.config.Progress(t.Context(), work.Gates{}); err != nil || p.Pending != 1 {
		t.Errorf("the progress is %+v: %v", p, err)
	}
	must(t, r.config.RollBack(t.Context()))
	r.await("lost", "done", 1)
	r.expectDone(2)
}

func TestARouterThatStopsWithUncommittedJobsSaysSo(t *testing.T) {
	r := newRig(t)
	r.config.DrainTimeout = time.Millisecond
	config, stop := r.route(succeed, 0)
	stop()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	config.Handler = func(job context.Context, _ *work.Job) error {
		cancel()
		<-job.Done()
		return job.Err()
	}
	router, err := config.Open(ctx)
	must(t, err)
	r.send("stuck")
	if err := router.Run(ctx); err == nil || !strings.Contains(err.Error(), "before offset 1 were begun, and not committed") {
		t.Errorf("the stop ended with %v", err)
	}
}

func TestBothPathsGiveACopyItsOriginsKey(t *testing.T) {
	r := newRig(t)
	r.config.KeyFields = nil
	var mu sync.Mutex
	direct, shared := map[string]string{}, map[string]string{}
	into := func(keys map[string]string) work.Handler {
		return func(_ context.Context, j *work.Job) error {
			mu.Lock()
			defer mu.Unlock()
			keys[string(j.Key)] = j.IdempotencyKey
			return nil
		}
	}
	source, team := r.config.Source, r.config.Team
	config, stop := r.route(into(direct), 50)

	r.send(numbered("j", 400)...)
	testenv.Eventually(t, "the routing", func() bool { return r.count("", "done")+len(r.Read(config.WorkTopic)) == 400 })
	must(t, team.RollBack(t.Context()))
	r.await("", "done", 400)
	stop()
	r.config.Source = config.WorkTopic
	finish := r.start(into(shared))
	r.settle()
	finish()

	copies := len(shared)
	maps.DeleteFunc(shared, func(id, key string) bool { return key == direct[id] && strings.Contains(key, ":"+source+"/0/") })
	if len(direct) != 400 || copies < 130 || copies > 270 || len(shared) > 0 {
		t.Errorf("%d jobs ran directly and %d were copied; these have other keys: %v", len(direct), copies, shared)
	}
}
