package work_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// shop is a database in which a job that runs twice leaves two charges. It declines the jobs named bad.
type shop struct {
	*sql.DB
	r    *rig
	path string
}

func newShop(r *rig) *shop {
	s := &shop{r: r, path: filepath.Join(r.t.TempDir(), "shop.db")}
	r.config.Sink = sink.Config{URL: "sqlite:" + s.path, Statement: "INSERT INTO charges VALUES (CAST(@payload AS text))"}
	driver, source := "sqlite", "file:"+s.path+"?_pragma=busy_timeout(30000)&_txlock=immediate"
	if os.Getenv("ORDERLY_TEST_POSTGRES") != "" {
		driver, source = "pgx", testenv.Postgres(r.t)
		r.config.Sink.URL = source
	}
	var err error
	s.DB, err = sql.Open(driver, source)
	must(r.t, err)
	r.t.Cleanup(func() { s.Close() })
	s.exec(`CREATE TABLE charges (job text CHECK (job NOT LIKE '%"bad%'))`)
	return s
}

func (s *shop) exec(statements ...string) {
	s.r.t.Helper()
	tx, err := s.Begin()
	must(s.r.t, err)
	for _, statement := range statements {
		_, err := tx.Exec(statement)
		must(s.r.t, err)
	}
	must(s.r.t, tx.Commit())
}

func (s *shop) number(query string) (n int) {
	must(s.r.t, s.QueryRow(query).Scan(&n))
	return n
}

// backUp returns what puts the database back as it is now, as a restore or a lossy failover would.
func (s *shop) backUp() (restore func()) {
	var save, load []string
	for i, table := range []string{"orderly__positions", "charges", `"orderly_` + s.r.config.Name + `_applied"`} {
		save = append(save, fmt.Sprintf("CREATE TABLE backup%d AS SELECT * FROM %s", i, table))
		load = append(load, "DELETE FROM "+table, fmt.Sprintf("INSERT INTO %s SELECT * FROM backup%d", table, i))
	}
	s.exec(save...)
	return func() { s.exec(load...) }
}

func (s *shop) awaitSafe(offset int) {
	testenv.Eventually(s.r.t, "the position", func() bool { return s.number("SELECT coalesce(max(safe), 0) FROM orderly__positions") >= offset })
}

func (s *shop) charged(want int) {
	s.r.t.Helper()
	testenv.Eventually(s.r.t, "the charges", func() bool { return s.number("SELECT count(DISTINCT job) FROM charges") >= want })
	if n := s.number("SELECT count(*) FROM charges"); n != want {
		s.r.t.Fatalf("%d charges, want %d", n, want)
	}
}

func TestARestoredDatabaseIsCaughtUpWhileJobsRun(t *testing.T) {
	bothPaths(t, func(r *rig, start func() func() pipeline.Status) {
		s := newShop(r)
		start()
		r.send(numbered("early", 50)...)
		s.awaitSafe(50)
		restore := s.backUp()
		r.send(numbered("lost", 50)...)
		s.awaitSafe(100)
		restore()
		r.send(numbered("late", 50)...)
		s.charged(150)
		if r.count("early0", "duplicate") > 0 || len(r.quarantine()) > 0 {
			r.t.Errorf("jobs from before the backup ran again, or some were quarantined: %+v", r.attempts)
		}
	})
}

func TestACatchUpKeepsWhatOperatorsDecided(t *testing.T) {
	r := newRig(t)
	s := newShop(r)
	r.config.Start = "newest"
	r.send("before the start")
	stop := r.start(nil)
	restore := s.backUp()
	r.send("bad-corrected", "bad-discarded")
	testenv.Eventually(t, "the quarantine", func() bool {
		r.send(fmt.Sprint("good", len(r.Read(r.config.Source))))
		return len(r.quarantine()) == 2
	})
	for _, e := range r.quarantine() {
		if string(e.Record.Key) == "bad-discarded" {
			r.repair(formats.Discard, e)
		} else {
			e.Record.Value = []byte(`{"corrected":true}`)
			r.repair(formats.Replay, e)
		}
	}
	want := len(r.Read(r.config.Source)) - 2
	s.charged(want)
	r.settle()
	stop()
	r.send("skipped")
	must(t, r.config.Seek(t.Context(), r.config.Source, "newest"))

	restore()
	s.exec("ALTER TABLE charges RENAME TO strict", "CREATE TABLE charges (job text)")
	r.start(nil)
	r.settle()
	s.charged(want)
	if s.number(`SELECT count(*) FROM charges WHERE job NOT LIKE '%good%'`) != 1 {
		t.Errorf("the attempts were %+v", r.attempts)
	}
}

func TestADatabaseThatCannotBeCaughtUpStopsTheWorker(t *testing.T) {
	r := newRig(t)
	s := newShop(r)
	stop := r.start(nil)
	restore := s.backUp()
	r.send("gone", "kept")
	s.charged(2)
	stop()
	deleted, err := r.Admin.DeleteRecords(t.Context(), kafka.Offsets{r.config.Source: {0: 1}}.Admin())
	must(t, err)
	must(t, deleted.Error())
	restore()
	_, err = r.config.Open(t.Context())
	refused(t, err, "1 offsets of "+r.config.Source+"/0, from 0 on, are gone")
	r.config.AcceptLoss = true
	r.start(nil)
	s.charged(1)
}

func TestADatabaseIsKnownByItsRecordAndNotItsAddress(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"sink", "ledger"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			url := &r.config.Sink.URL
			var calls atomic.Int64
			if name == "ledger" {
				url = &r.config.Ledger
				r.config.Sink.URL = endpoint(t, func(*http.Request) int {
					calls.Add(1)
					return http.StatusOK
				})
			}
			first, moved := filepath.Join(t.TempDir(), "db"), filepath.Join(t.TempDir(), "db")
			*url = "sqlite:" + first
			stop := r.start(nil)
			r.send("j")
			r.await("j", "done", 1)
			stop()

			must(t, os.Rename(first, moved))
			_, err := r.config.Open(t.Context())
			refused(t, err, "the destination is gone")

			*url = "sqlite:" + moved
			stop = r.start(nil)
			r.send("j")
			r.await("j", "duplicate", 1)
			stop()
			if calls.Load() > 1 {
				t.Errorf("%d calls", calls.Load())
			}
		})
	}
}

func TestALedgerThatIsBehindRepeatsNoCall(t *testing.T) {
	r := newRig(t)
	s := newShop(r)
	r.config.Ledger, r.config.Sink = r.config.Sink.URL, sink.Config{}
	var calls atomic.Int64
	r.start(func(context.Context, *work.Job) error {
		calls.Add(1)
		return nil
	})
	restore := s.backUp()
	r.send("forgotten")
	s.awaitSafe(1)
	restore()
	r.send("next")
	s.awaitSafe(2)
	r.settle()
	if calls.Load() != 2 {
		t.Errorf("%d calls for two jobs", calls.Load())
	}
}

func TestASecondGroupRunsAStatementOnlyWhenToldToShare(t *testing.T) {
	r := newRig(t)
	s := newShop(r)
	stop := r.start(nil)
	r.send("first")
	s.charged(1)
	stop()
	r.config.Group += "2"
	_, err := r.config.Open(t.Context())
	refused(t, err, "--share")

	r.config.Sink.Share = true
	r.start(nil)
	r.send("second")
	r.settle()
	s.charged(2)
}

func TestAGroupOfStoredFormat1GoesOnWithItsKeys(t *testing.T) {
	r := newRig(t)
	s := newShop(r)
	ledger := r.config.Sink.URL
	keys := make(chan string, 2)
	r.config.Ledger, r.config.Sink = ledger, sink.Config{URL: endpoint(t, func(req *http.Request) int {
		keys <- req.Header.Get("Idempotency-Key")
		return http.StatusOK
	})}
	// That format had no owner in the database, and only these fields in Kafka.
	old, err := sink.New(r.config.Sink)
	must(t, err)
	old, err = sink.Config{}.WithLedger(old, ledger)
	must(t, err)
	_, err = old.Open(t.Context(), sink.Stream{Pipeline: r.config.Name, Applier: r.config.Group, Jobs: true})
	must(t, errors.Join(err, old.Write(t.Context(), []sink.Event{{Key: r.config.Group + ":old"}}), old.Close()))
	<-keys
	settings := catalog.SettingsTopic(r.config.Name)
	r.CreateTopic(settings, 1, catalog.Kept())
	r.Produce(&kgo.Record{Topic: settings, Key: []byte(catalog.StageKey(r.config.Stage(), "boundary")), Value: fmt.Appendf(nil,
		`{"format":1,"revision":1,"value":{"key_fields":["id"],"sink":%q,"ledger":%q}}`, r.config.Sink.Destination(), sink.Config{URL: ledger}.Destination())})

	r.send("old", "new")
	r.start(nil)
	r.await("old", "duplicate", 1)
	if key := <-keys; key != r.config.Group+":new" || s.number("SELECT count(*) FROM orderly__owners") != 1 {
		t.Errorf("the key is %s", key)
	}
}

func TestAWorkerStopsWhenItsTableVanishes(t *testing.T) {
	r := newRig(t)
	s := newShop(r)
	w, err := r.config.Open(t.Context())
	must(t, err)
	s.exec(`DROP TABLE "orderly_` + r.config.Name + `_applied"`)
	if err := w.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "the destination is gone") {
		t.Errorf("the worker ended with %v", err)
	}
}

func TestAfterAResetAnEmptyDatabaseGetsEveryJob(t *testing.T) {
	r := newRig(t)
	first := newShop(r)
	stop := r.start(nil)
	r.send("a", "b")
	first.charged(2)
	r.settle()
	stop()
	testenv.Eventually(t, "the reset", func() bool {
		return stagetest.Command[tooltest.Reset](t, "", "--brokers", strings.Join(r.Conn.Brokers, ","), "--name", r.config.Name, "--yes").Status == 0
	})
	_, err := r.config.Open(t.Context())
	refused(t, err, "before a reset")
	empty := newShop(r)
	r.send("c")
	r.start(nil)
	empty.charged(3)
}
