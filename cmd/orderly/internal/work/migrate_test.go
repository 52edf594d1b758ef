package work_test

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
	"github.com/orderly/orderly/test/worktest"
)

func TestKilledWorkersShutEveryGate(t *testing.T) {
	t.Parallel()
	c := testenv.Kafka(t)
	q, flags := queue(c)
	q.Config = c.Conn
	team, sink := flags[:len(flags)-2], []string{"--sink", "sqlite:" + filepath.Join(t.TempDir(), "db")}
	testenv.Eventually(t, "a commit", func() bool {
		return c.Admin.CommitAllOffsets(t.Context(), q.Name+"-old", kafka.Offsets{q.Source: {0: 0}}.Admin()) == nil
	})
	worktest.Spawn(t, slices.Concat([]string{"work", "migrate", "run", "--from-group", q.Name + "-old"}, sink, flags)...)
	testenv.Eventually(t, "the migration", func() bool {
		topics, err := c.Admin.ListTopics(t.Context())
		return err == nil && topics.Has(q.Stage()+"-jobs")
	})
	worker := worktest.Spawn(t, slices.Concat([]string{"work", "--source", q.Stage() + "-jobs"}, sink, team)...)
	migrate := func(args ...string) stagetest.Result {
		return stagetest.Command[orderly](t, "", slices.Concat([]string{"work", "migrate"}, args, team, []string{"--min-jobs", "1", "--max-p99", "2m", "--json"})...)
	}
	testenv.Eventually(t, "the first step", func() bool { return migrate("step", "90").Status == cli.Done })
	testenv.Eventually(t, "open gates", func() bool {
		c.Produce(&kgo.Record{Topic: q.Source, Value: []byte(`{}`)})
		return migrate("status").Status == cli.Done
	})

	worker.Crash()
	result := migrate("step", "100")
	var p work.Progress
	must(t, json.Unmarshal([]byte(result.Out), &p))
	if result.Status != cli.Findings || p.Ready || p.Percent != 90 || slices.ContainsFunc(p.Gates, func(g work.Gate) bool { return g.Open }) {
		t.Errorf("with no worker, the step ended with %+v", result)
	}
}
