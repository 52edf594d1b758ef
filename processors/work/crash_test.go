package work_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/testenv"
	"github.com/orderly/orderly/test/worktest"
)

func TestMain(m *testing.M) { worktest.Main(m, crashingWorker) }

// crashingWorker ends its process at each poison job. The other jobs outlast it at their first two attempts, so they
// share those crashes.
func crashingWorker() {
	var c work.Config
	c.Brokers, c.Name, c.Group, c.Source = strings.Split(os.Args[1], ","), os.Args[2], os.Args[3], os.Args[4]
	c.Handler = func(ctx context.Context, j *work.Job) error {
		if strings.HasPrefix(string(j.Key), "poison") {
			os.Exit(9)
		} else if j.Attempt <= 2 {
			_ = wait.Sleep(ctx, time.Second)
		}
		return os.WriteFile(filepath.Join(os.Args[5], string(j.Key)), nil, 0o600)
	}
	w, err := c.Open(context.Background())
	if err == nil {
		err = w.Run(context.Background())
	}
	log.Fatal(err)
}

func TestOnlyTheJobsThatCrashTheWorkerAreQuarantined(t *testing.T) {
	r := newRig(t)
	r.send(slices.Concat(numbered("before", 5), []string{"poison1"}, numbered("after", 5), []string{"poison2"})...)
	dir := t.TempDir()
	spawn := func() *worktest.Child {
		return worktest.Spawn(t, strings.Join(r.Conn.Brokers, ","), r.config.Name, r.config.Group, r.config.Source, dir)
	}
	child := spawn()
	var quarantined []string
	testenv.Eventually(t, "every job to end", func() bool {
		if child.Ended() {
			child = spawn()
		}
		quarantined = nil
		for _, entry := range r.quarantine() {
			quarantined = append(quarantined, fmt.Sprintf("%s %s", entry.Record.Key, entry.Reason))
		}
		quarantined = slices.Compact(slices.Sorted(slices.Values(quarantined)))
		done, err := os.ReadDir(dir)
		must(t, err)
		return len(done)+len(quarantined) >= 12
	})
	r.settle()
	if !slices.Equal(quarantined, []string{"poison1 worker_crashed", "poison2 worker_crashed"}) {
		t.Errorf("the quarantine has %v", quarantined)
	}
}
