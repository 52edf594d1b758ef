package work_test

import (
	"context"
	"maps"
	"strings"
	"sync"
	"testing"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/testenv"
	"github.com/orderly/orderly/processors/work"
)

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
	config := work.RouterConfig{Config: r.config, FromGroup: team.Name + "-old", WorkTopic: team.Name + ".copies"}
	config.Handler = into(direct)
	testenv.Eventually(t, "a commit", func() bool {
		return r.Admin.CommitAllOffsets(t.Context(), config.FromGroup, kafka.Offsets{source: {0: 0}}.Admin()) == nil
	})
	router, err := config.Open(t.Context())
	must(t, err)
	router.Close()
	must(t, team.Step(t.Context(), 50))
	router, err = config.Open(t.Context())
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- router.Run(ctx) }()

	r.send(numbered("j", 400)...)
	testenv.Eventually(t, "the routing", func() bool { return r.count("", "done")+len(r.Read(config.WorkTopic)) == 400 })
	must(t, team.RollBack(t.Context()))
	r.await("", "done", 400)
	stop()
	must(t, <-ended)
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
