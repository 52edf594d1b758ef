package telemetry_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/telemetry"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/stagetest"
)

func TestHealthSaysWhy(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(server.Close)
	tokenFile := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(tokenFile, []byte("sesame\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	p := stagetest.New(t, 1)
	applier := apply.Config{Stage: p.Config, Sink: sink.Config{URL: server.URL}}
	process := serve(t, telemetry.Config{StuckAfter: 100 * time.Millisecond, ListenTokenFile: tokenFile}, &applier.Stage,
		func(ctx context.Context) (*pipeline.Group, error) { return applier.Open(ctx) })
	process.shows("/livez", "^200 OK\nalive")
	process.shows("/metrics", "orderly_ready 0")
	process.shows("/readyz", "^503 .*\nnot ready\nstarting, waiting for rekey to start\n")

	p.Produce(p.Event("acme", "o-17", 1))
	p.Start(p.Rekey())
	process.logged(`holds the commit back.* offset=0 .*order=o-17 tenant=acme error=.*503`)
	process.shows("/readyz", `stuck at .* partition=0 offset=0`)
	process.shows("/metrics", `orderly_retries_total\{.*\} [1-9]`)
	for _, path := range []string{"/readyz", "/status"} {
		for token, want := range map[string]bool{"": false, "wrong": false, "sesame": true} {
			page := process.get(path, func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+token) })
			if strings.Contains(page, "o-17") != want || strings.Contains(page, "error") != want {
				t.Errorf("%s with token %q: %s", path, token, page)
			}
		}
	}
	up.Store(true)
	process.shows("/readyz", "^200 OK\nready\n.*: running\n$")
}

func TestAWorkerThatIsNoStage(t *testing.T) {
	t.Parallel()
	watched, err := telemetry.Config{Listen: "0"}.Start(t.Context(), "worker", discard)
	if err != nil {
		t.Fatal(err)
	}
	defer watched.Close()
	watched.Watch(func() pipeline.Status {
		return pipeline.Status{Group: "w", State: "waiting: order o-17 failed", Counts: map[string]int64{"accepted": 3}}
	})
	p := &process{t: t, url: "http://" + watched.Addr}
	p.shows("/readyz", "not ready\nw: waiting: order o-17 failed")
	p.shows("/metrics", `orderly_counted_total\{group="w",name="accepted"\} 3`)
	if page := p.get("/status", func(r *http.Request) { r.Host = "rebound.example" }); strings.Contains(page, "o-17") {
		t.Errorf("under a foreign name: %s", page)
	}
}

// unexported returns the metrics that text names and a scrape lacks.
func unexported(text, scrape string) []string {
	return slices.DeleteFunc(regexp.MustCompile(`\borderly_\w+`).FindAllString(text, -1), func(name string) bool {
		return regexp.MustCompile(`(?m)^` + name + `[{ ]`).MatchString(scrape)
	})
}

func TestMonitoringNamesOnlyExportedMetrics(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	conflict := p.Raw("acme", `{"tenant_id":"acme","order_id":"1","version":1,"other":true}`)
	p.Produce(p.Event("acme", "1", 1), p.Event("acme", "1", 1), conflict, p.Event("acme", "1", 3))
	rekey := p.Rekey()
	process := serve(t, telemetry.Config{}, &rekey.Stage, func(ctx context.Context) (*pipeline.Group, error) { return rekey.Open(ctx) })
	for metric, value := range map[string]string{"records_total": "4", "duplicates_total": "1", "conflicts_total": "1", "held": "1", "lag": "0"} {
		process.shows("/metrics", `orderly_`+metric+`\{group="[^"]*\.sequence"[^}]*\} `+value+"\n")
	}
	scrape := process.shows("/metrics", "orderly_latency_seconds_count")
	for _, path := range []string{"deploy/monitoring/alerts.yaml", "deploy/monitoring/dashboard.json", "docs/telemetry.md"} {
		text, err := os.ReadFile(filepath.Join("..", "..", path))
		// The made-up name shows that the check can fail.
		if missing := unexported(string(text)+" orderly_la", scrape); err != nil || !slices.Equal(missing, []string{"orderly_la"}) {
			t.Errorf("%s: %v, not exported: %v", path, err, missing)
		}
	}
}
