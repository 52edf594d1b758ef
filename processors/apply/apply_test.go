package apply_test

import (
	"database/sql"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func toSink(p *stagetest.Pipeline, url string) apply.Config {
	return apply.Config{Stage: p.Config, Sink: sink.Config{URL: url}}
}

// rows returns "VERSION NOTE" by order, from the default table.
func rows(p *stagetest.Pipeline, url string) map[string]string {
	p.T.Helper()
	driver, source := "pgx", url
	if path, ok := strings.CutPrefix(url, "sqlite:"); ok {
		driver, source = "sqlite", path
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		p.T.Fatal(err)
	}
	defer db.Close()
	result, err := db.Query(`SELECT order_id, version || ' ' || (payload ->> 'note') FROM "orderly_` + p.Config.Name + `"`)
	if err != nil {
		p.T.Fatal(err)
	}
	defer result.Close()
	found := map[string]string{}
	for result.Next() {
		var order, row string
		if err := result.Scan(&order, &row); err != nil {
			p.T.Fatal(err)
		}
		found[order] = row
	}
	if err := result.Err(); err != nil {
		p.T.Fatal(err)
	}
	return found
}

func noted(p *stagetest.Pipeline, order, version, note string) *kgo.Record {
	return p.Raw("t", fmt.Sprintf(`{"tenant_id":"t","order_id":%q,"version":%s,"note":"%s"}`, order, version, note))
}

func TestTheNewestRowStandsAlsoAfterAReplay(t *testing.T) {
	t.Parallel()
	for name, database := range map[string]func(testing.TB) string{
		"sqlite":   func(t testing.TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "db") },
		"postgres": testenv.Postgres,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, p := database(t), stagetest.New(t, 2)
			const at, long = `"2026-05-01T12:00:00Z"`, "1000000000000000000000000"
			p.Produce(noted(p, "tie", at, "z first"), noted(p, "tie", at, "a second"), noted(p, "long", "999999999999999999999999", "short"), noted(p, "long", long, "long"))
			rekey := p.Rekey()
			rekey.Events.Versions = "increasing"
			want := map[string]string{"tie": "2026-05-01T12:00:00.000000000Z a second", "long": long + " long"}
			p.Start(rekey, toSink(p, url)).Drain().Stop()
			if got := rows(p, url); !maps.Equal(got, want) {
				t.Errorf("the rows are %q", got)
			}

			// Replay only each order's older event, as a zombie would.
			seen := map[string]bool{}
			for _, r := range p.Read(topology.SequencedTopic(p.Config.Name)) {
				if !seen[string(r.Key)] {
					seen[string(r.Key)] = true
					p.Produce(&kgo.Record{Topic: r.Topic, Key: r.Key, Value: r.Value, Headers: r.Headers})
				}
			}
			if n := p.Start(toSink(p, url)).Drain().Count("records"); n != 2 || !maps.Equal(rows(p, url), want) {
				t.Errorf("after %d replays the rows are %q", n, rows(p, url))
			}
		})
	}
}

func TestOnePayloadThatPostgresRefusesStopsOnlyItsOrder(t *testing.T) {
	t.Parallel()
	url, p := testenv.Postgres(t), stagetest.New(t, 1)
	records, want := []*kgo.Record{noted(p, "bad", "1", `\u0000`)}, map[string]string{}
	for _, order := range stagetest.Keys(200) {
		records, want[order] = append(records, noted(p, order, "1", "fine")), "1 fine"
	}
	p.Produce(records...)
	running := p.Start(p.Rekey(), toSink(p, url)).Drain()
	p.Produce(noted(p, "bad", "2", "waits"), noted(p, "k0", "2", "goes on"))
	running.Drain()
	want["k0"] = "2 goes on"
	entries := p.Quarantine()
	if got := rows(p, url); !maps.Equal(got, want) || len(entries) != 1 || entries[0].Reason != reasons.Rejected {
		t.Fatalf("the rows are %q, and the quarantine %+v", got, entries)
	}
	p.Repair(formats.Discard, entries[0])
	running.Drain()
	if rows(p, url)["bad"] != "2 waits" {
		t.Errorf("after the discard the row is %q", rows(p, url)["bad"])
	}
}

// endpoint applies each idempotency key once, and lets answer spoil the response.
type endpoint struct {
	mu      sync.Mutex
	calls   map[string]int
	applied map[string][]string
}

func serve(t *testing.T, refuse func(r *http.Request) int, spoil bool) (*endpoint, string) {
	e := &endpoint{calls: map[string]int{}, applied: map[string][]string{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if status := refuse(r); status != 0 {
			w.WriteHeader(status)
			return
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		key, order := r.Header.Get("Idempotency-Key"), r.Header.Get("Orderly-Order")
		e.calls[key]++
		if e.calls[key] == 1 {
			e.applied[order] = append(e.applied[order], r.Header.Get("Orderly-Version"))
			if spoil {
				panic(http.ErrAbortHandler)
			}
		}
	}))
	t.Cleanup(server.Close)
	return e, server.URL
}

func (e *endpoint) versions(order string) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return strings.Join(e.applied[order], " ")
}

func TestAPostWhoseAnswerIsLostIsRetriedWithTheSameKey(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	e, url := serve(t, func(*http.Request) int { return 0 }, true)
	p.Produce(p.Event("t", "o", 2), p.Event("t", "o", 1), p.Event("t", "o", 3))
	p.Start(p.Rekey(), toSink(p, url)).Drain().Stop()
	if got := e.versions("o"); got != "1 2 3" || !slices.Equal(slices.Collect(maps.Values(e.calls)), []int{2, 2, 2}) {
		t.Errorf("applied %s, with the calls %v", got, e.calls)
	}
}

func TestInPlaceBlamesTheHeldEventThatTheSinkRefused(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	var fixed atomic.Bool
	e, url := serve(t, func(r *http.Request) int {
		if r.Header.Get("Orderly-Order") == "o" && r.Header.Get("Orderly-Version") == "3" && !fixed.Load() {
			return http.StatusUnprocessableEntity
		}
		return 0
	}, false)
	p.Produce(p.Event("t", "o", 4), p.Event("t", "o", 3), p.Event("t", "o", 2), p.Event("t", "o", 2), p.Event("t", "o", 1), p.Event("t", "other", 1))
	config := toSink(p, url)
	config.InPlace.Source, config.InPlace.Start = p.Source, "oldest"
	running := p.Start(config).Drain()
	entries := p.Quarantine()
	if e.versions("o") != "1 2" || e.versions("other") != "1" || len(entries) != 1 || entries[0].Record.Offset != 1 {
		t.Fatalf("applied %v, and quarantined %+v", e.applied, entries)
	}
	fixed.Store(true)
	p.Produce(p.Event("t", "o", 5))
	p.Repair(formats.Replay, entries[0])
	running.Drain()
	if e.versions("o") != "1 2 3 4 5" {
		t.Errorf("applied %s", e.versions("o"))
	}
}

func TestAnApplierMayStartFirst(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	started := make(chan *stagetest.Running)
	go func() { defer close(started); started <- p.Start(p.Apply()) }()
	p.Produce(p.Event("t", "o", 1))
	p.Start(p.Rekey()).Drain()
	(<-started).Drain()
	if len(p.Read(p.Output)) != 1 {
		t.Error("nothing was delivered")
	}
}

func TestDestinationsThatWouldLoseEventsAreRefused(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(p.Event("t", "o", 1))
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	compacted := p.Output + "-compacted"
	p.CreateTopic(compacted, 1, map[string]string{"cleanup.policy": "compact"})
	other := p.Apply()
	for topic, phrase := range map[string]string{
		p.Source: "source", topology.SequencedTopic(p.Config.Name): "own topics", compacted: "--output-key", p.Output + "2": "orderly reset --applier main",
	} {
		other.ToTopic = topic
		_, err := other.Open(t.Context())
		stagetest.Refused(t, err, phrase)
	}
	if got := stagetest.Command[tooltest.Reset](t, "", p.Flags("--applier", "main", "--yes")...); got.Status != 0 || strings.Contains(got.Out, "quarantine") {
		t.Fatalf("%+v", got)
	}
	other.ToTopic, other.OutputKey = compacted, apply.KeyTenantOrder
	p.Start(other).Drain()
	if len(p.Read(compacted)) != 1 {
		t.Error("the applier did not start over")
	}
}
