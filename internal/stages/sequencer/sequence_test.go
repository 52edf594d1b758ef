package sequencer_test

import (
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/stages/sequencer"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// rig is a pipeline that delivers to a topic, with a rekey or in place.
type rig struct {
	*stagetest.Pipeline
	inPlace  bool
	schema   codecs.Schema
	timeouts sequence.Timeouts
	start    string
}

func bothLayouts(t *testing.T, mode order.Mode, test func(r *rig)) {
	for _, inPlace := range []bool{false, true} {
		t.Run(fmt.Sprint(mode, " in place ", inPlace), func(t *testing.T) {
			t.Parallel()
			test(&rig{Pipeline: stagetest.New(t, 1), inPlace: inPlace, schema: codecs.Schema{Versions: mode}, start: "oldest"})
		})
	}
}

func (r *rig) applier() apply.Config {
	config := r.Apply()
	config.InPlace.Source, config.InPlace.Start, config.InPlace.Schema, config.InPlace.Timeouts = r.Source, r.start, r.schema, r.timeouts
	return config
}

func (r *rig) run() *stagetest.Running {
	if r.inPlace {
		return r.Start(r.applier()).Drain()
	}
	config := r.Rekey()
	config.Events.Start, config.Events.Schema, config.Timeouts = r.start, r.schema, r.timeouts
	return r.Start(config, r.Apply()).Drain()
}

// event returns an event of an order. An empty id is none.
func (r *rig) event(order string, version int, id, note string) *kgo.Record {
	return r.Raw("t", fmt.Sprintf(`{"tenant_id":"t","order_id":%q,"version":%d,"event_id":%q,"note":%q}`, order, version, id, note))
}

// expect checks that the output has exactly these records, and the quarantine entries with these reasons.
func (r *rig) expect(want []*kgo.Record, reasons ...string) {
	r.T.Helper()
	got := r.Read(r.Output)
	if !slices.EqualFunc(got, want, func(a, b *kgo.Record) bool { return string(a.Value) == string(b.Value) }) {
		r.T.Errorf("the output has %d records, which are not the %d wanted: %v", len(got), len(want), r.Versions(r.Output))
	}
	var found []string
	for _, q := range r.Quarantine() {
		found = append(found, q.Reason)
	}
	if !slices.Equal(found, reasons) {
		r.T.Errorf("quarantined %q, want %q", found, reasons)
	}
}

var modes = []order.Mode{order.Dense, order.Increasing, order.Arrival}

func TestOneIDWithTwoContents(t *testing.T) {
	t.Parallel()
	for _, mode := range modes {
		bothLayouts(t, mode, func(r *rig) {
			// The first is from before the start, so only its digest is kept.
			r.Produce(r.event("o", 1, "e1", "100"))
			r.start = "newest"
			running := r.run()
			second := r.event("o", 2, "e2", "100")
			r.Produce(r.event("o", 1, "e1", "100"), r.event("o", 1, "e1", "999"), second, r.event("o", 2, "e2", "100"), r.event("o", 2, "e2", "999"))
			running.Drain().Stop()
			r.schema.Duplicates = codecs.ByID
			r.Produce(r.event("o", 2, "e2", "555"))
			if n := r.run().Count(sequencer.CountDuplicates); n != 1 {
				r.T.Errorf("--duplicates id counted %d", n)
			}
			r.expect([]*kgo.Record{second}, "event_id_conflict", "event_id_conflict")
		})
	}
}

func TestADuplicateAnyNumberOfEventsLate(t *testing.T) {
	t.Parallel()
	for _, mode := range modes[1:] {
		bothLayouts(t, mode, func(r *rig) {
			var events []*kgo.Record
			for i := range 3 * order.Remembered {
				events = append(events, r.event("o", 7, fmt.Sprint(i), ""))
			}
			r.Produce(events...)
			r.Produce(r.event("o", 7, "0", ""))
			r.run().Stop()
			r.Config.StateDir = r.T.TempDir()
			r.Produce(events...)
			r.Produce(r.event("o", 7, "1", "changed"))
			r.run()
			r.expect(events, "event_id_conflict")
		})
	}
}

func TestNothingIsDeliveredAgainAfterExpiry(t *testing.T) {
	t.Parallel()
	reasons := map[order.Mode][]string{order.Dense: {"version_too_old"}, order.Increasing: {"version_stale"}}
	for _, mode := range modes {
		bothLayouts(t, mode, func(r *rig) {
			events := []*kgo.Record{r.event("o", 1, "a", ""), r.event("o", 2, "b", ""), r.event("o", 3, "c", "")}
			r.Produce(events[:2]...)
			r.timeouts.ExpireIdle = time.Millisecond
			running := r.run()
			testenv.Eventually(r.T, "the order expires", func() bool { return running.Count(sequencer.CountExpired) > 0 })
			running.Stop()
			r.timeouts.ExpireIdle = 0
			r.Produce(r.event("o", 1, "a", ""), r.event("o", 2, "b", ""), events[2])
			r.run()
			r.expect(events, reasons[mode]...)
			if got := strings.Join(r.Versions(r.Output)["t/o"], " "); got != "1 2 3" {
				r.T.Errorf("the versions are %s", got)
			}
		})
	}
}

func TestABAInOneVersionWithNoIDs(t *testing.T) {
	t.Parallel()
	bothLayouts(t, order.Increasing, func(r *rig) {
		a, b, c := func() *kgo.Record { return r.event("o", 5, "", "A") }, func() *kgo.Record { return r.event("o", 5, "", "B") }, r.event("o", 6, "", "C")
		r.Produce(a(), a(), b(), b(), a(), b(), c, a(), b())
		if n := r.run().Count(sequencer.CountDuplicates); n != 4 {
			r.T.Errorf("%d duplicates, want the two retries and the two of an older version", n)
		}
		r.expect([]*kgo.Record{a(), b(), c}, "duplicate_unproven", "duplicate_unproven")
	})
}

func TestWithNoTopicsTheSinkAloneGuards(t *testing.T) {
	t.Parallel()
	for mode, want := range map[sink.Mode]string{sink.Latest: "2", sink.Events: "1,2"} {
		r := &rig{Pipeline: stagetest.New(t, 1), start: "oldest", schema: codecs.Schema{Versions: order.Increasing}}
		r.Produce(r.event("o", 1, "a", ""), r.event("o", 2, "b", ""), r.event("o", 1, "a", ""))
		file := filepath.Join(t.TempDir(), "db")
		config := r.applier()
		config.ToTopic, config.InPlace.NoTopics, config.Sink = "", true, sink.Config{URL: "sqlite:" + file, Mode: mode, Table: "rows"}
		r.Start(config).Drain().Stop()
		db, err := sql.Open("sqlite", file)
		if err != nil {
			t.Fatal(err)
		}
		var got string
		err = db.QueryRowContext(t.Context(), `SELECT group_concat(version ORDER BY version) FROM "rows"`).Scan(&got)
		if err := errors.Join(err, db.Close()); err != nil || got != want {
			t.Errorf("%s has the versions %s, want %s: %v", mode, got, want, err)
		}
	}
}
