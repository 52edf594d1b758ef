package faults

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// formatOne is the commit that defines stored format 1.
const formatOne = "95e903b"

var buildFormatOne = sync.OnceValue(func() error {
	tree, archive := filepath.Join(binDir, "tree"), filepath.Join(binDir, "tree.tar")
	if err := os.Mkdir(tree, 0o755); err != nil {
		return err
	}
	for _, step := range [][]string{
		{"git", "-C", "../..", "archive", "-o", archive, formatOne},
		{"tar", "-xf", archive, "-C", tree},
		{"go", "build", "-C", tree, "-buildvcs=false", "-o", filepath.Join(binDir, formatOne) + "/", "./cmd/..."},
	} {
		if out, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%v: %w: %s", step, err, out)
		}
	}
	return nil
})

// upgrade is a pipeline that one release starts and the next one finishes, on the same state directories.
type upgrade struct {
	*stagetest.Pipeline
	bank
	instances []*instance

	mu sync.Mutex
	// keys has the idempotency keys that the endpoint has seen for each event id.
	keys map[string][]string
	// down makes the endpoint fail after it has noted the key.
	down bool
}

func (u *upgrade) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var e payment
	body, _ := io.ReadAll(r.Body) // a cut body does not decode
	if json.Unmarshal(body, &e) != nil {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if key := r.Header.Get("Idempotency-Key"); !slices.Contains(u.keys[e.ID], key) {
		u.keys[e.ID] = append(u.keys[e.ID], key)
	}
	if u.down && e.Order == "retried" {
		w.WriteHeader(http.StatusInternalServerError)
	}
}

func (u *upgrade) seen(id string) []string {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.keys[id]
}

// orderly runs a command of the old release, and returns its output whatever its status.
func (u *upgrade) orderly(args ...string) []byte {
	out, _ := exec.Command(filepath.Join(binDir, formatOne, "orderly"), append(args, u.Flags()...)...).Output()
	return out
}

func (u *upgrade) send(events ...payment) {
	for _, e := range events {
		u.Produce(u.Raw(e.Tenant, string(e.encode())))
	}
}

func TestWhatTheFirstReleaseLeftIsFinishedExactly(t *testing.T) {
	t.Parallel()
	for _, layout := range []string{"rekey", "in place"} {
		t.Run(layout, func(t *testing.T) {
			t.Parallel()
			u := &upgrade{bank: newBank(t), keys: map[string][]string{}, down: true}
			if err := buildFormatOne(); err != nil {
				t.Fatal(err)
			}
			u.Pipeline = stagetest.New(t, 2)
			endpoint := httptest.NewServer(u)
			t.Cleanup(endpoint.Close)
			source, statement := []string{"--source", u.Source, "--start", "oldest"}, []string{"--sink", u.url, "--sql-statement", addTo("balances")}
			stages := [][]string{slices.Concat([]string{"apply"}, source, statement)}
			if layout == "rekey" {
				stages = [][]string{
					append([]string{"rekey"}, source...), append([]string{"apply"}, statement...),
					{"apply", "--id", "latest", "--sink", u.url}, {"apply", "--id", "events", "--sink", u.url, "--sql-mode", "events"},
					{"apply", "--id", "topic", "--to-topic", u.Output}, {"apply", "--id", "http", "--sink", endpoint.URL + "/hook?region=eu"},
				}
			}
			for _, stage := range stages {
				args := slices.Concat([]string{filepath.Join(binDir, formatOne, stage[0]), "--name", u.Config.Name, "--session-timeout", "4s"}, stage[1:])
				u.instances = append(u.instances, newInstance(t, args...).start(u.Conn.Brokers))
			}
			all := u.leaveWork(layout)
			for _, i := range u.instances {
				i.kill()
				i.args[0] = command(t, filepath.Base(i.args[0]))
				i.start(u.Conn.Brokers)
			}
			u.finishWork(layout, all)
			for _, i := range u.instances {
				i.stop()
			}
		})
	}
}

// leaveWork has the old release leave events of every kind of waiting. It returns all events, sent or not.
func (u *upgrade) leaveWork(layout string) map[string][]payment {
	for _, i := range u.instances {
		i.await(running)
	}
	all := map[string][]payment{}
	for _, order := range []string{"done", "held", "parked", "deferred", "quarantined", "retried"} {
		tenant := map[bool]string{true: "slow", false: "acme"}[order == "deferred"]
		for step := 1; step <= 3; step++ {
			all[order] = append(all[order], newPayment(tenant, order, step, step, 100*step+len(order)))
		}
	}
	u.refuse(all["parked"][1].ID)
	u.orderly("admit", "--quota", "slow=0")
	// The quota holds once an event of the tenant is deferred, so those before it are of other orders.
	var old struct{ Held, Parked, Deferred, Quarantined int }
	audited := func() { _ = json.Unmarshal(u.orderly("audit", "--applier", "main", "--json"), &old) }
	testenv.Eventually(u.T, "the quota holds", func() bool {
		probe := newPayment("slow", fmt.Sprint("probe", len(all)), 1, 1, 1)
		all[probe.Order] = []payment{probe}
		u.send(probe)
		audited()
		return old.Deferred > 0
	})
	deferred := old.Deferred + 2
	u.send(slices.Concat(all["done"][:2], all["held"][1:], all["parked"], all["deferred"][:2], all["retried"][:1])...)
	u.Produce(u.Raw("acme", "not JSON"))
	testenv.Eventually(u.T, "the old release holds, parks, defers and quarantines", func() bool {
		audited()
		return old.Held == 2 && old.Parked == 1 && old.Deferred >= deferred && old.Quarantined == 2 &&
			u.balances("balances")["done"].steps == "1 2" && (layout != "rekey" || len(u.seen(all["retried"][0].ID)) > 0)
	})
	return all
}

func (u *upgrade) finishWork(layout string, all map[string][]payment) {
	for _, i := range u.instances {
		i.await(running)
	}
	u.mu.Lock()
	u.down = false
	u.mu.Unlock()
	u.accept()
	o := operator{u.Pipeline}
	o.do("admit --quota slow=off")
	o.do("resume parked")
	corrected := filepath.Join(u.T.TempDir(), "event.json")
	o.check(os.WriteFile(corrected, all["quarantined"][0].encode(), 0o600))
	o.do("quarantine replay --reason invalid_json --payload " + corrected)
	u.send(slices.Concat(all["done"], all["held"], all["deferred"][1:], all["quarantined"][1:], all["retried"])...) // with duplicates

	want := balancesOf(slices.Concat(slices.Collect(maps.Values(all))...))
	testenv.Eventually(u.T, "the balances are right", func() bool { return maps.Equal(u.balances("balances"), want) })
	appliers := []string{"main"}
	if layout == "rekey" {
		appliers = append(appliers, "latest", "events", "topic")
	}
	for _, id := range appliers {
		config := tooltest.AuditConfig{Address: u.Config.Address, Applier: id, Sink: map[string]sink.Config{
			"main": {URL: u.url, Statement: addTo("balances")}, "latest": {URL: u.url}, "events": {URL: u.url, Mode: sink.Events},
		}[id]}
		testenv.Eventually(u.T, "a clean audit of "+id, func() bool {
			report, err := tooltest.AuditRun(u.T.Context(), config)
			o.check(err)
			if report.Violations() > 0 {
				u.T.Fatalf("applier %s: %+v", id, report)
			}
			return report.Clean && report.Delivered == report.Records-report.Duplicates
		})
	}
	if got := u.balances("balances"); !maps.Equal(got, want) {
		u.T.Errorf("the balances went on to %v", got)
	}
	if layout == "rekey" {
		u.checkKeys(o, all)
	}
}

// checkKeys sends every event to the endpoint again after a reset. Each must have had one key throughout.
func (u *upgrade) checkKeys(o operator, all map[string][]payment) {
	i := u.instances[len(u.instances)-1]
	i.stop()
	o.do("reset --applier http --yes")
	i.start(u.Conn.Brokers).await(running)
	o.check(o.cluster().AwaitHops(u.T.Context(), kafka.Hop{Topic: topology.SequencedTopic(u.Config.Name), Group: topology.ApplyGroup(u.Config.Name, "http")}))
	for _, events := range all {
		for _, e := range events {
			if keys := u.seen(e.ID); len(keys) != 1 || strings.Contains(keys[0], `"`) {
				u.T.Errorf("event %s had the keys %q", e.ID, keys)
			}
		}
	}
}
