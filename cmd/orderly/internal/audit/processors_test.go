package audit_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/orderly/orderly/cmd/orderly/internal/audit"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func TestAProcessorIsListedAndMustHaveTakenItsInput(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	var failing atomic.Bool
	processor := stagetest.Graph{Config: p.Config, Graph: sequence.After(p.Config.Name, "own", func(c *pipeline.Context) error {
		if c.Key() == "bad" && failing.Load() {
			return errors.New("not now")
		}
		return nil
	})}
	expect := func(status int, phrase string) {
		t.Helper()
		r := stagetest.Command[audit.Command](t, "", p.Flags("--wait", "0s")...)
		if r.Status != status || !strings.Contains(r.Out, "Processor "+p.Config.Name+".own") || !strings.Contains(r.Out, phrase) {
			t.Errorf("want status %d and %q, got %+v", status, phrase, r)
		}
	}
	stages := p.Start(p.Rekey(), p.Apply()).Drain()
	p.Start(processor).Drain().Stop()
	p.Produce(p.Event("acme", "bad", 1), p.Event("acme", "good", 1))
	stages.Drain()
	expect(3, "offsets left to read")

	failing.Store(true)
	running := p.Start(processor)
	testenv.Eventually(t, "the failing order waits in the table", func() bool { return p.Committed(p.Config.Name+".own", p.Config.Name+".sequenced") >= 3 })
	expect(3, "1 records that wait for a retry")
	failing.Store(false)
	running.Drain()
	expect(0, "unread 0, parked 0, postponed 0, quarantined 0")
}
