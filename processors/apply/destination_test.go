package apply_test

import (
	"database/sql"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// notebook is a SQLite file to which a statement appends each event's note.
type notebook struct {
	*stagetest.Pipeline
	path string
}

func newNotebook(t *testing.T) notebook {
	t.Parallel()
	n := notebook{stagetest.New(t, 1), filepath.Join(t.TempDir(), "db")}
	n.query("CREATE TABLE notes (note TEXT CHECK (note <> 'bad')); SELECT ''")
	return n
}

func (n notebook) query(statement string) (result string) {
	n.T.Helper()
	db, err := sql.Open("sqlite", n.path+"?_pragma=busy_timeout(10000)")
	succeed(n.T, err)
	defer db.Close()
	succeed(n.T, db.QueryRow(statement).Scan(&result))
	return result
}

func (n notebook) notes() string {
	return n.query("SELECT coalesce(group_concat(note, ' '), '') FROM (SELECT note FROM notes ORDER BY rowid)")
}

// backUp returns a copy of the file at another path.
func (n notebook) backUp() notebook {
	copied := notebook{n.Pipeline, filepath.Join(n.T.TempDir(), "db")}
	n.query("VACUUM INTO '" + copied.path + "'; SELECT ''")
	return copied
}

func (n notebook) applier(inPlace bool) apply.Config {
	config := toSink(n.Pipeline, "sqlite:"+n.path)
	config.Sink.Statement = "INSERT INTO notes VALUES (@payload ->> 'note')"
	if inPlace {
		config.InPlace.Source, config.InPlace.Start = n.Source, "oldest"
	}
	return config
}

func (n notebook) start(inPlace bool) *stagetest.Running {
	if inPlace {
		return n.Start(n.applier(true))
	}
	return n.Start(n.Rekey(), n.applier(false))
}

func command[T any](p *stagetest.Pipeline, args ...string) {
	p.T.Helper()
	if got := stagetest.Command[T](p.T, "", append(args, p.Flags()...)...); got.Status != 0 {
		p.T.Fatalf("%v: %+v", args, got)
	}
}

func inPlaceOrNot(t *testing.T, test func(n notebook, inPlace bool)) {
	t.Parallel()
	t.Run("rekey", func(t *testing.T) { test(newNotebook(t), false) })
	t.Run("in place", func(t *testing.T) { test(newNotebook(t), true) })
}

func TestARestoredBackupGetsWhatWasDeliveredAndNothingElse(t *testing.T) {
	inPlaceOrNot(t, func(n notebook, inPlace bool) {
		n.Produce(noted(n.Pipeline, "o", "1", "one"))
		running := n.start(inPlace).Drain()
		backup := n.backUp()
		n.Produce(noted(n.Pipeline, "o", "3", "three"), noted(n.Pipeline, "o", "2", "bad"), noted(n.Pipeline, "o", "1", "one"))
		running.Drain()
		corrected := filepath.Join(n.T.TempDir(), "event")
		succeed(n.T, os.WriteFile(corrected, noted(n.Pipeline, "o", "2", "two").Value, 0o600))
		command[tooltest.Quarantine](n.Pipeline, "replay", "--order", "o", "--payload", corrected)
		n.Produce(noted(n.Pipeline, "o", "4", "four"), noted(n.Pipeline, "o", "5", "bad"), noted(n.Pipeline, "o", "6", "parked"))
		running.Drain().Stop()

		for range 2 {
			backup.start(inPlace).Drain().Stop()
			if got := backup.notes(); got != "one two three four" {
				n.T.Fatalf("the backup has %q, and the lost database had %q", got, n.notes())
			}
		}
	})
}

func TestARestoredBackupDoesNotGetWhatWasErased(t *testing.T) {
	inPlaceOrNot(t, func(n notebook, inPlace bool) {
		running := n.start(inPlace).Drain()
		backup := n.backUp()
		n.Produce(noted(n.Pipeline, "erased", "1", "one"), noted(n.Pipeline, "kept", "1", "two"))
		running.Drain()
		command[tooltest.Erase](n.Pipeline, "--tenant", "t", "--order", "erased", "--yes")
		running.Stop()
		backup.start(inPlace).Drain().Stop()
		if got := backup.notes(); got != "two" {
			n.T.Fatalf("the backup has %q", got)
		}
	})
}

func TestABackupWhoseEventsAreGoneStopsTheApplier(t *testing.T) {
	inPlaceOrNot(t, func(n notebook, inPlace bool) {
		running := n.start(inPlace).Drain()
		backup := n.backUp()
		n.Produce(noted(n.Pipeline, "o", "1", "one"), noted(n.Pipeline, "o", "2", "two"))
		running.Drain().Stop()
		gone := map[bool]string{true: n.Source, false: topology.JournalTopic(topology.ApplyGroup(n.Config.Name, "main"))}[inPlace]
		deleteBefore(n.Pipeline, gone, 1)
		n.Produce(noted(n.Pipeline, "o", "3", "three"))
		backup.start(inPlace).Failure("cannot be caught up", gone)
		if got := backup.notes(); got != "" {
			n.T.Errorf("the backup got %q", got)
		}
		accepting := backup.applier(inPlace)
		accepting.AcceptLoss = true
		if !inPlace {
			n.Start(n.Rekey()).Drain()
		}
		if n.Start(accepting).Drain(); backup.notes() != "two three" {
			n.T.Errorf("with the loss accepted, the backup got %q", backup.notes())
		}
	})
}

func TestAMovedDatabaseRunsNoStatementAgainAndAnotherIsRefused(t *testing.T) {
	n := newNotebook(t)
	empty := n.backUp()
	n.Produce(noted(n.Pipeline, "o", "1", "one"))
	n.start(false).Drain().Stop()
	refusedToOpen(t, empty.applier(false), "would miss those events")
	moved := n.backUp()
	second := moved.applier(false)
	second.ID = "two"
	refusedToOpen(t, second, "twice for each event")
	n.Produce(noted(n.Pipeline, "o", "2", "two"))
	moved.start(false).Drain()
	if moved.notes() != "one two" {
		t.Errorf("the notes are %q", moved.notes())
	}
}

func TestAfterAResetOldRowsAreRefusedUntilShared(t *testing.T) {
	n := newNotebook(t)
	n.Produce(noted(n.Pipeline, "o", "1", "one"))
	latest := toSink(n.Pipeline, "sqlite:"+n.path)
	latest.ID = "latest"
	n.Start(n.Rekey(), n.applier(false), latest).Drain().Stop()
	n.Produce(noted(n.Pipeline, "o", "2", "two"))
	for _, reset := range [][]string{{"--applier", "main"}, {"--applier", "latest"}} {
		command[tooltest.Reset](n.Pipeline, append(reset, "--yes")...)
	}
	other := n.applier(false)
	other.Sink.Statement = "INSERT INTO notes VALUES (@order)"
	for _, applier := range []apply.Config{n.applier(false), other, latest} {
		refusedToOpen(t, applier, "before a reset", "--share")
	}
	shared := n.applier(false)
	shared.Sink.Share = true
	n.Start(n.Rekey(), shared).Drain()
	if n.notes() != "one two" {
		t.Errorf("the notes are %q", n.notes())
	}
}

// reliefThenCure has a relief deliver order o beyond its commit, hands back, and runs the cure.
func reliefThenCure(p *stagetest.Pipeline, to apply.Config, delivered func() bool, mend func()) {
	old := p.Config.Name + "-old"
	commit(p, old, p.Source, 0)
	p.Produce(noted(p, "stuck", "1", "bad"), noted(p, "o", "1", "one"))
	first := to
	first.Stage.Name += "-relief"
	first.Stage.DrainTimeout = 1e8
	first.InPlace.Source, first.InPlace.Start, first.InPlace.NoTopics = p.Source, "group:"+old, true
	running := p.Start(first)
	testenv.Eventually(p.T, "the relief delivers", delivered)
	running.Stop()
	args := []string{"--brokers", strings.Join(p.Conn.Brokers, ","), "--name", first.Stage.Name, "--group", old, "--source", p.Source}
	if got := stagetest.Command[tooltest.Handback](p.T, "", args...); got.Status != 0 {
		p.T.Fatalf("handback: %+v", got)
	}
	mend()
	cure := p.Rekey()
	cure.Events.Start = "group:" + old
	p.Start(cure, to).Drain()
}

func TestAReliefAndItsCureRunAStatementOnce(t *testing.T) {
	n := newNotebook(t)
	reliefThenCure(n.Pipeline, n.applier(false), func() bool { return n.notes() == "one" }, func() {
		n.query("ALTER TABLE notes RENAME TO old; CREATE TABLE notes AS SELECT * FROM old; SELECT ''")
	})
	if got := n.notes(); got != "one bad" {
		t.Errorf("the notes are %q", got)
	}
}

func (e *endpoint) counts() []int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Sorted(maps.Values(e.calls))
}

func TestAReliefAndItsCureSendOneKey(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	var mended atomic.Bool
	e, url := serve(t, func(r *http.Request) int {
		if r.Header.Get("Orderly-Order") == "stuck" && !mended.Load() {
			return http.StatusConflict
		}
		return 0
	}, false)
	reliefThenCure(p, toSink(p, url), func() bool { return e.versions("o") == "1" }, func() { mended.Store(true) })
	if e.versions("o") != "1" || !slices.Equal(e.counts(), []int{1, 2}) {
		t.Errorf("applied %q, with the calls %v", e.versions("o"), e.counts())
	}
}

func TestEachEndpointHasItsOwnKeysAndKeepsThem(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	e, url := serve(t, func(*http.Request) int { return 0 }, false)
	to := func(id, path string) apply.Config {
		config := toSink(p, url+path)
		config.ID = id
		return config
	}
	p.Produce(p.Event("t", "o", 1))
	p.Start(p.Rekey(), to("bill", "/bill?country_code=de"), to("ship", "/ship")).Drain().Stop()
	if e.versions("o") != "1 1" {
		t.Fatalf("two effects gave %q", e.versions("o"))
	}
	refusedToOpen(t, to("again", "/ship"), "every event twice", "--share")
	refusedToOpen(t, to("bill", "/bill?country_code=fr"), "--moved")

	moved := to("bill", "/v2/bill")
	moved.Moved = true
	p.Start(moved).Drain().Stop()
	command[tooltest.Reset](p, "--yes")
	p.Start(p.Rekey(), to("bill", "/v2/bill"), to("ship", "/ship")).Drain().Stop()
	if e.versions("o") != "1 1" || !slices.Equal(e.counts(), []int{2, 2}) {
		t.Errorf("after a move and a reset: applied %q, with the calls %v", e.versions("o"), e.counts())
	}
}

// relieve runs an in-place relief for the old group, and returns a function that hands back and stops it.
func relieve(p *stagetest.Pipeline, to apply.Config) (running *stagetest.Running, handBack func()) {
	old := p.Config.Name + "-old"
	to.Stage.Name += "-relief"
	to.InPlace.Source, to.InPlace.Start = p.Source, "group:"+old
	running = p.Start(to).Drain()
	return running, func() {
		args := []string{"--brokers", strings.Join(p.Conn.Brokers, ","), "--name", to.Stage.Name, "--group", old, "--repeat"}
		if got := stagetest.Command[tooltest.Handback](p.T, "", args...); got.Status != 0 {
			p.T.Fatalf("handback: %+v", got)
		}
		running.Stop()
	}
}

func startCure(p *stagetest.Pipeline) *stagetest.Running {
	cure := p.Rekey()
	cure.Events.Start = "group:" + p.Config.Name + "-old"
	return p.Start(cure).Drain()
}

func TestACureCatchesUpWhatItsReliefDelivered(t *testing.T) {
	n := newNotebook(t)
	commit(n.Pipeline, n.Config.Name+"-old", n.Source, 0)
	n.Produce(noted(n.Pipeline, "o", "1", "one"))
	running, handBack := relieve(n.Pipeline, n.applier(false))
	backup := n.backUp()
	n.Produce(noted(n.Pipeline, "o", "2", "two"))
	running.Drain()
	handBack()
	n.Produce(noted(n.Pipeline, "o", "3", "three"))
	startCure(n.Pipeline)
	cure := backup.applier(false)
	cure.Sink.Statement = "INSERT INTO notes (note) VALUES (@payload ->> 'note')"
	refusedToOpen(t, cure, "ran another statement", "--share")
	cure.Sink.Share = true
	if n.Start(cure).Drain(); backup.notes() != "one two three" {
		t.Errorf("the notes are %q", backup.notes())
	}
}

func TestACureTakesTheKeysOfAReliefThatHasMoved(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	e, url := serve(t, func(*http.Request) int { return 0 }, false)
	commit(p, p.Config.Name+"-old", p.Source, 0)
	p.Produce(p.Event("t", "held", 2), p.Event("t", "o", 1))
	first, _ := relieve(p, toSink(p, url+"/v1"))
	first.Stop()
	moved := toSink(p, url+"/v2")
	moved.Moved = true
	_, handBack := relieve(p, moved)
	handBack()
	startCure(p)
	if p.Start(toSink(p, url+"/v2")).Drain(); !slices.Equal(e.counts(), []int{2}) {
		t.Errorf("one event had the calls %v", e.counts())
	}
}

func TestRowsThatWereReadWithOtherSelectorsCannotBeShared(t *testing.T) {
	n := newNotebook(t)
	n.Produce(noted(n.Pipeline, "o", "1", "one"))
	n.start(true).Drain().Stop()
	command[tooltest.Reset](n.Pipeline, "--yes")
	other := n.applier(true)
	other.Sink.Share, other.InPlace.EventIDField = true, "note"
	refusedToOpen(t, other, "other selectors", "--event-id-field event_id")
	reworded := n.applier(true)
	reworded.Sink.Table, reworded.Sink.Statement = "again", "INSERT INTO notes (note) VALUES (@payload ->> 'note')"
	refusedToOpen(t, reworded, "before a reset")
}

func TestARefusedStartLocksNoOtherOut(t *testing.T) {
	n := newNotebook(t)
	n.Produce(noted(n.Pipeline, "o", "1", "one"))
	plain := n.applier(true)
	plain.InPlace.NoTopics = true
	n.Start(plain).Drain().Stop()
	refusedToOpen(t, n.applier(true), "has run with --no-topics")
	n.Produce(noted(n.Pipeline, "o", "2", "two"))
	if n.Start(plain).Drain(); n.notes() != "one two" {
		t.Errorf("the notes are %q", n.notes())
	}
}
