package replay_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/internal/replay"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

type commands struct {
	Replay     replay.Command    `cmd:""`
	Quarantine repair.Quarantine `cmd:""`
}

// rig is a pipeline with one applier.
type rig struct {
	*stagetest.Pipeline
	to      apply.Config
	running *stagetest.Running
	db      *sql.DB
}

// bothWays runs a test after the rekey and in place.
func bothWays(t *testing.T, test func(t *testing.T, r *rig)) {
	t.Parallel()
	for _, way := range []string{"rekey", "in_place"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			if way == "in_place" {
				r.to.InPlace.Config = r.Rekey().Events
			}
			test(t, r)
		})
	}
}

func newRig(t *testing.T) *rig {
	p := stagetest.New(t, 3)
	return &rig{Pipeline: p, to: apply.Config{Stage: p.Config}}
}

func (r *rig) start() {
	if r.to.InPlace.Source == "" {
		r.running = r.Start(r.Rekey(), r.to)
	} else {
		r.running = r.Start(r.to)
	}
}

// event returns one whose timestamp is some minutes ago.
func (r *rig) event(tenant, order string, version, minutesAgo int, fields string) *kgo.Record {
	record := r.Raw(tenant, fmt.Sprintf(`{"tenant_id":%q,"order_id":%q,"version":%d%s}`, tenant, order, version, fields))
	record.Timestamp = time.Now().Add(-time.Duration(minutesAgo) * time.Minute)
	return record
}

// shop starts the stages on three orders, whose versions are 50, 30 and 10 minutes old. One has them out of order,
// and with a duplicate.
func (r *rig) shop() {
	event := func(tenant, order string, version int) *kgo.Record {
		return r.event(tenant, order, version, 70-20*version, fmt.Sprintf(`,"f%d":"%s%[1]d"`, version, order))
	}
	r.Produce(event("acme", "a", 1), event("acme", "b", 2), event("acme", "b", 1), event("zeta", "c", 1), event("acme", "a", 2),
		event("acme", "b", 2), event("zeta", "c", 2), event("acme", "a", 3), event("acme", "b", 3), event("zeta", "c", 3))
	r.start()
	r.running.Drain()
}

func (r *rig) command(stdin string, args ...string) stagetest.Result {
	return stagetest.Command[commands](r.T, stdin, append(args, r.Flags()...)...)
}

// replay runs the command, and checks its status and the phrases of its answer.
func (r *rig) replay(status int, flags string, phrases ...string) {
	r.T.Helper()
	if !strings.Contains(flags, "--applier") {
		flags = "--applier main " + flags
	}
	result := r.command("", strings.Fields("replay "+flags)...)
	lacks := func(phrase string) bool { return !strings.Contains(result.Out+result.Err, phrase) }
	if result.Status != status || slices.ContainsFunc(phrases, lacks) {
		r.T.Fatalf("replay %s: %+v; want status %d and %q", flags, result, status, phrases)
	}
}

func (r *rig) audit() *audit.Report {
	r.T.Helper()
	report, err := audit.Run(r.T.Context(), audit.Config{Address: r.Config.Address, Sink: sink.Config{URL: r.to.Sink.URL, Table: r.to.Sink.Table}})
	if err != nil {
		r.T.Fatal(err)
	}
	return report
}

func (r *rig) wantClean(clean bool) {
	r.T.Helper()
	if report := r.audit(); report.Clean != clean {
		text, _ := json.Marshal(report)
		r.T.Fatalf("clean is not %v: %s", clean, text)
	}
}

func (r *rig) database(driver string) {
	var err error
	switch driver {
	case "mysql":
		r.to.Sink.URL = testenv.MySQL(r.T)
		r.db = testenv.OpenMySQL(r.T, r.to.Sink.URL)
	case "pgx":
		r.to.Sink.URL = testenv.Postgres(r.T)
		r.db, err = sql.Open(driver, r.to.Sink.URL)
	default:
		path := filepath.Join(r.T.TempDir(), "shop.db")
		r.to.Sink.URL = "sqlite:" + path
		r.db, err = sql.Open(driver, path+"?_pragma=busy_timeout(10000)")
	}
	if err != nil {
		r.T.Fatal(err)
	}
	r.T.Cleanup(func() { _ = r.db.Close() })
}

func (r *rig) execute(statements ...string) {
	r.T.Helper()
	for _, statement := range statements {
		if _, err := r.db.Exec(statement); err != nil {
			r.T.Fatal(err)
		}
	}
}

// column returns the texts of a query's one column, joined by spaces.
func (r *rig) column(query string) string {
	r.T.Helper()
	rows, err := r.db.Query(query)
	if err != nil {
		r.T.Fatal(err)
	}
	defer rows.Close()
	var texts []string
	for rows.Next() {
		var text sql.NullString
		if err := rows.Scan(&text); err != nil {
			r.T.Fatal(err)
		}
		texts = append(texts, text.String)
	}
	if err := rows.Err(); err != nil {
		r.T.Fatal(err)
	}
	return strings.Join(texts, " ")
}

func (r *rig) want(got, want string) {
	r.T.Helper()
	if got != want {
		r.T.Fatalf("got %q, want %q", got, want)
	}
}

// endpoint takes each idempotency key once.
type endpoint struct {
	mu     sync.Mutex
	seen   map[string]bool
	orders map[string][]string
	// answer, if set, gives a request's status.
	answer func(order, body string) int
}

func (r *rig) endpoint() *endpoint {
	e := &endpoint{seen: map[string]bool{}, orders: map[string][]string{}}
	server := httptest.NewServer(e)
	r.T.Cleanup(server.Close)
	r.to.Sink.URL = server.URL
	return e
}

func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	e.mu.Lock()
	defer e.mu.Unlock()
	key, order, version := r.Header.Get("Idempotency-Key"), r.Header.Get("Orderly-Order"), r.Header.Get("Orderly-Version")
	if e.answer != nil && e.answer(order, string(body)) != http.StatusOK {
		w.WriteHeader(e.answer(order, string(body)))
		return
	}
	if strings.Contains(string(body), "corrected") {
		version += "!"
	}
	if !e.seen[key] {
		e.seen[key], e.orders[order] = true, append(e.orders[order], version)
	}
}

func (e *endpoint) answerWith(answer func(order, body string) int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.answer = answer
}

func (e *endpoint) String() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return fmt.Sprint(e.orders)
}
