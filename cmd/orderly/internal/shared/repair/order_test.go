package repair_test

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func (r rig) startIn(mode order.Mode, inPlace bool, to apply.Config) *stagetest.Running {
	config := r.Rekey()
	config.Events.Versions = mode
	if inPlace {
		to.InPlace.Config = config.Events
		return r.Start(to).Drain()
	}
	return r.Start(config, to).Drain()
}

func (r rig) notes() (notes []string) {
	for _, record := range r.Read(r.Output) {
		_, note, _ := strings.Cut(string(record.Value), `"note":"`)
		notes = append(notes, note[:strings.IndexByte(note, '"')])
	}
	return notes
}

func TestLoweringAPoisonedVersion(t *testing.T) {
	bothLayouts(t, func(r rig, inPlace bool) {
		address := filepath.Join(r.T.TempDir(), "db")
		table := sink.Config{URL: "sqlite:" + address, Table: "latest"}
		db, err := sql.Open("sqlite", address+"?_pragma=busy_timeout(10000)")
		if err != nil {
			r.T.Fatal(err)
		}
		defer db.Close()
		awaitRow := func(want string) {
			r.T.Helper()
			testenv.Eventually(r.T, "the row has version "+want, func() bool {
				var version string
				return db.QueryRowContext(r.T.Context(), "SELECT version FROM latest").Scan(&version) == nil && version == want
			})
		}
		for _, version := range []int{1780000000, 1780000001000, 1770000000, 1780000002, 1780000003} {
			r.Produce(r.Event("t", "o", version))
		}
		stages := r.startIn(order.Increasing, inPlace, apply.Config{Stage: r.Config, Sink: table})
		awaitRow("1780000001000")

		const lower = "lower o --from 1780000001000 --to 1780000000"
		r.run(cli.BadUsage, "", "lower o --from 1 --to 2", "below")
		r.run(cli.Failed, "", "lower o --from 1780000001 --to 1", "no order")
		r.run(cli.Done, "", lower+" --dry-run", "not_sent")
		r.run(cli.Done, "", lower, "lowered the version", " done")
		awaitRow("1780000003")
		r.run(cli.Failed, "", lower, "no order")
		r.run(cli.Done, "", "quarantine discard "+r.entry("--reason version_stale"), " done")

		// A retry of the wrong event does not bring its version back.
		r.Produce(r.Event("t", "o", 1780000001000), r.Event("t", "o", 1780000004))
		awaitRow("1780000004")
		stages.Drain()
		r.run(cli.Done, "", "audit --sql-table latest --sink "+table.URL)
	})
}

func TestAReplayOverwritesNothingNewer(t *testing.T) {
	t.Parallel()
	for _, mode := range []order.Mode{order.Increasing, order.Arrival} {
		t.Run(string(mode), func(t *testing.T) {
			bothLayouts(t, func(r rig, inPlace bool) {
				r.Produce(r.Raw("t", payload("o", 5, "first")), r.Raw("t", "{"), r.Raw("t", payload("o", 5, "third")), r.Raw("t", `{"tenant_id":"t"}`))
				stages := r.startIn(mode, inPlace, r.Apply())
				r.run(cli.Done, payload("o", 5, "second"), "quarantine replay --wait 0 --payload - --reason invalid_json")
				testenv.Eventually(r.T, "it is quarantined again", func() bool { return stages.Count("quarantined") == 3 })
				r.run(cli.Findings, "", "quarantine replay "+r.entry("--reason event_overtaken"), "quarantined_again")
				r.run(cli.Done, payload("o", 5, "fourth"), "quarantine replay --payload - --reason order_id_missing", " done")
				stages.Drain()
				if got := fmt.Sprint(r.notes()); got != "[first third fourth]" {
					r.T.Errorf("delivered %s", got)
				}
				for _, h := range r.Read(r.Output)[2].Headers {
					if strings.HasPrefix(h.Key, "orderly.replay") {
						r.T.Errorf("the output has header %s", h.Key)
					}
				}
			})
		})
	}
}

func TestACorrectedEventKeepsItsKeyAndNoOtherHasIt(t *testing.T) {
	bothLayouts(t, func(r rig, inPlace bool) {
		inner, err := sink.New(sink.Config{URL: "sqlite:" + filepath.Join(r.T.TempDir(), "db"), Mode: sink.Events})
		if err != nil {
			r.T.Fatal(err)
		}
		to := &picky{Sink: inner, keys: map[string][]string{}}
		withID := func(order, id, note string) string {
			return fmt.Sprintf(`{"event_id":%q,%s`, id, payload(order, 5, note)[1:])
		}
		r.Produce(r.Raw("t", payload("bytes", 5, "bad")), r.Raw("t", withID("id", "e1", "bad")))
		stages := r.startIn(order.Increasing, inPlace, apply.Config{Stage: r.Config, Custom: to})
		// Each is corrected twice, and the first correction fails too.
		r.run(cli.Findings, payload("bytes", 5, "bad again"), "quarantine replay --payload - --order bytes", "quarantined_again")
		r.run(cli.Done, payload("bytes", 5, "good"), "quarantine replay --payload - --order bytes", " done")
		r.run(cli.Findings, withID("id", "e2", "bad"), "quarantine replay --payload - --order id", "quarantined_again")
		r.run(cli.Findings, "", "resume id", "quarantined_again")
		r.run(cli.Done, withID("id", "e3", "good"), "quarantine replay --payload - --order id", " done")
		// Retries of the originals are duplicates, and then come other events of the same version.
		r.Produce(r.Raw("t", payload("bytes", 5, "bad")), r.Raw("t", withID("id", "e1", "bad")))
		r.Produce(r.Raw("t", payload("bytes", 5, "other")), r.Raw("t", withID("id", "e4", "good")))
		stages.Drain().Stop()
		r.run(cli.Done, "", "quarantine list", "No entries")
		for event, keys := range to.keys {
			if last := len(keys) - 1; len(slices.Compact(slices.Clone(keys))) != 2 || keys[last] == keys[last-1] {
				r.T.Errorf("%s had the keys %v", event, keys)
			}
		}
	})
}

func TestAnUnprovenDuplicateNeedsAnIDToGoOn(t *testing.T) {
	bothLayouts(t, func(r rig, inPlace bool) {
		for _, note := range []string{"A", "B", "A"} {
			r.Produce(r.Raw("t", payload("o", 5, note)))
		}
		stages := r.startIn(order.Increasing, inPlace, r.Apply())
		r.run(cli.Findings, "", "quarantine replay --all", "quarantined_again", "duplicate_unproven")
		r.run(cli.Done, `{"event_id":"e3",`+payload("o", 5, "A")[1:], "quarantine replay --all --payload -", " done")
		stages.Drain()
		if got := fmt.Sprint(r.notes()); got != "[A B A]" {
			r.T.Errorf("delivered %s", got)
		}
	})
}
