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
	"github.com/orderly/orderly/test/schematest"
	"github.com/orderly/orderly/test/stagetest"
)

func TestPageShowsMarkupAsText(t *testing.T) {
	t.Parallel()
	const id, tenant, payload = "<b>it's</b>", "<u>tenant</u>", "<em>not JSON</em>"
	b, p := newBrowser(t, wide), stagetest.New(t, 2)
	p.Produce(p.Event(tenant, id, 1), p.Event(tenant, id, 4), p.Raw(tenant, payload),
		p.Raw(tenant, fmt.Sprintf(`{"tenant_id":%q,"order_id":%q,"version":"<i>2</i>"}`, tenant, id)))
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	s, _ := start(p, Config{})
	b.open(s.URL() + "/#id=" + url.QueryEscape(id))
	b.see("#answer", id, tenant, "Missing version 2–3", "main: applied", "Quarantined in rekey", "version_invalid", "rekeyed", "!Skip the gap…")
	b.see("#orders", id, "missing 2–3", "version_invalid in rekey")
	b.see("#quarantine", payload, "<i>2</i>")
	b.see("#tenants", tenant)
	b.assert(`$("u, em, i, code b") === null`)
	b.fits("order")

	if _, err := exec.LookPath("bash"); err != nil {
		return
	}
	for argument, want := range map[string]string{
		`"a b'$(c)"`: "a b'$(c)|FLAGS|", `"-x"`: "FLAGS|--|-x|", `"a\n\u202e"`: "a\n\u202e|FLAGS|", `{base64: "/w=="}`: "\xff|FLAGS|",
	} {
		line := b.eval(`import("./commands.js").then((m) => m.command("get", ` + argument + `).firstChild.textContent)`)
		words, err := exec.CommandContext(t.Context(), "bash", "-c", "printf '%s|' "+strings.TrimPrefix(line, "orderly get ")).Output()
		if err != nil || string(words) != strings.Replace(want, "FLAGS", strings.Join(p.Flags(), "|"), 1) {
			t.Errorf("a shell reads %s as %q, %v", line, words, err)
		}
	}
}

func TestPageForgivesSlips(t *testing.T) {
	t.Parallel()
	b, p := newBrowser(t, narrow), stagetest.New(t, 1)
	p.Produce(p.Event("t", "o-1", 1), p.Event("t", "o-2", 1), p.Event("t", "o-2 ", 1), p.Event("t", "o-2 ", 2))
	p.Start(p.Rekey(), p.Apply()).Drain()
	s, _ := start(p, Config{Token: tokenFile(t, secret)})
	b.open(s.URL() + "/#top")
	b.see("#login", "needs its token")
	b.see("body", "!"+p.Config.Name, "!Stages")
	b.enter("“" + secret + "”")
	b.see("#login", "curly quote")
	b.fits("login")
	b.enter(secret + "0")
	b.see("#login", "The token is wrong")
	b.enter(" " + secret + " ")
	b.see("body", p.Config.Name, "No order is stuck", "!needs its token")
	b.assert(`$("#answer").hidden`)

	b.lookUp("o-1 ")
	b.see("#answer", "o-1 of t", "main: applied")
	b.press("/")
	b.enter("o-2 ")
	b.see("#answer", "Version 2, released")
	b.press("Escape")
	b.until(`$("#answer").hidden && document.activeElement.name === "order"`)
}

func TestPageSaysWhenTheServerIsFrozen(t *testing.T) {
	t.Parallel()
	b, p := newBrowser(t, wide), stagetest.New(t, 1)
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
	b.open(proxy.URL + "/#id=first")
	b.see("#answer", "first of t")
	b.see("#live", "updated")

	frozen.Store(true)
	b.lookUp("second")
	b.see("#answer", "Looking it up", "!first")
	b.see("#headline", "Not current", "has not answered")
	b.see("#live", "not current")
	b.fits("frozen")
	close(thawed)
	b.see("#answer", "second of t")
	b.see("#live", "updated")
}

func TestPageListsHaveTotalsAndKeepTheFocus(t *testing.T) {
	t.Parallel()
	b, p := newBrowser(t, wide), stagetest.New(t, 2)
	for n := range 42 {
		p.Produce(p.Event(fmt.Sprint("t", n%2), fmt.Sprintf("o-%02d", n), 2))
	}
	p.Start(p.Rekey(), p.Apply()).Drain()
	p.FillQuarantine(7, func(n int) (tenant, order string) { return "t0", fmt.Sprintf("o-%02d", 2*n) })
	s, _ := start(p, Config{})
	b.open(s.URL())
	b.see("#orders-note", "42 stuck")
	b.see("#quarantine-note", "7 open")

	// The focus and a selection outlive polls that change the rows around them, and the ages within them.
	b.tabTo("Entries of tenant")
	b.tabTo(b.text("#quarantine tr:nth-child(3) td:nth-child(2) a"))
	b.eval(`window.kept = document.activeElement; getSelection().selectAllChildren($("#orders tr:nth-child(2) code"))`)
	selected, ages := b.text("#orders tr:nth-child(2) code"), b.text("#orders time")
	var newer []*formats.Quarantined
	add := func(count int) {
		from := len(newer)
		for range count {
			newer = append(newer, &formats.Quarantined{ID: fmt.Sprint("n", len(newer)), Stage: "stage", Reason: "newer", Record: formats.FromKafka(p.Raw("t", "{"))})
		}
		p.WriteQuarantine(newer[from:]...)
	}
	add(2)
	b.see("#quarantine-note", "9 open")
	b.until(fmt.Sprintf(`$("#orders time").innerText !== %q`, ages))
	b.assert(fmt.Sprintf(`kept === document.activeElement && getSelection().toString() === %q`, selected))

	add(118)
	b.see("#quarantine", "127 in all", "!version_missing")
	b.assert(`document.activeElement.id === "quarantine"`)
	for _, entry := range newer {
		entry.Repair = formats.Discard
	}
	p.WriteQuarantine(newer...)
	b.see("#quarantine-note", "7 open", "!127")
	b.assert(`$("#quarantine tbody").rows.length === 7`)
	b.tabTo("Which entries")
	b.press("ArrowDown")
	b.press("ArrowDown")
	b.see("#quarantine-note", "120 match")

	seen := map[string]bool{}
	b.tabTo("Which orders")
	for page := 1; page <= 5; page++ {
		b.see("#orders nav", fmt.Sprintf("Page %d · 42 in all", page))
		for id := range strings.SplitSeq(b.eval(`[...$("#orders tbody").rows].map((row) => row.cells[0].innerText).join()`), ",") {
			seen[id] = true
		}
		if page > 1 && b.focused() != "Next" {
			t.Errorf("on page %d the focus is on %q", page, b.focused())
		}
		b.activate("Next")
	}
	if len(seen) != 42 {
		t.Errorf("the pages have %d orders", len(seen))
	}
	b.tabTo("Orders of tenant")
	b.enter("t1 ")
	b.see("#orders nav", "Page 1 · 21 in all")
	b.fits("lists")
	b.resize(narrow, 844)
	b.until(`$("#lag").scrollWidth < 390`)
	b.fits("lists-narrow")
}

func TestPageShowsWholeRecordsAndWhatToDo(t *testing.T) {
	t.Parallel()
	const large = "9007199254740993" // a float would round it
	b, p, registry := newBrowser(t, narrow), stagetest.New(t, 1), schematest.Start(t)
	event := func(order string, version int) string {
		return fmt.Sprintf(`{"tenant_id":"acme","order_id":%q,"version":%d,"type":"%send","cents":%s}`, order, version, strings.Repeat("x", 400), large)
	}
	p.Produce(p.Raw("acme", string(registry.Avro(schematest.AvroV1)(event("", 1)))), p.Raw("acme", string(registry.Protobuf(schematest.Protobuf)(event("o", 2)))))
	rekey := p.Rekey()
	rekey.Stage.Registry = registry.Flags()
	p.Start(rekey).Drain().Stop()
	s, _ := start(p, Config{})
	b.open(s.URL() + "/#id=o")
	b.see("#answer", "Missing version 1", "have its producer send it", "orderly skip o --tenant acme --to 2")
	b.activate("version 2")
	b.see("#answer", "Held event", "What to do", "Decoded by its schema", `xend"`, large)

	b.see("#quarantine", "xxx … (", "!xend")
	b.activate(p.Quarantine()[0].Reason)
	b.see("#answer", "Quarantine entry", "What to do", "orderly quarantine replay", `xend"`, `"cents": `+large, "!Discard…")
	b.fits("entry-narrow")
}

func TestPageTellsAHotPartitionFromStrayEvents(t *testing.T) {
	t.Parallel()
	b, p := newBrowser(t, wide), stagetest.New(t, 2)
	p.ProduceTo(0, p.Event("stray", "a", 1), p.Event("stray", "b", 1))
	p.Start(p.Rekey()).Drain()
	s, _ := start(p, Config{})
	b.open(s.URL())
	b.see("#tenants", "stray", "100.0%")
	b.see("#before-note", "none is hot")
	b.assert(`$(".hot") === null`)
	for n := range 200 {
		p.ProduceTo(1, p.Event("busy", fmt.Sprint(n), 1))
	}
	b.see("#before-note", "hot: 1")
	b.assert(`$("#before rect:nth-of-type(2)").matches(".hot") && !$("#before rect").matches(".hot")`)
}

func TestPageRepairsByKeyboardOnAPhone(t *testing.T) {
	t.Parallel()
	b, shop := newBrowser(t, narrow), newShop(t)
	b.open(shop.server.URL() + "/#id=gap")
	b.see("#login", "token")
	b.enter(secret)
	dialog := func(opener, verb string, effects ...string) {
		t.Helper()
		b.see("#answer", opener)
		b.activate(opener)
		b.see("#repair", append(effects, verb+" in pipeline "+shop.Config.Name)...)
		if b.focused() != "Cancel" {
			t.Errorf("Enter would press %q", b.focused())
		}
	}
	confirm := func(verb, outcome string) {
		t.Helper()
		b.activate(verb)
		b.see("#repair", outcome, "!Sending")
		b.press("Enter")
		b.until(`!$("dialog").open && $("#answer").contains(document.activeElement)`)
	}
	dialog("Skip the gap…", "Skip", `gives up versions 2 to 3 of order "gap"`, "cannot be undone")
	b.fits("confirm-narrow")
	b.press("Escape")
	b.until(`document.activeElement.textContent === "Skip the gap…"`)
	shop.expect("gap", "[1]")
	dialog("Skip the gap…", "Skip", "versions 2 to 3")
	confirm("Skip", "done")
	shop.expect("gap", "[1 4]")
	b.see("#answer", "skipped versions 2 to 3")

	b.lookUp("dropped")
	b.see("#answer", "dropped of t", "Parked in apply.main", "account is closed", "released")
	b.fits("order-narrow")
	b.activate("its entry")
	dialog("Replay…", "Replay", "again and unchanged")
	b.activate("Replay")
	b.see("#repair", "quarantined again")
	b.activate("Open that entry")
	b.see("#answer", "quarantined by apply.main")
	dialog("Discard…", "Discard", "never passes that record on")
	confirm("Discard", "done")
	shop.expect("dropped", "[1 3]")

	shop.lenient.Store(true)
	b.lookUp("parked")
	b.see("#answer", "parked of t")
	dialog("Resume…", "Resume", `order "parked"`)
	confirm("Resume", "done")
	shop.expect("parked", "[1 2 3]")
	b.see("#answer", "Status ok", "replayed sink_rejected")
	b.resize(wide, 844)
	b.fits("history")
}
