package work_test

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/testenv"
)

// bothPaths runs a test on a worker and on a migration's direct path. start returns the process's status.
func bothPaths(t *testing.T, test func(r *rig, start func() func() pipeline.Status)) {
	t.Parallel()
	t.Run("worker", func(t *testing.T) {
		r := newRig(t)
		test(r, func() func() pipeline.Status {
			w, err := r.config.Open(t.Context())
			must(t, err)
			r.run(w.Run)
			return w.Status
		})
	})
	t.Run("direct", func(t *testing.T) {
		r := newRig(t)
		test(r, func() func() pipeline.Status {
			r.commit(r.config.Name+"-old", 0)
			router, err := work.RouterConfig{Config: r.config, FromGroup: r.config.Name + "-old"}.Open(t.Context())
			must(t, err)
			r.run(router.Run)
			return router.Status
		})
	})
}

// badJobsGet answers the jobs whose id starts with "bad" with a status.
func badJobsGet(status int) func(*http.Request) int {
	return func(req *http.Request) int {
		if strings.Contains(req.Header.Get("Idempotency-Key"), ":bad") {
			return status
		}
		return http.StatusOK
	}
}

func TestADestinationThatRejectsEverythingIsPausedAndProbed(t *testing.T) {
	bothPaths(t, func(r *rig, start func() func() pipeline.Status) {
		var up atomic.Bool
		r.config.Sink.URL = endpoint(r.t, func(*http.Request) int {
			if up.Load() {
				return http.StatusOK
			}
			return http.StatusBadRequest
		})
		r.send(numbered("j", 300)...)
		status := start()
		testenv.Eventually(r.t, "the pause", func() bool { return strings.Contains(status().Paused, "400") })
		before, since := r.count("", "rejected"), time.Now()
		testenv.Eventually(r.t, "probes for longer than a lone job's grace", func() bool {
			return time.Since(since) > 3*time.Second && r.count("", "rejected") > before+5
		})
		const inFlight = 64
		if probes, most := r.count("", "rejected")-before, inFlight+int(time.Since(since).Seconds()*15); probes > most {
			r.t.Errorf("%d calls during the pause, want at most %d", probes, most)
		}
		up.Store(true)
		r.await("", "done", 300)
		if s := status(); s.State != "running" || s.Paused != "" || len(r.quarantine()) > 0 {
			r.t.Errorf("the status is %+v, with %d jobs quarantined", s, len(r.quarantine()))
		}
	})
}

func TestARequiredColumnQuarantinesNothing(t *testing.T) {
	r := newRig(t)
	r.config.Sink = sink.Config{URL: testenv.Postgres(t), Statement: "INSERT INTO charges (job) VALUES (@key)"}
	db, err := sql.Open("pgx", r.config.Sink.URL)
	must(t, err)
	defer db.Close()
	_, err = db.Exec("CREATE TABLE charges (job text, region text NOT NULL)")
	must(t, err)
	r.send(numbered("j", 200)...)
	w, err := r.config.Open(t.Context())
	must(t, err)
	r.run(w.Run)
	testenv.Eventually(t, "the pause", func() bool { return w.Status().Paused != "" })
	r.await("", "rejected", r.count("", "rejected")+25)
	_, err = db.Exec("ALTER TABLE charges ALTER region DROP NOT NULL")
	must(t, err)
	r.await("", "done", 200)
	var rows int
	must(t, db.QueryRow("SELECT count(*) FROM charges").Scan(&rows))
	if rows != 200 || len(r.quarantine()) > 0 {
		t.Errorf("%d rows, and %d jobs quarantined", rows, len(r.quarantine()))
	}
}

func TestOneRejectedJobIsQuarantined(t *testing.T) {
	bothPaths(t, func(r *rig, start func() func() pipeline.Status) {
		r.config.Sink.URL = endpoint(r.t, badJobsGet(http.StatusBadRequest))
		r.send(slices.Concat(numbered("before", 20), []string{"bad"}, numbered("after", 20))...)
		start()
		r.await("", "done", 40)
		r.awaitQuarantine(1)
		r.send("good")
		r.await("good", "done", 1)
		r.send("bad-and-alone")
		for _, e := range r.awaitQuarantine(2) {
			if e.Reason != reasons.Rejected || !strings.HasPrefix(string(e.Record.Key), "bad") {
				r.t.Errorf("the quarantine has %+v", e)
			}
		}
	})
}

func TestALoneJobIsDoneWhenItsDestinationRecovers(t *testing.T) {
	bothPaths(t, func(r *rig, start func() func() pipeline.Status) {
		var up atomic.Bool
		r.config.Sink.URL = endpoint(r.t, func(*http.Request) int {
			if up.Load() {
				return http.StatusOK
			}
			return http.StatusBadRequest
		})
		r.send("lone")
		start()
		r.awaitQuarantine(1)
		up.Store(true)
		entries := r.awaitQuarantine(2)
		if entries[1].Repair != formats.Replay || entries[1].ID != entries[0].ID || r.count("lone", "done") != 1 {
			r.t.Errorf("the quarantine has %+v after %d successes", entries, r.count("lone", "done"))
		}
	})
}

func TestJobsThatGoOnFailingAreQuarantinedOnAnIdleWorker(t *testing.T) {
	bothPaths(t, func(r *rig, start func() func() pipeline.Status) {
		const bad = 20
		r.config.Backoff, r.config.MaxBackoff = 400*time.Millisecond, 400*time.Millisecond
		r.config.Sink.URL = endpoint(r.t, badJobsGet(http.StatusInternalServerError))
		r.send(numbered("bad", bad)...)
		start()
		for _, id := range numbered("bad", bad) {
			r.await(id, "failed", 1)
		}
		r.send("good")
		r.awaitQuarantine(bad)
		before := r.count("", "failed")
		r.send("later")
		r.await("", "failed", before+bad/2)
		if entries := r.quarantine(); len(entries) != bad {
			r.t.Errorf("after their retrial there are %d entries", len(entries))
		}
	})
}

func TestARunOfBadJobsStarvesNoGoodOnes(t *testing.T) {
	t.Parallel()
	for status, bad := range map[int]int{http.StatusInternalServerError: 300, http.StatusBadRequest: 120} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			bothPaths(t, func(r *rig, start func() func() pipeline.Status) {
				r.config.MaxAttempts, r.config.Backoff, r.config.MaxBackoff = 2, 500*time.Millisecond, time.Second
				r.config.Sink.URL = endpoint(r.t, badJobsGet(status))
				r.send(slices.Concat(numbered("bad", bad), numbered("good", 200))...)
				current := start()
				r.await("", "done", 200)
				testenv.Eventually(r.t, "the bad jobs' quarantine, while others succeed", func() bool {
					r.send("other")
					return current().Counts["quarantined"] >= int64(bad)
				})
			})
		})
	}
}

func TestAProcessThatFailsEveryJobIsNotReady(t *testing.T) {
	bothPaths(t, func(r *rig, start func() func() pipeline.Status) {
		var up atomic.Bool
		r.config.Handler = func(context.Context, *work.Job) error {
			if up.Load() {
				return nil
			}
			return errDown
		}
		r.send("a", "b")
		status := start()
		testenv.Eventually(r.t, "the failures to show", func() bool {
			s := status()
			return s.State == "failing every job: down" && s.Counts["retries"] >= 3
		})
		up.Store(true)
		testenv.Eventually(r.t, "the recovery to show", func() bool {
			s := status()
			return s.State == "running" && s.Counts["records"] == 2
		})
	})
}

func TestALongJobOutlastsTheSinkTimeout(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	for name, config := range map[string]func(*testing.T) sink.Config{
		"http": func(t *testing.T) sink.Config {
			return sink.Config{URL: endpoint(t, func(req *http.Request) int {
				_ = wait.Sleep(req.Context(), 2*timeout)
				return http.StatusOK
			})}
		},
		"sql": func(t *testing.T) sink.Config {
			return sink.Config{URL: "sqlite:" + filepath.Join(t.TempDir(), "db"), Apply: func(ctx context.Context, _ *sql.Tx, _ sink.Event) error {
				return wait.Sleep(ctx, 2*timeout)
			}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.config.Sink = config(t)
			r.config.Sink.Timeout = timeout
			r.send("long")
			r.start(nil)
			r.await("long", "done", 1)
			if r.count("long", "failed") > 0 {
				t.Errorf("the attempts were %+v", r.attempts)
			}
		})
	}
}

func TestSilentHTTPConnectionsAreReplaced(t *testing.T) {
	r := newRig(t)
	const workers = 4
	var warm sync.WaitGroup
	warm.Add(workers)
	var old sync.Map
	r.config.Sink.URL = endpoint(t, func(req *http.Request) int {
		if strings.Contains(req.Header.Get("Idempotency-Key"), ":warm") {
			old.Store(req.RemoteAddr, true)
			warm.Done()
			warm.Wait() // so that each has a connection of its own
		} else if _, silent := old.Load(req.RemoteAddr); silent {
			_, _ = io.Copy(io.Discard, req.Body) // only then does the server notice a close
			<-req.Context().Done()
		}
		return http.StatusOK
	})
	r.config.Workers, r.config.Sink.Timeout, r.config.DrainTimeout = workers, time.Second, time.Second
	r.send(numbered("warm", workers)...)
	r.start(nil)
	r.await("", "done", workers)
	r.send(numbered("j", 20)...)
	r.await("", "done", workers+20)
}
