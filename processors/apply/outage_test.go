package apply_test

import (
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// applierKinds start each kind of applier on a pipeline's source.
var applierKinds = map[string]func(*stagetest.Pipeline, apply.Config) *stagetest.Running{
	"after a rekey": func(p *stagetest.Pipeline, c apply.Config) *stagetest.Running { return p.Start(p.Rekey(), c) },
	"in place":      startInPlace,
	"no topics": func(p *stagetest.Pipeline, c apply.Config) *stagetest.Running {
		c.InPlace.NoTopics = true
		return startInPlace(p, c)
	},
}

func startInPlace(p *stagetest.Pipeline, c apply.Config) *stagetest.Running {
	c.InPlace.Source, c.InPlace.Start = p.Source, "oldest"
	return p.Start(c)
}

// produceVersions produces those versions of the orders PREFIX0, PREFIX1 and so on.
func produceVersions(p *stagetest.Pipeline, prefix string, orders int, versions ...int) {
	var records []*kgo.Record
	for _, version := range versions {
		for i := range orders {
			records = append(records, p.Event("t", fmt.Sprint(prefix, i), version))
		}
	}
	p.Produce(records...)
}

func isPaused(r *stagetest.Running) bool { return r.Stages[len(r.Stages)-1].Status().Paused != "" }

// outlastGrace returns when a paused applier has probed for longer than a lone event is given.
func outlastGrace(t *testing.T, r *stagetest.Running) {
	t.Helper()
	testenv.Eventually(t, "a pause", func() bool { return isPaused(r) })
	began := time.Now()
	testenv.Eventually(t, "three seconds of probes", func() bool { return time.Since(began) > 3*time.Second })
}

func rejectWhile(down *atomic.Bool, requests *atomic.Int64) func(*http.Request) int {
	return func(*http.Request) int {
		requests.Add(1)
		if down.Load() {
			return http.StatusBadRequest
		}
		return 0
	}
}

func rejectBadOrders(r *http.Request) int {
	if strings.HasPrefix(r.Header.Get("Orderly-Order"), "bad") {
		return http.StatusBadRequest
	}
	return 0
}

func TestAnEndpointThatRejectsEverythingIsWaitedFor(t *testing.T) {
	t.Parallel()
	for name, start := range applierKinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const orders = 400
			p := stagetest.New(t, 2)
			var down atomic.Bool
			var requests atomic.Int64
			e, url := serve(t, rejectWhile(&down, &requests), false)
			produceVersions(p, "o", orders, 1)
			running := start(p, toSink(p, url)).Drain()

			down.Store(true)
			produceVersions(p, "o", orders, 2, 3)
			outlastGrace(t, running)
			before, began := requests.Load(), time.Now()
			testenv.Eventually(t, "more probes", func() bool { return requests.Load() >= before+6 })
			if took := time.Since(began); took < 300*time.Millisecond {
				t.Errorf("six probes took only %s", took)
			}
			down.Store(false)

			running.Drain()
			for i := range orders {
				if got := e.versions(fmt.Sprint("o", i)); got != "1 2 3" {
					t.Fatalf("order %d has the versions %s", i, got)
				}
			}
			if n := running.Count("quarantined"); n != 0 || isPaused(running) {
				t.Errorf("%d events are quarantined, and paused is %t", n, isPaused(running))
			}
		})
	}
}

// linesDatabase returns functions that run a statement, and count the rows of the table lines.
func linesDatabase(t *testing.T, url string) (exec func(string), lines func() int) {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	db, err := sql.Open("pgx", url)
	check(err)
	t.Cleanup(func() { db.Close() })
	exec = func(statement string) {
		_, err := db.Exec(statement)
		check(err)
	}
	lines = func() (n int) {
		check(db.QueryRow("SELECT count(*) FROM lines").Scan(&n))
		return n
	}
	return exec, lines
}

func TestATableThatRejectsEverythingIsWaitedFor(t *testing.T) {
	t.Parallel()
	for name, change := range map[string][2]string{
		"a partition is missing":     {"ALTER TABLE lines DETACH PARTITION rest", "ALTER TABLE lines ATTACH PARTITION rest DEFAULT"},
		"a NOT NULL column is added": {"ALTER TABLE lines ADD shop text NOT NULL", "ALTER TABLE lines DROP shop"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, p := testenv.Postgres(t), stagetest.New(t, 2)
			exec, lines := linesDatabase(t, url)
			exec("CREATE TABLE lines (id text, version int) PARTITION BY LIST (version); CREATE TABLE rest PARTITION OF lines DEFAULT")
			config := toSink(p, url)
			config.Sink.Statement = "INSERT INTO lines VALUES (@order, @version)"
			running := p.Start(p.Rekey(), config)

			exec(change[0])
			produceVersions(p, "o", 150, 1, 2)
			outlastGrace(t, running)
			exec(change[1])

			running.Drain()
			if lines() != 300 || len(p.Quarantine()) != 0 {
				t.Errorf("there are %d lines and %d entries", lines(), len(p.Quarantine()))
			}
		})
	}
}

func TestARunOfBadEventsStarvesNoGoodOne(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	e, url := serve(t, rejectBadOrders, false)
	produceVersions(p, "bad", 300, 1)
	config := toSink(p, url)
	config.Stage.Workers = 4
	running := startInPlace(p, config)
	testenv.Eventually(t, "a pause", func() bool { return isPaused(running) })
	produceVersions(p, "good", 200, 1)
	// Whatever was first tried after the last good event needs one more success to be judged.
	version := 1
	testenv.Eventually(t, "the bad events are quarantined", func() bool {
		if isPaused(running) && e.versions("good199") != "" {
			version++
			p.Produce(p.Event("t", "good0", version))
		}
		return running.Count("quarantined") == 300
	})
	running.Drain()
	for i := range 200 {
		if e.versions(fmt.Sprint("good", i)) == "" {
			t.Fatalf("order %d was not delivered", i)
		}
	}
}

func TestBadOrdersThatFillTheWindowMakeRoom(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	e, url := serve(t, rejectBadOrders, false)
	produceVersions(p, "bad", 4, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10)
	produceVersions(p, "good", 1, 1)
	config := toSink(p, url)
	config.Stage.WindowRecords = 16
	running := startInPlace(p, config).Drain()
	if n := running.Count("quarantined"); e.versions("good0") != "1" || n != 4 {
		t.Errorf("the good order has %q, and %d events are quarantined", e.versions("good0"), n)
	}
}

func TestTheFirstRejectionOfAnOutageIsReplayedByItself(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	var down atomic.Bool
	var requests atomic.Int64
	down.Store(true)
	e, url := serve(t, rejectWhile(&down, &requests), false)
	produceVersions(p, "first", 1, 1, 2)
	running := p.Start(p.Rekey(), toSink(p, url)).Drain()
	if n := len(p.Quarantine()); n != 1 {
		t.Fatalf("a lone rejection left %d entries", n)
	}
	produceVersions(p, "later", 2, 1)
	testenv.Eventually(t, "a pause", func() bool { return isPaused(running) })
	down.Store(false)

	testenv.Eventually(t, "the first order is delivered", func() bool { return e.versions("first0") == "1 2" })
	running.Drain()
	var replays int
	for _, entry := range p.Quarantine() {
		if entry.Repair == formats.Replay {
			replays++
		}
	}
	if replays != 1 || running.Count("quarantined") != 1 {
		t.Errorf("there are %d replays of %d entries", replays, running.Count("quarantined"))
	}
}

func TestALoneOrderGoesOnWhenItsDestinationRecovers(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"after a rekey", "in place"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 1)
			var down atomic.Bool
			var requests atomic.Int64
			down.Store(true)
			e, url := serve(t, rejectWhile(&down, &requests), false)
			produceVersions(p, "o", 1, 1, 2, 3)
			running := applierKinds[name](p, toSink(p, url)).Drain()
			down.Store(false)
			testenv.Eventually(t, "the order", func() bool { return e.versions("o0") == "1 2 3" })
			running.Drain()
			if entries := p.Quarantine(); len(entries) != 2 || entries[1].Repair != formats.Replay || entries[1].ID != entries[0].ID {
				t.Errorf("the quarantine has %+v", entries)
			}
		})
	}
}

func TestABadEventKeepsItsEntryWhenItIsTriedAgain(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	var rejections atomic.Int64
	e, url := serve(t, func(r *http.Request) int {
		if r.Header.Get("Orderly-Order") == "bad0" && r.Header.Get("Orderly-Version") == "1" {
			rejections.Add(1)
			return http.StatusBadRequest
		}
		return 0
	}, false)
	produceVersions(p, "bad", 1, 1, 2)
	running := p.Start(p.Rekey(), toSink(p, url)).Drain()
	before := rejections.Load()
	produceVersions(p, "good", 1, 1)
	testenv.Eventually(t, "another attempt", func() bool { return rejections.Load() > before })
	running.Drain()
	entries := p.Quarantine()
	if len(entries) != 1 || e.versions("bad0") != "" {
		t.Fatalf("the order has %q, and the quarantine %+v", e.versions("bad0"), entries)
	}
	p.Repair(formats.Discard, entries[0])
	testenv.Eventually(t, "the rest of the order", func() bool { return e.versions("bad0") == "2" })
}

func TestTheConnectionsFlagAllowsCleartextCredentials(t *testing.T) {
	var c apply.Config
	c.Stage.Brokers, c.Sink.URL = []string{"127.0.0.1:1"}, "http://shop.example/?token=t"
	stagetest.Refused(t, c.Validate(), "--allow-cleartext-secrets")
	c.Stage.AllowCleartextSecrets = true
	if err := c.Validate(); err != nil {
		t.Error(err)
	}
}

func TestRetryAfterHoldsEveryOrder(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	var busyUntil atomic.Pointer[time.Time]
	var early, served atomic.Int64
	busy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		busyUntil.CompareAndSwap(nil, new(time.Now().Add(3*time.Second)))
		if time.Now().After(*busyUntil.Load()) {
			served.Add(1)
			return
		}
		early.Add(1)
		w.Header().Set("Retry-After", "3")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	t.Cleanup(busy.Close)
	produceVersions(p, "o", 100, 1, 2)
	config := toSink(p, busy.URL)
	config.Stage.Workers = 8
	running := startInPlace(p, config).Drain()
	if early.Load() > 8 || served.Load() != 200 || running.Count("quarantined") != 0 {
		t.Errorf("the busy endpoint got %d requests, and then %d", early.Load(), served.Load())
	}
}

func TestAnOrderWaitsForItsLateParent(t *testing.T) {
	t.Parallel()
	url, p := testenv.Postgres(t), stagetest.New(t, 1)
	exec, lines := linesDatabase(t, url)
	exec("CREATE TABLE parents (id text PRIMARY KEY); CREATE TABLE lines (id text REFERENCES parents); INSERT INTO parents VALUES ('o0'), ('o2')")
	config := toSink(p, url)
	config.Sink.Statement, config.Sink.Retry = "INSERT INTO lines VALUES (@order)", []string{"23503"}
	produceVersions(p, "o", 3, 1, 2)
	running := startInPlace(p, config)
	testenv.Eventually(t, "the other orders", func() bool { return lines() == 4 })
	exec("INSERT INTO parents VALUES ('o1')")
	running.Drain()
	if lines() != 6 || len(p.Quarantine()) != 0 {
		t.Errorf("there are %d lines and %d entries", lines(), len(p.Quarantine()))
	}
}

func TestAnOutageLimitEndsTheWaitAndReplaysAreJudgedAtOnce(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	_, url := serve(t, rejectBadOrders, false)
	produceVersions(p, "bad", 5, 1)
	config := toSink(p, url)
	config.OutageLimit = time.Millisecond
	startInPlace(p, config).Drain().Stop()
	entries := p.Quarantine()
	for _, entry := range entries {
		p.Repair(formats.Replay, entry)
	}
	config.OutageLimit = 0
	if n := startInPlace(p, config).Drain().Count("quarantined"); len(entries) != 5 || n != 5 {
		t.Errorf("%d events were quarantined, and %d again", len(entries), n)
	}
}
