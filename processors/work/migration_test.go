package work_test

import (
	"context"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/testenv"
)

func TestBothPathsRunOneStatement(t *testing.T) {
	r := newRig(t)
	const first, second, differs = "SELECT @key", "SELECT @payload", "must do the same with a job"
	r.config.Sink.URL, r.config.Sink.Statement = "sqlite:"+filepath.Join(t.TempDir(), "db"), first
	direct, stopDirect := r.route(nil, 50)
	r.config.Source, r.config.Sink.Statement = direct.WorkTopic, second
	_, err := r.config.Open(t.Context())
	refused(t, err, differs)

	r.config.Sink.Statement = first
	stopWorker := r.start(nil)
	testenv.Eventually(t, "the worker", func() bool {
		groups, err := r.Admin.DescribeShareGroups(t.Context(), r.config.Group)
		return err == nil && len(groups[r.config.Group].Members) > 0
	})
	stopDirect()
	direct.Sink.Statement = second
	_, err = direct.Open(t.Context())
	refused(t, err, differs)

	stopWorker()
	router, err := direct.Open(t.Context())
	must(t, err)
	router.Close()
	_, err = r.config.Open(t.Context())
	refused(t, err, differs)

	must(t, r.config.Step(t.Context(), 100))
	r.start(nil)
}

func TestJobsThatNeverFinishShutAGate(t *testing.T) {
	r := newRig(t)
	direct, _ := r.route(succeed, 100)
	r.send("stuck", "done")
	r.config.Source, r.config.DrainTimeout = direct.WorkTopic, time.Millisecond
	r.start(func(ctx context.Context, j *work.Job) error {
		if string(j.Key) == "stuck" {
			<-ctx.Done()
		}
		return ctx.Err()
	})
	testenv.Eventually(t, "a shut gate", func() bool {
		p, err := r.config.Progress(t.Context(), work.Gates{MinJobs: 1, MaxP99: time.Second})
		must(t, err)
		return p.Live && !p.Ready && p.Overdue == 1 && slices.ContainsFunc(p.Gates, func(g work.Gate) bool { return g.Name == "overdue_rate" && !g.Open })
	})
}
