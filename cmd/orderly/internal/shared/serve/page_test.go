package serve

import (
	"context"
	"fmt"
	"html"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
)

// render returns the page as Chromium has it once its scripts have run.
func render(t *testing.T, page string) string {
	chromium, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("ORDERLY_TEST_REQUIRE_SERVERS") != "1" {
		t.Skip("chromium is not on PATH")
	}
	check(t, err)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--user-data-dir=" + t.TempDir(), "--enable-logging=stderr", "--virtual-time-budget=900", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var log strings.Builder
	command := exec.CommandContext(ctx, chromium, append(args, page)...)
	command.Stderr = &log
	dom, err := command.Output()
	if err != nil || strings.Contains(log.String(), ":CONSOLE") {
		t.Fatalf("chromium: %v\n%s", err, &log)
	}
	return string(dom)
}

func TestPageShowsMarkupAsText(t *testing.T) {
	t.Parallel()
	const id, tenant, payload = "<b>order</b>", "<u>tenant</u>", "<em>not JSON</em>"
	p := stagetest.New(t, 2)
	p.Produce(p.Event(tenant, id, 1), p.Event(tenant, id, 4), p.Raw(tenant, payload),
		p.Raw(tenant, fmt.Sprintf(`{"tenant_id":%q,"order_id":%q,"version":"<i>2</i>"}`, tenant, id)))
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	s, _ := start(p, Config{})
	await(t, s, "/api/orders?stuck", func(a query.Answer) bool { return len(a.Orders) == 1 })
	await(t, s, "/api/status", func(s Status) bool { return s.Tenants.Sampled > 0 && len(s.History) > 1 })
	await(t, s, "/api/quarantine", func(q Quarantine) bool { return q.Open == 2 })

	dom := render(t, s.URL()+"/#id="+url.QueryEscape(id))
	for panel, phrases := range map[string][]string{
		"answer":     {html.EscapeString(id), html.EscapeString(tenant), "2–3", "main: applied", "Quarantined", "version_invalid", "orderly quarantine show"},
		"topology":   {p.Source, "sequence", "stopped", p.Output},
		"before":     {"<rect"},
		"after":      {"<rect"},
		"lag":        {"<polyline"},
		"tenants":    {html.EscapeString(tenant)},
		"stuck":      {html.EscapeString(id), "missing 2–3", "version_invalid in"},
		"quarantine": {html.EscapeString(payload)},
	} {
		_, content, _ := strings.Cut(dom, fmt.Sprintf("id=%q", panel))
		content, _, _ = strings.Cut(content, "</section>")
		for _, phrase := range phrases {
			if !strings.Contains(content, phrase) {
				t.Errorf("panel %s lacks %q: %s", panel, phrase, content)
			}
		}
	}
	for _, markup := range []string{id, tenant, payload, "<i>2</i>"} {
		if strings.Contains(dom, markup) {
			t.Errorf("%s became an element", markup)
		}
	}
}

func TestPageAsksForTheToken(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	s, _ := start(p, Config{Token: tokenFile(t, secret)})
	if dom := render(t, s.URL()); !strings.Contains(dom, `<form id="login" class="card">`) || strings.Contains(dom, p.Config.Name) {
		t.Errorf("the page is %s", dom)
	}
}
