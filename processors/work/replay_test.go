package work_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/work"
)

func (r *rig) repair(action formats.Action, e *formats.Quarantined) {
	value := (&formats.Repair{Action: action, ID: e.ID, Row: e.Row, Record: e.Record}).Encode()
	r.Produce(&kgo.Record{Topic: catalog.RepairTopic(e.Stage), Value: value})
}

func TestACorrectedReplayKeepsItsKeyAndTakesEffectOnce(t *testing.T) {
	r := newRig(t)
	const corrected = `{"id":"good","corrected":true}` // with the business key of a job that is done
	applied := make(chan sink.Event, 10)
	r.config.Sink.URL = "sqlite:" + filepath.Join(t.TempDir(), "db")
	r.config.Sink.Apply = func(_ context.Context, _ *sql.Tx, e sink.Event) error {
		if string(e.Payload) == corrected {
			applied <- e
		} else if e.Key != r.config.Group+":good" {
			return fault.Permanent("declined", errDown)
		}
		return nil
	}
	r.send("good", "bad")
	r.start(nil)
	entry := r.awaitQuarantine(1)[0]
	entry.Record.Value = []byte(`{"still":"wrong"}`)
	r.repair(formats.Replay, entry)
	for _, e := range r.awaitQuarantine(3) {
		if e.Repair == "" {
			entry = e
		}
	}
	entry.Record.Value = []byte(corrected)
	r.repair(formats.Replay, entry)
	r.repair(formats.Replay, entry)
	r.awaitQuarantine(4)
	r.settle()
	if len(applied) != 1 || (<-applied).Key != r.config.Group+":bad" {
		t.Errorf("the attempts were %+v", r.attempts)
	}
}

func TestAJobThatFailsAgainAfterASeekHasAnOpenEntry(t *testing.T) {
	r := newRig(t)
	decline := func(context.Context, *work.Job) error { return fault.Permanent("declined", errDown) }
	r.send("bad")
	stop := r.start(decline)
	closed := r.awaitQuarantine(1)[0]
	r.repair(formats.Discard, closed)
	r.settle()
	stop()
	must(t, r.config.Seek(t.Context(), r.config.Source, "oldest"))
	r.start(decline)
	ids := map[string]bool{}
	for _, e := range r.awaitQuarantine(3) {
		ids[e.ID] = true
	}
	if len(ids) != 2 {
		t.Errorf("the second failure went into the discarded entry %s", closed.ID)
	}
}
