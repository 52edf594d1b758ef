package work_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	command "github.com/orderly/orderly/cmd/orderly/internal/work"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
	"github.com/orderly/orderly/test/worktest"
)

type orderly struct {
	Work       command.Command   `cmd:""`
	Quarantine repair.Quarantine `cmd:""`
}

func TestMain(m *testing.M) {
	worktest.Main(m, cli.Program[orderly]{Name: "orderly", Command: new(orderly)}.Main)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Nothing but the worker's own keys keeps a charge from being inserted twice.
const (
	schema = `CREATE TABLE charges (invoice text, cents int CONSTRAINT positive CHECK (cents > 0))`
	charge = `INSERT INTO charges SELECT job ->> 'invoice', (job ->> 'cents')::int
		FROM (SELECT @payload::jsonb AS job) j, pg_sleep((job ->> 'seconds')::float)`
	lock = 2 * time.Second
)

type billing struct {
	*testenv.Cluster
	t    *testing.T
	db   *sql.DB
	url  string
	team work.Team
	// source is the old consumer group's topic, and log the file of attempts.
	source, log string
	sent        int
}

func (b *billing) send(n, cents int, slow time.Duration) {
	var records []*kgo.Record
	for range n {
		b.sent++
		value := fmt.Appendf(nil, `{"invoice":"i-%d","cents":%d,"seconds":%v}`, b.sent, cents, slow.Seconds())
		records = append(records, &kgo.Record{Topic: b.source, Key: fmt.Append(nil, b.sent), Value: value})
	}
	b.Produce(records...)
}

func (b *billing) number(query string) (n int) {
	if b.db.QueryRowContext(b.t.Context(), query).Scan(&n) != nil {
		return -1 // a connection from before the outage
	}
	return n
}

// charged waits for a charge for all but so many invoices, and fails if one has two.
func (b *billing) charged(after string, but int) {
	b.t.Helper()
	testenv.Eventually(b.t, "the charges after "+after, func() bool { return b.number(`SELECT count(DISTINCT invoice) FROM charges`) == b.sent-but })
	if n := b.number(`SELECT count(*) FROM charges`); n != b.sent-but {
		b.t.Fatalf("%d charges for %d invoices after %s", n, b.sent-but, after)
	}
	b.t.Logf("%s: one charge for each of %d invoices after %s", time.Now().Format(time.TimeOnly), b.sent-but, after)
}

func (b *billing) flags(args ...string) []string {
	return append(args, "--brokers", strings.Join(b.Conn.Brokers, ","), "--name", b.team.Name)
}

func (b *billing) spawn(args ...string) *worktest.Child {
	return worktest.Spawn(b.t, b.flags(append(args, "--group", b.team.Group, "--sink", b.url, "--sql-statement", charge,
		"--key-field", "invoice", "--workers", "2", "--sql-batch", "10", "--max-backoff", "1s", "--attempt-log", b.log)...)...)
}

func (b *billing) run(status int, args ...string) string {
	b.t.Helper()
	result := stagetest.Command[orderly](b.t, "", b.flags(args...)...)
	if result.Status != status {
		b.t.Fatalf("%v: %+v, want status %d", args, result, status)
	}
	return result.Out
}

func (b *billing) migrate(status int, args ...string) {
	b.t.Helper()
	b.run(status, append(append([]string{"work", "migrate"}, args...), "--group", b.team.Group)...)
}

func (b *billing) progress(what string, cond func(*work.Progress) bool) {
	b.t.Helper()
	testenv.Eventually(b.t, what, func() bool {
		p, err := b.team.Progress(b.t.Context(), work.Gates{})
		return err == nil && cond(p)
	})
}

// route sends single jobs until the router has taken up the percentage.
func (b *billing) route(topic string) {
	before := len(b.Read(topic))
	testenv.Eventually(b.t, "a copy", func() bool {
		b.send(1, 100, 0)
		return len(b.Read(topic)) > before
	})
}

func (b *billing) attempts(outcome string) int {
	text, err := os.ReadFile(b.log)
	must(b.t, err)
	return strings.Count(string(text), `"outcome":"`+outcome+`"`)
}

func (b *billing) quarantined() (entries []repair.Entry) {
	result := stagetest.Command[orderly](b.t, "", b.flags("quarantine", "list", "--json")...)
	must(b.t, json.Unmarshal([]byte(result.Out), &entries))
	return entries
}

// block has the next jobs wait inside their transactions, and calls during once one does.
func (b *billing) block(during func()) {
	tx, err := b.db.BeginTx(b.t.Context(), nil)
	must(b.t, err)
	_, err = tx.Exec(`LOCK TABLE charges`)
	must(b.t, err)
	b.send(100, 100, 0)
	testenv.Eventually(b.t, "a blocked charge", func() bool { return b.number(`SELECT count(*) FROM pg_locks WHERE NOT granted`) > 0 })
	during()
	must(b.t, tx.Rollback())
}

func terminate(t *testing.T, c *worktest.Child) {
	t.Helper()
	must(t, c.Signal(syscall.SIGTERM))
	<-c.Done
	must(t, c.Err)
}

// TestBilling has a long form, with ORDERLY_TEST_LONG=1: a two-minute outage, and brokers that restart.
func TestBilling(t *testing.T) {
	t.Parallel()
	long, outage := os.Getenv("ORDERLY_TEST_LONG") == "1", 2*lock
	if long {
		outage = 2 * time.Minute
	}
	for name, start := range map[string]func(*testing.T, bool) (*testenv.Cluster, []disruption){"embedded": embeddedBrokers, "kafka": realBrokers} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			postgres := testenv.OwnPostgres(t)
			cluster, disruptions := start(t, long)
			b := newBilling(t, cluster, postgres.URL())
			copies := b.team.Stage() + "-jobs"
			if cluster.Real && !long {
				// A killed member keeps its partitions for the shared cluster's 45 s session, unless all share one.
				cluster.CreateTopic(copies, 1, nil)
			}
			worker := func() *worktest.Child { return b.spawn("work", "--source", copies) }

			router := b.spawn("work", "migrate", "run", "--source", b.source, "--from-group", b.team.Name+"-old")
			b.send(100, 100, 0)
			b.charged("the takeover", 0)
			first := worker()
			b.migrate(cli.Done, "step", "30")
			b.migrate(cli.Findings, "step", "100")
			b.route(copies)
			b.send(600, 100, 0)
			b.charged("30%", 0)
			b.progress("open gates", func(p *work.Progress) bool {
				return p.Paths[work.Shared].Done >= 100 && p.Paths[work.Direct].Done >= 300
			})
			b.migrate(cli.Done, "step", "100", "--max-p99", "2m", "--max-error-rate", "0.5", "--max-duplicate-rate", "0.5")
			terminate(t, router)
			router = b.spawn("work", "migrate", "run", "--source", b.source, "--from-group", b.team.Name+"-old")

			b.block(first.Crash)
			first, second := worker(), worker()
			b.charged("a crash", 0)

			b.send(1, 100, 2*lock)
			b.send(50, 100, 0)
			b.charged("a job slower than the lock", 0)

			b.send(3, -1, 0)
			b.send(50, 100, 0)
			for round := range 3 {
				testenv.Eventually(t, "three more rejects", func() bool { return b.attempts("rejected") >= 3*(round+1) && len(b.quarantined()) == 3 })
				if round == 2 {
					b.charged("repeated rejects", 3)
					_, err := b.db.Exec(`ALTER TABLE charges DROP CONSTRAINT positive`)
					must(t, err)
				}
				b.run(cli.Done, "quarantine", "replay", "--reason", "sink_rejected", "--wait", "0")
			}
			b.charged("the replay", 0)

			must(t, postgres.Stop())
			b.send(300, 100, 0)
			failures := b.attempts("failed")
			must(t, wait.Sleep(t.Context(), outage))
			if b.attempts("failed") == failures {
				t.Error("no job met the outage")
			}
			must(t, postgres.Start(t.Context()))
			b.charged("an outage", 0)

			for _, d := range disruptions {
				b.block(func() { d.do(b.team.Group) })
				b.send(100, 100, 0)
				b.charged(d.name, 0)
			}
			worktest.Settle(t, cluster, b.team, copies)

			b.block(func() {
				first.Crash()
				second.Crash()
			})
			b.migrate(cli.Done, "rollback")
			b.send(100, 100, 0)
			b.charged("the rollback", 0)
			b.progress("no pending copies", func(p *work.Progress) bool { return p.Pending == 0 })
			late := worker()
			worktest.Settle(t, cluster, b.team, copies)
			terminate(t, late)
			terminate(t, router)
			b.charged("a worker that ran what was taken back", 0)

			if entries := b.quarantined(); len(entries) > 0 || b.attempts("duplicate") == 0 {
				t.Errorf("%d duplicates were suppressed, and the quarantine has %+v", b.attempts("duplicate"), entries)
			}
			other, err := cluster.Admin.FetchOffsets(context.Background(), b.team.Name+"-other")
			must(t, err)
			if at, _ := other.Lookup(b.source, 0); at.At != 0 || len(b.Read(b.source)) != b.sent {
				t.Errorf("another group is at %+v, in a source of %d records", at, len(b.Read(b.source)))
			}
		})
	}
}

func newBilling(t *testing.T, c *testenv.Cluster, url string) *billing {
	b := &billing{Cluster: c, t: t, url: url, log: filepath.Join(t.TempDir(), "attempts")}
	b.team.Config, b.team.Name = c.Conn, c.Name("billing")
	b.team.Group, b.source = b.team.Name+"-new", b.team.Name+".jobs"
	var err error
	b.db, err = sql.Open("pgx", url)
	must(t, err)
	t.Cleanup(func() { b.db.Close() })
	_, err = b.db.Exec(schema)
	must(t, err)
	c.CreateTopic(b.source, 3, nil)
	for _, group := range []string{"-old", "-other"} {
		testenv.Eventually(t, "a commit", func() bool {
			return c.Admin.CommitAllOffsets(t.Context(), b.team.Name+group, kafka.Offsets{b.source: {0: 0, 1: 0, 2: 0}}.Admin()) == nil
		})
	}
	worktest.SetGroup(t, c, b.team.Group, "share.record.lock.duration.ms", fmt.Sprint(lock.Milliseconds()))
	return b
}
