package rekey_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/stages/sequencer"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func upTo(n int) string {
	var versions []string
	for v := range n {
		versions = append(versions, fmt.Sprint(v+1))
	}
	return strings.Join(versions, " ")
}

func TestALongWaitBlocksNoOtherOrder(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ waiting, size int }{"3000 of 1 KiB": {3000, 1024}, "over the limit": {order.MaxHeld + 1, 0}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := stagetest.New(t, 1)
			var records []*kgo.Record
			for v := range c.waiting {
				records = append(records, event(p, `"slow"`, fmt.Sprint(v+2), `,"pad":"`+strings.Repeat("x", c.size)+`"`))
			}
			p.Produce(append(records, p.Event("t", "other", 1))...)
			run(p, codecs.Schema{}).Stop()
			overflow := slices.Repeat([]string{"held_limit"}, max(c.waiting-order.MaxHeld, 0))
			expect(p, map[string]string{"t/other": "1"}, overflow...)

			p.Config.StateDir = t.TempDir()
			p.Produce(p.Event("t", "slow", 1), records[len(records)/2])
			if n := run(p, codecs.Schema{}).Count(sequencer.CountDuplicates); n != 1 {
				overflow = append(overflow, "version_too_old") // the release had already passed it
			}
			expect(p, map[string]string{"t/other": "1", "t/slow": upTo(min(c.waiting, order.MaxHeld) + 1)}, overflow...)
		})
	}
}

func TestTimeoutsAreOptIn(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(p.Event("t", "late", 3), p.Event("t", "late", 2), p.Event("t", "gap", 1), p.Event("t", "gap", 90), p.Event("t", "gap", 92))
	run(p, codecs.Schema{}).Stop()
	expect(p, map[string]string{"t/gap": "1"})

	config := p.Rekey()
	config.FirstWait = time.Millisecond
	p.Start(config, p.Apply()).Drain().Stop()
	notes := []string{"skipped versions 1 to 1 after waiting 1ms"}
	expect(p, map[string]string{"t/gap": "1", "t/late": "2 3"}, notes...)

	config.GapTimeout = time.Millisecond
	running := p.Start(config, p.Apply()).Drain()
	p.Produce(p.Event("t", "gap", 91))
	running.Drain()
	expect(p, map[string]string{"t/gap": "1 90 92", "t/late": "2 3"},
		append(notes, "skipped versions 2 to 89 after waiting 1ms", "skipped versions 91 to 91 after waiting 1ms", "version_skipped")...)
}

func TestABacklogDoesNotMakeAGapTimeOut(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(p.Event("t", "o", 2))
	run(p, codecs.Schema{}).Stop()
	var backlog []*kgo.Record
	for range 20_000 {
		backlog = append(backlog, p.Event("t", "filler", 1))
	}
	p.Produce(append(backlog, p.Event("t", "o", 1))...)
	config := p.Rekey()
	config.GapTimeout = time.Millisecond
	p.Start(config, p.Apply()).Drain()
	expect(p, map[string]string{"t/o": "1 2", "t/filler": "1"})
}

func TestExpiryForgetsFinishedOrdersButNotWaitingOnes(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	done := event(p, `"done"`, "1", `,"type":"delivered"`)
	p.Produce(done, p.Event("t", "open", 1), event(p, `"held"`, "1", `,"type":"delivered"`), p.Event("t", "held", 3))
	config := p.Rekey()
	config.ExpireFinished, config.Events.FinalTypes = time.Millisecond, []string{"delivered"}
	running := p.Start(config, p.Apply())
	testenv.Eventually(t, "an order expires", func() bool { return running.Count(sequencer.CountExpired) > 0 })
	running.Stop()
	p.Produce(done, p.Event("t", "open", 2), p.Event("t", "held", 2))
	run(p, codecs.Schema{}).Stop()
	expect(p, map[string]string{"t/done": "1", "t/open": "1 2", "t/held": "1 2 3"})

	config.ExpireFinished, config.ExpireIdle = 0, time.Millisecond
	running = p.Start(config)
	testenv.Eventually(t, "the other orders expire", func() bool { return running.Count(sequencer.CountExpired) == 2 })
}

func TestSettingsThatStateDependsOnAreRecorded(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	p.Produce(p.Event("t", "o", 1))
	config := p.Rekey()
	config.Events.Start = ""
	_, err := config.Open(t.Context())
	stagetest.Refused(t, err, "already has", "--start")
	if topics, _ := p.Admin.ListTopics(t.Context()); topics.Has(catalog.SettingsTopic(p.Config.Name)) {
		t.Error("a refused start made a topic")
	}
	run(p, codecs.Schema{}).Stop()

	config.Events.OrderField = "order_id,id"
	p.Produce(p.Raw("t", `{"tenant_id":"t","id":"o","version":2}`))
	p.Start(config, p.Apply()).Drain().Stop()
	expect(p, map[string]string{"t/o": "1 2"})
	config.Events.OrderField, config.Events.Versions = "id", "arrival"
	_, err = config.Open(t.Context())
	stagetest.Refused(t, err, `--order-field is "id", but was "order_id,id"`, `--versions is "arrival", but was "dense"`, "orderly reset")
}

func TestAGrowingSourceKeepsEveryOrderInSequence(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	p.Produce(p.Event("t", "o", 1), p.Event("t", "o", 3))
	running := run(p, codecs.Schema{})
	p.Grow(p.Source, 5)
	p.ProduceTo(4, p.Event("t", "o", 2), p.Raw("t", "bad"))
	testenv.Eventually(t, "the new partition is read", func() bool { return len(p.Read(p.Output)) == 3 })
	running.Drain()
	expect(p, map[string]string{"t/o": "1 2 3"}, "invalid_json")
}
