package repair_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/orderly/orderly/cmd/orderly/internal/audit"
	engine "github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

type commands struct {
	Audit      audit.Command     `cmd:""`
	Quarantine repair.Quarantine `cmd:""`
	Resume     repair.Resume     `cmd:""`
	Skip       repair.Skip       `cmd:""`
	Lower      repair.Lower      `cmd:""`
}

type rig struct{ *stagetest.Pipeline }

func newRig(t *testing.T) rig {
	t.Parallel()
	return rig{stagetest.New(t, 2)}
}

func (r rig) start(inPlace bool, to apply.Config) *stagetest.Running {
	if inPlace {
		to.InPlace.Config = r.Rekey().Events
		return r.Start(to).Drain()
	}
	return r.Start(r.Rekey(), to).Drain()
}

// run runs a command line, and checks its exit status and phrases of what it wrote.
func (r rig) run(status int, stdin, line string, phrases ...string) string {
	r.T.Helper()
	got := stagetest.Command[commands](r.T, stdin, append(strings.Fields(line), r.Flags()...)...)
	if got.Status != status || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(got.Out+got.Err, p) }) {
		r.T.Fatalf("%s: %+v; want status %d and %q", line, got, status, phrases)
	}
	return got.Out
}

func answer[T any](r rig, status int, stdin, line string) (answer T) {
	r.T.Helper()
	if err := json.Unmarshal([]byte(r.run(status, stdin, line+" --json")), &answer); err != nil {
		r.T.Fatal(err)
	}
	return answer
}

// entry returns the id of the one open entry that the flags select.
func (r rig) entry(flags string) string {
	r.T.Helper()
	entries := answer[[]repair.Entry](r, cli.Findings, "", "quarantine list "+flags)
	if len(entries) != 1 {
		r.T.Fatalf("%s selects %+v, want one entry", flags, entries)
	}
	return entries[0].ID
}

func (r rig) audit(flags string, want engine.Counts) {
	r.T.Helper()
	status := cli.Done
	if want.Findings()+want.Acknowledged+want.Sequenced+want.InFlight+want.Deferred+want.Unchecked > 0 {
		status = cli.Findings
	}
	if report := answer[engine.Report](r, status, "", "audit --source "+r.Source+" "+flags); report.Counts != want {
		r.T.Fatalf("audit %+v, want %+v", report, want)
	}
}

func (r rig) awaitVersions(want string) {
	r.T.Helper()
	testenv.Eventually(r.T, "the output "+want, func() bool { return fmt.Sprint(r.Versions(r.Output)) == want })
}

func payload(order string, version int, note string) string {
	return fmt.Sprintf(`{"tenant_id":"t","order_id":%q,"version":%d,"note":%q}`, order, version, note)
}

func bothLayouts(t *testing.T, test func(r rig, inPlace bool)) {
	t.Parallel()
	for _, inPlace := range []bool{false, true} {
		t.Run(fmt.Sprint("in place ", inPlace), func(t *testing.T) { test(newRig(t), inPlace) })
	}
}

func TestCorrectAndDiscard(t *testing.T) {
	bothLayouts(t, func(r rig, inPlace bool) {
		r.Produce(r.Event("t", "a", 1), r.Raw("t", `{"tenant_id":"t","version":2}`), r.Event("t", "a", 3),
			r.Raw("t", payload("a", 1, "conflict")), r.Raw("t", "\x1b[2J\xff"))
		stages := r.start(inPlace, r.Apply())
		r.audit("", engine.Counts{Records: 5, Delivered: 1, Held: 1, Quarantined: 3})
		r.run(cli.Findings, "", "audit", "held 1", "Violations: 0")
		nameless, conflict, junk := r.entry("--reason order_id_missing --since 1h"), r.entry("--order a --tenant t"), r.entry("--reason invalid_json")
		r.run(cli.Done, "", "quarantine list --until 1h", "No entries")
		r.run(cli.Done, "", "quarantine show "+junk, `"\x1b[2J\xff"`)
		if shown := answer[[]repair.Whole](r, cli.Done, "", "quarantine show "+junk); shown[0].Value.String() != "\x1b[2J\xff" {
			r.T.Errorf("shown as %+v", shown)
		}

		r.run(cli.BadUsage, "", "quarantine discard", "--all")
		r.run(cli.BadUsage, "{}", "quarantine replay --all --payload -", "3 are selected")
		r.run(cli.Failed, "", "quarantine discard nope", "no entry nope")
		r.run(cli.Failed, "", "quarantine replay --all", "would be quarantined again", "none was sent")
		r.run(cli.Failed, payload("a", 2, strings.Repeat("x", 2<<20)), "quarantine replay --dry-run --payload - "+nameless, "do not fit")
		r.run(cli.Done, "", "quarantine discard --all --dry-run", "not_sent")
		again := answer[[]repair.Result](r, cli.Findings, "", "quarantine replay "+conflict)[0]
		if again.Outcome != "quarantined_again" || again.Entry != r.entry("--order a") {
			r.T.Fatalf("replaying a conflict gave %+v", again)
		}
		r.run(cli.Done, payload("a", 2, ""), "quarantine replay --payload - "+nameless, " done")
		r.run(cli.Done, payload("a", 2, ""), "quarantine replay --payload - "+nameless, "already_done")
		r.run(cli.Done, payload("a", 4, ""), "quarantine replay --payload - "+again.Entry, " done")
		r.run(cli.Done, "", "quarantine discard --all", junk, " done")
		r.awaitVersions("map[t/a:[1 2 3 4]]")
		stages.Drain()
		r.run(cli.Done, "", "quarantine list", "No entries")
		r.run(cli.Done, "", "quarantine list --repaired", "replayed", "discarded")
		r.audit("", engine.Counts{Records: 5, Delivered: 4, Discarded: 1})
	})
}

func TestRepairsSentTwiceToAStoppedStage(t *testing.T) {
	bothLayouts(t, func(r rig, inPlace bool) {
		r.Produce(r.Raw("t", "{"), r.Event("t", "b", 3), r.Event("t", "b", 6), r.Event("u", "b", 2))
		r.start(inPlace, r.Apply()).Stop()
		id := r.entry("")
		r.run(cli.BadUsage, "", "skip b", "--tenant")
		r.run(cli.Done, "", "skip b --tenant t --dry-run", "versions 1 to 2")
		for version := range 2 {
			r.run(cli.Done, payload("a", 1+version, ""), "quarantine replay --payload - "+id, "queued", "not running")
			r.run(cli.Done, "", "skip b --tenant t", "queued")
		}
		stages := r.start(inPlace, r.Apply())
		r.awaitVersions("map[t/a:[1] t/b:[3]]")
		r.run(cli.Done, "", "skip b --tenant t --to 5", " done", "skipped versions 4 to 4")
		r.run(cli.Done, "", "skip b --tenant t --to 5", "no such gap")
		r.run(cli.Done, "", "skip b --tenant t", " done")
		r.awaitVersions("map[t/a:[1] t/b:[3 6]]")
		stages.Drain()
		r.run(cli.Done, "", "quarantine list --notes --order b", "skipped versions 1 to 2", "ignored")
		r.audit("", engine.Counts{Records: 4, Delivered: 3, Held: 1, Skipped: 4})
	})
}

// picky passes events on to a real sink, but rejects those that say bad.
type picky struct {
	sink.Sink
	mu      sync.Mutex
	lenient bool
	// keys has the idempotency key of every attempt, by order and version.
	keys map[string][]string
}

func (p *picky) Write(ctx context.Context, batch []sink.Event) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range batch {
		p.keys[e.Order+e.Version] = append(p.keys[e.Order+e.Version], e.Key)
		if bytes.Contains(e.Payload, []byte("bad")) && !p.lenient {
			return fault.Permanent(reasons.Rejected, errors.New("bad event"))
		}
	}
	return p.Sink.Write(ctx, batch)
}

func TestParkedOrdersGoOnInSequence(t *testing.T) {
	bothLayouts(t, func(r rig, inPlace bool) {
		table := sink.Config{URL: "sqlite:" + filepath.Join(r.T.TempDir(), "events.db"), Mode: sink.Events}
		inner, err := sink.New(table)
		if err != nil {
			r.T.Fatal(err)
		}
		to := &picky{Sink: inner, keys: map[string][]string{}}
		for _, order := range []string{"resumed", "corrected", "dropped"} {
			r.Produce(r.Event("t", order, 1), r.Raw("t", payload(order, 2, "bad")), r.Event("t", order, 3), r.Event("t", order, 4))
		}
		stages := r.start(inPlace, apply.Config{Stage: r.Config, Custom: to})
		parked := engine.Counts{Records: 12, Acknowledged: 3, Quarantined: 3, Parked: 6}
		r.audit("", parked)

		r.run(cli.Findings, "", "resume resumed", "quarantined_again")
		correct := "quarantine replay --payload - --order corrected --stage apply.main"
		r.run(cli.Failed, payload("other", 2, ""), correct, "changes the order")
		r.run(cli.Failed, payload("corrected", 5, ""), correct, "changes the released version")
		r.run(cli.Done, payload("corrected", 2, "good"), correct, " done")
		r.run(cli.Done, "", "quarantine discard --order dropped", " done")
		want := engine.Counts{Records: 12, Delivered: 11, Discarded: 1}
		if inPlace {
			r.run(cli.Done, "", "skip dropped", "skipped versions 2 to 2")
			want.Skipped = 1
		}
		to.mu.Lock()
		to.lenient = true
		if keys := slices.Compact(to.keys["corrected2"]); len(keys) != 1 {
			r.T.Errorf("the corrected event had the keys %v", keys)
		}
		to.mu.Unlock()
		r.run(cli.Done, "", "resume resumed --tenant t", " done")
		r.run(cli.Done, "", "resume resumed", "Nothing parks")
		stages.Drain().Stop()

		r.recordSink(table)
		r.audit("--sql-mode events --sink "+table.URL, want)
	})
}

// recordSink tells the catalog which table is behind the custom sink, so that the audit reads it.
func (r rig) recordSink(table sink.Config) {
	records, err := topology.Dial(r.T.Context(), r.Conn, r.Config.Name)
	if err != nil {
		r.T.Fatal(err)
	}
	defer records.Cluster.Close()
	err = errors.Join(
		records.Forget(r.T.Context(), topology.ApplyGroup(r.Config.Name, "main")),
		records.RecordApplier(r.T.Context(), topology.Applier{ID: "main", Sink: table.Destination()}),
	)
	if err != nil {
		r.T.Fatal(err)
	}
}
