package serve

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/test/browsertest"
	"github.com/orderly/orderly/test/schematest"
	"github.com/orderly/orderly/test/stagetest"
)

func lookUp(b *browsertest.Browser, id string) {
	b.TabTo("Order id")
	b.Enter(id)
}

func TestPageShowsMarkupAsText(t *testing.T) {
	t.Parallel()
	const id, tenant, payload = "<b>it's</b>", "<u>tenant</u>", "<em>not JSON</em>"
	b, p := browsertest.New(t, browsertest.Wide), stagetest.New(t, 2)
	p.Produce(p.Event(tenant, id, 1), p.Event(tenant, id, 4), p.Raw(tenant, payload),
		p.Raw(tenant, fmt.Sprintf(`{"tenant_id":%q,"order_id":%q,"version":"<i>2</i>"}`, tenant, id)))
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	s, _ := start(p, Config{})
	b.Open(s.URL() + "/#id=" + url.QueryEscape(id))
	b.See("#answer", id, tenant, "Missing version 2–3", "main: applied", "Quarantined in rekey", "version_invalid", "rekeyed", "!Skip the gap…")
	b.See("#orders", id, "missing 2–3", "version_invalid in rekey")
	b.See("#quarantine", payload, "<i>2</i>")
	b.See("#tenants", tenant)
	b.Assert(`$("u, em, i, code b") === null`)
	b.Fits("order")

	if _, err := exec.LookPath("bash"); err != nil {
		return
	}
	for argument, want := range map[string]string{
		`"a b'$(c)"`: "a b'$(c)|FLAGS|", `"-x"`: "FLAGS|--|-x|", `"a\n\u202e"`: "a\n\u202e|FLAGS|", `{base64: "/w=="}`: "\xff|FLAGS|",
	} {
		line := b.Eval(`import("./commands.js").then((m) => m.command("get", ` + argument + `).firstChild.textContent)`)
		words, err := exec.CommandContext(t.Context(), "bash", "-c", "printf '%s|' "+strings.TrimPrefix(line, "orderly get ")).Output()
		if err != nil || string(words) != strings.Replace(want, "FLAGS", strings.Join(p.Flags(), "|"), 1) {
			t.Errorf("a shell reads %s as %q, %v", line, words, err)
		}
	}
}

func TestPageForgivesSlips(t *testing.T) {
	t.Parallel()
	b, p := browsertest.New(t, browsertest.Narrow), stagetest.New(t, 1)
	p.Produce(p.Event("t", "o-1", 1), p.Event("t", "o-2", 1), p.Event("t", "o-2 ", 1), p.Event("t", "o-2 ", 2))
	p.Start(p.Rekey(), p.Apply()).Drain()
	s, _ := start(p, Config{Token: tokenFile(t, secret)})
	b.Open(s.URL() + "/#top")
	b.See("#login", "needs its token")
	b.See("body", "!"+p.Config.Name, "!Stages")
	b.Enter("“" + secret + "”")
	b.See("#login", "curly quote")
	b.Fits("login")
	b.Enter(secret + "0")
	b.See("#login", "The token is wrong")
	b.Enter(" " + secret + " ")
	b.See("body", p.Config.Name, "No order is stuck", "!needs its token")
	b.Assert(`$("#answer").hidden`)

	lookUp(b, "o-1 ")
	b.See("#answer", "o-1 of t", "main: applied")
	b.Press("/")
	b.Enter("o-2 ")
	b.See("#answer", "Version 2, released")
	b.Press("Escape")
	b.Until(`$("#answer").hidden && document.activeElement.name === "order"`)
}

func TestPageSaysWhenTheServerIsFrozen(t *testing.T) {
	t.Parallel()
	b, p := browsertest.New(t, browsertest.Wide), stagetest.New(t, 1)
	p.Produce(p.Event("t", "first", 1), p.Event("t", "second", 1))
	p.Start(p.Rekey(), p.Apply()).Drain()
	s, _ := start(p, Config{})
	target, err := url.Parse(s.URL())
	check(t, err)
	// As after SIGSTOP, requests are taken and not answered.
	var frozen atomic.Bool
	thawed := make(chan struct{})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if frozen.Load() {
			select {
			case <-thawed:
			case <-t.Context().Done():
				return
			}
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	b.Open(proxy.URL + "/#id=first")
	b.See("#answer", "first of t")
	b.See("#live", "updated")

	frozen.Store(true)
	lookUp(b, "second")
	b.See("#answer", "Looking it up", "!first")
	b.See("#headline", "Not current", "has not answered")
	b.See("#live", "not current")
	b.Fits("frozen")
	close(thawed)
	b.See("#answer", "second of t")
	b.See("#live", "updated")
}

func TestPageListsHaveTotalsAndKeepTheFocus(t *testing.T) {
	t.Parallel()
	b, p := browsertest.New(t, browsertest.Wide), stagetest.New(t, 2)
	for n := range 42 {
		p.Produce(p.Event(fmt.Sprint("t", n%2), fmt.Sprintf("o-%02d", n), 2))
	}
	p.Start(p.Rekey(), p.Apply()).Drain()
	p.FillQuarantine(7, func(n int) (tenant, order string) { return "t0", fmt.Sprintf("o-%02d", 2*n) })
	s, _ := start(p, Config{})
	b.Open(s.URL())
	b.See("#orders-note", "42 stuck")
	b.See("#quarantine-note", "7 open")

	// The focus and a selection outlive polls that change the rows around them, and the ages within them.
	b.TabTo("Entries of tenant")
	b.TabTo(b.Text("#quarantine tr:nth-child(3) td:nth-child(2) a"))
	b.Eval(`window.kept = document.activeElement; getSelection().selectAllChildren($("#orders tr:nth-child(2) code"))`)
	selected, ages := b.Text("#orders tr:nth-child(2) code"), b.Text("#orders time")
	var newer []*formats.Quarantined
	add := func(count int) {
		from := len(newer)
		for range count {
			newer = append(newer, &formats.Quarantined{ID: fmt.Sprint("n", len(newer)), Stage: "stage", Reason: "newer", Record: formats.FromKafka(p.Raw("t", "{"))})
		}
		p.WriteQuarantine(newer[from:]...)
	}
	add(2)
	b.See("#quarantine-note", "9 open")
	b.Until(fmt.Sprintf(`$("#orders time").innerText !== %q`, ages))
	b.Assert(fmt.Sprintf(`kept === document.activeElement && getSelection().toString() === %q`, selected))

	add(118)
	b.See("#quarantine", "127 in all", "!version_missing")
	b.Assert(`document.activeElement.id === "quarantine"`)
	for _, entry := range newer {
		entry.Repair = formats.Discard
	}
	p.WriteQuarantine(newer...)
	b.See("#quarantine-note", "7 open", "!127")
	b.Assert(`$("#quarantine tbody").rows.length === 7`)
	b.TabTo("Which entries")
	b.Press("ArrowDown")
	b.Press("ArrowDown")
	b.See("#quarantine-note", "120 match")

	seen := map[string]bool{}
	b.TabTo("Which orders")
	for page := 1; page <= 5; page++ {
		b.See("#orders nav", fmt.Sprintf("Page %d · 42 in all", page))
		for id := range strings.SplitSeq(b.Eval(`[...$("#orders tbody").rows].map((row) => row.cells[0].innerText).join()`), ",") {
			seen[id] = true
		}
		if page > 1 && b.Focused() != "Next" {
			t.Errorf("on page %d the focus is on %q", page, b.Focused())
		}
		b.Activate("Next")
	}
	if len(seen) != 42 {
		t.Errorf("the pages have %d orders", len(seen))
	}
	b.TabTo("Orders of tenant")
	b.Enter("t1 ")
	b.See("#orders nav", "Page 1 · 21 in all")
	b.Fits("lists")
	b.Resize(browsertest.Narrow, 844)
	b.Until(`$("#lag").scrollWidth < 390`)
	b.Fits("lists-narrow")
}

func TestPageShowsWholeRecordsAndWhatToDo(t *testing.T) {
	t.Parallel()
	const large = "9007199254740993" // a float would round it
	b, p, registry := browsertest.New(t, browsertest.Narrow), stagetest.New(t, 1), schematest.Start(t)
	event := func(order string, version int) string {
		return fmt.Sprintf(`{"tenant_id":"acme","order_id":%q,"version":%d,"type":"%send","cents":%s}`, order, version, strings.Repeat("x", 400), large)
	}
	p.Produce(p.Raw("acme", string(registry.Avro(schematest.AvroV1)(event("", 1)))), p.Raw("acme", string(registry.Protobuf(schematest.Protobuf)(event("o", 2)))))
	rekey := p.Rekey()
	rekey.Stage.Registry = registry.Flags()
	p.Start(rekey).Drain().Stop()
	s, _ := start(p, Config{})
	b.Open(s.URL() + "/#id=o")
	b.See("#answer", "Missing version 1", "have its producer send it", "orderly skip o --tenant acme --to 2")
	b.Activate("version 2")
	b.See("#answer", "Held event", "What to do", "Decoded by its schema", `xend"`, large)

	b.See("#quarantine", "xxx … (", "!xend")
	b.Activate(p.Quarantine()[0].Reason)
	b.See("#answer", "Quarantine entry", "What to do", "orderly quarantine replay", `xend"`, `"cents": `+large, "!Discard…")
	b.Fits("entry-narrow")
}

func TestPageTellsAHotPartitionFromStrayEvents(t *testing.T) {
	t.Parallel()
	b, p := browsertest.New(t, browsertest.Wide), stagetest.New(t, 2)
	p.ProduceTo(0, p.Event("stray", "a", 1), p.Event("stray", "b", 1))
	p.Start(p.Rekey()).Drain()
	s, _ := start(p, Config{})
	b.Open(s.URL())
	b.See("#tenants", "stray", "100.0%")
	b.See("#before-note", "none is hot")
	b.Assert(`$(".hot") === null`)
	for n := range 200 {
		p.ProduceTo(1, p.Event("busy", fmt.Sprint(n), 1))
	}
	b.See("#before-note", "hot: 1")
	b.Assert(`$("#before rect:nth-of-type(2)").matches(".hot") && !$("#before rect").matches(".hot")`)
}

func TestPageRepairsByKeyboardOnAPhone(t *testing.T) {
	t.Parallel()
	b, shop := browsertest.New(t, browsertest.Narrow), newShop(t)
	b.Open(shop.server.URL() + "/#id=gap")
	b.See("#login", "token")
	b.Enter(secret)
	dialog := func(opener, verb string, effects ...string) {
		t.Helper()
		b.See("#answer", opener)
		b.Activate(opener)
		b.See("#repair", append(effects, verb+" in pipeline "+shop.Config.Name)...)
		if b.Focused() != "Cancel" {
			t.Errorf("Enter would press %q", b.Focused())
		}
	}
	confirm := func(verb, outcome string) {
		t.Helper()
		b.Activate(verb)
		b.See("#repair", outcome, "!Sending")
		b.Press("Enter")
		b.Until(`!$("dialog").open && $("#answer").contains(document.activeElement)`)
	}
	dialog("Skip the gap…", "Skip", `gives up versions 2 to 3 of order "gap"`, "cannot be undone")
	b.Fits("confirm-narrow")
	b.Press("Escape")
	b.Until(`document.activeElement.textContent === "Skip the gap…"`)
	shop.expect("gap", "[1]")
	dialog("Skip the gap…", "Skip", "versions 2 to 3")
	confirm("Skip", "done")
	shop.expect("gap", "[1 4]")
	b.See("#answer", "skipped versions 2 to 3")

	lookUp(b, "dropped")
	b.See("#answer", "dropped of t", "Parked in apply.main", "account is closed", "released")
	b.Fits("order-narrow")
	b.Activate("its entry")
	dialog("Replay…", "Replay", "again and unchanged")
	b.Activate("Replay")
	b.See("#repair", "quarantined again")
	b.Activate("Open that entry")
	b.See("#answer", "quarantined by apply.main")
	dialog("Discard…", "Discard", "never passes that record on")
	confirm("Discard", "done")
	shop.expect("dropped", "[1 3]")

	shop.lenient.Store(true)
	lookUp(b, "parked")
	b.See("#answer", "parked of t")
	dialog("Resume…", "Resume", `order "parked"`)
	confirm("Resume", "done")
	shop.expect("parked", "[1 2 3]")
	b.See("#answer", "Status ok", "replayed sink_rejected")
	b.Resize(browsertest.Wide, 844)
	b.Fits("history")
}
