package relief_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	engine "github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/testenv"
)

// admit sets limits before an applier's first run, so that they apply to its first event.
func (r *rig) admit(to apply.Config, flags string) {
	for _, opener := range r.stages(to) {
		group, err := opener.Open(r.T.Context())
		r.check(err)
		group.Close()
	}
	r.run(cli.Done, "admit "+flags)
}

func TestOnlyAnEventThatItsSuccessorReplacesIsCoalesced(t *testing.T) {
	t.Parallel()
	for mode, layout := range map[order.Mode]string{order.Dense: inPlace, order.Increasing: rekeyed, order.Arrival: inPlace} {
		t.Run(string(mode), func(t *testing.T) {
			r := newRig(t, layout, 1)
			r.events.Versions = mode
			r.admit(r.Apply(), "--coalesce moved=1s")
			r.run(cli.BadUsage, "admit --quota t=-1", "not a rate")
			for version, kind := range []string{"moved", "moved", "moved", "paid", "moved", "moved"} {
				r.Produce(r.typed("a", version+1, kind))
			}
			r.Produce(r.typed("a", 1, "moved"))
			stages := r.start(r.Apply())
			r.awaitVersions("map[t/a:[3 4 6]]")
			stages.Drain()
			want := engine.Counts{Records: 7, Delivered: 3, Coalesced: 3, Duplicates: 1}
			testenv.Eventually(t, "the duplicate is dropped", func() bool { return stages.Count("duplicates") == 1 })
			r.audit(want)
			if stages.Count("coalesced") != 3 {
				t.Errorf("the stage counted %d coalesced events", stages.Count("coalesced"))
			}
			stages.Stop()

			// Without version 3, nothing of their type replaces the first two, or their duplicate.
			kept := r.Read(r.Output)[1:]
			_, err := r.Admin.DeleteTopic(t.Context(), r.Output)
			r.check(err)
			testenv.Eventually(t, "the output is deleted", func() bool {
				topics, err := r.Admin.ListTopics(t.Context())
				return err == nil && !topics.Has(r.Output)
			})
			r.CreateTopic(r.Output, 1, nil)
			for _, record := range kept {
				r.ProduceTo(0, &kgo.Record{Topic: r.Output, Key: record.Key, Value: record.Value, Headers: record.Headers})
			}
			report, err := engine.Run(t.Context(), engine.Config{Address: r.Config.Address})
			r.check(err)
			if report.Clean || report.Lost < 3 {
				t.Errorf("the audit missed a loss: %+v", report)
			}
		})
	}
}

func TestAnEventThatIsQuarantinedReplacesNothing(t *testing.T) {
	r := newRig(t, inPlace, 1)
	r.admit(r.Apply(), "--coalesce moved=500ms")
	r.Produce(r.typed("a", 1, "moved"), r.Raw("t", `{"tenant_id":"t","order_id":"a","version":2,"type":"moved","event_id":[]}`))
	r.start(r.Apply())
	r.awaitVersions("map[t/a:[1]]")
}

func TestEventsBeforeTheStartUseNoQuota(t *testing.T) {
	r := newRig(t, inPlace, 1)
	r.Produce(r.typed("a", 1, "seen"), r.typed("a", 2, "seen"))
	r.events.Start = "newest"
	r.start(r.Apply()).Drain().Stop()
	r.admit(r.Apply(), "--quota t=0 --delay seen=1h")
	r.Produce(r.Event("t", "a", 3))
	stages := r.start(r.Apply())
	testenv.Eventually(t, "an event is deferred", func() bool { return stages.Count("deferred") > 0 })
	r.Read(r.Output) // waits for the commit to show
	r.audit(engine.Counts{Records: 3, BeforeStart: 2, Deferred: 1})
	if stages.Count("deferred") != 1 {
		t.Errorf("%d events were deferred, want 1", stages.Count("deferred"))
	}
	r.run(cli.Failed, "handback --group "+r.oldGroup, "1 events wait")
}

func TestADeferredEventIsNotTakenForMissing(t *testing.T) {
	r := newRig(t, inPlace, 2)
	r.ProduceTo(0, r.Event("t", "a", 1), r.Event("t", "a", 3))
	r.start(r.Apply()).Drain().Stop()
	r.run(cli.Done, "admit --quota t=0")
	r.ProduceTo(0, r.Event("t", "a", 2))
	// A gap in another partition shows that the timeout has passed.
	r.ProduceTo(1, r.Event("u", "clock", 2))
	to := r.Apply()
	to.InPlace.GapTimeout = 300 * time.Millisecond
	r.start(to)
	r.awaitVersions("map[t/a:[1] u/clock:[2]]")
	r.run(cli.Done, "admit --quota t=off")
	r.awaitVersions("map[t/a:[1 2 3] u/clock:[2]]")
}

func TestAResetVoidsTheStagesEntries(t *testing.T) {
	r := newRig(t, rekeyed, 1)
	r.Produce(r.typed("a", 1, "bad"), r.Raw("t", "{"))
	r.Start(r.Rekey()).Drain()
	r.Start(r.into(&ledger{refused: "bad"})).Drain().Stop()
	var id string
	for _, entry := range r.Quarantine() {
		if entry.Reason == "sink_rejected" {
			id = entry.ID
		}
	}
	r.run(cli.Findings, "quarantine list --stage apply.main", id)
	r.run(cli.Done, "reset --applier main --yes")

	books := new(ledger)
	stages := r.Start(r.into(books)).Drain()
	r.run(cli.Done, "quarantine list --stage apply.main --repaired", "No entries")
	r.run(cli.Failed, "quarantine replay "+id, "has no entry")
	r.audit(engine.Counts{Records: 2, Acknowledged: 1, Quarantined: 1})
	books.await(t, "[{a 1}]")
	books.change(func() { books.refused = "bad" })
	r.Produce(r.typed("b", 1, "bad"))
	testenv.Eventually(t, "a new entry", func() bool { return stages.Count("parked") == 1 })
	r.run(cli.Findings, "quarantine list --stage apply.main", "sink_rejected")
}

func TestAResetRemovesAnApplierThatNeverRan(t *testing.T) {
	r := newRig(t, rekeyed, 1)
	r.admit(r.Apply(), "--quota t=1")
	table := catalog.TableTopic(topology.ApplyGroup(r.Config.Name, "main"))
	r.CreateTopic(table, 1, nil)
	r.run(cli.Done, "reset --applier main --yes", table)
	r.run(cli.Failed, "admit", "no applier")
	elsewhere, err := r.into(new(ledger)).Open(context.Background())
	r.check(err)
	elsewhere.Close()
}

func TestALossShowsOnceCoalescingIsLifted(t *testing.T) {
	r := newRig(t, inPlace, 1)
	to := apply.Config{Stage: r.Config, Sink: sink.Config{URL: "sqlite:" + filepath.Join(t.TempDir(), "db"), Mode: sink.Events, Table: "t"}}
	r.admit(to, "--coalesce moved=1s")
	r.run(cli.Done, "admit --coalesce moved=off")
	for version := range 2 {
		later := r.typed("a", version+1, "moved")
		later.Timestamp = time.Now().Add(10 * time.Minute)
		r.Produce(later)
	}
	r.start(to).Drain().Stop()
	db, err := sql.Open("sqlite", strings.TrimPrefix(to.Sink.URL, "sqlite:"))
	r.check(err)
	defer db.Close()
	_, err = db.Exec("DELETE FROM t WHERE version = 1")
	r.check(err)
	report, err := engine.Run(t.Context(), engine.Config{Address: r.Config.Address, Sink: to.Sink})
	r.check(err)
	if report.Counts != (engine.Counts{Records: 2, Delivered: 1, Lost: 1}) {
		t.Errorf("audit %+v", report)
	}
}
