package sequencer_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/stages/sequencer"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func inPlace(t *testing.T) *rig {
	t.Parallel()
	return &rig{Pipeline: stagetest.New(t, 2), inPlace: true, start: "oldest"}
}

var stopped = []string{`order "o"`, "partitions 0 and 1", "`rekey`"}

func (r *rig) expectAtMostOnce() {
	r.T.Helper()
	if got := r.Versions(r.Output)["t/o"]; len(got) > 1 {
		r.T.Errorf("delivered %v", got)
	}
}

func TestInPlaceAnOrderInTwoPartitionsStopsEachStart(t *testing.T) {
	r := inPlace(t)
	r.ProduceTo(0, r.Event("t", "o", 1))
	r.ProduceTo(1, r.Event("t", "o", 1))
	for range 2 {
		r.Start(r.applier()).Failure(stopped...)
	}
	r.expectAtMostOnce()
}

func TestInPlaceAnOrderIsFoundInALargeTable(t *testing.T) {
	r := inPlace(t)
	var others []*kgo.Record
	for i := range sequencer.ScannedRows + 1 {
		others = append(others, r.Event("other", fmt.Sprint(i), 1))
	}
	r.ProduceTo(0, append(others, r.Event("t", "o", 1))...)
	r.run().Stop()
	r.ProduceTo(1, r.Event("t", "o", 1))
	r.Start(r.applier()).Failure(stopped...)
	r.expectAtMostOnce()
}

func TestInPlaceAnExpiredOrderIsStillFound(t *testing.T) {
	r := inPlace(t)
	r.ProduceTo(0, r.Event("t", "o", 1))
	r.timeouts.ExpireIdle = time.Millisecond
	running := r.run()
	testenv.Eventually(t, "the order expires", func() bool { return running.Count(sequencer.CountExpired) > 0 })
	running.Stop()
	r.ProduceTo(1, r.Event("t", "o", 1))
	r.Start(r.applier()).Failure(stopped...)
	r.expectAtMostOnce()
}

func TestInPlaceAnOrderThatMovedBeforeTheStartStopsOnlyIfItGoesOn(t *testing.T) {
	r := inPlace(t)
	r.ProduceTo(0, r.Event("t", "o", 1))
	r.ProduceTo(1, r.Event("t", "o", 2))
	r.start = "newest"
	running := r.run()
	r.ProduceTo(1, r.Event("t", "o", 3))
	running.Failure(`order "o"`, "`rekey`")
}

func TestInPlaceAGrownSourcePointsToTheRekey(t *testing.T) {
	r := inPlace(t)
	r.ProduceTo(0, r.Event("t", "o", 1))
	running := r.run()
	r.Grow(r.Source, 3)
	r.ProduceTo(2, r.Event("t", "o", 1))
	running.Failure("3 partitions", "`rekey`")
	r.expectAtMostOnce()
}

func TestInPlaceAnOrderInThePartitionsOfTwoInstances(t *testing.T) {
	t.Parallel()
	// With a table the first event is known from the other instance's rows, and without from its source partition.
	for _, from := range []string{"table", "source"} {
		t.Run(from, func(t *testing.T) {
			r := inPlace(t)
			if from == "table" {
				r.ProduceTo(0, r.Event("t", "o", 1))
			}
			first := r.run()
			r.Config.StateDir = t.TempDir()
			second := r.Start(r.applier())
			testenv.Eventually(t, "each instance has a partition", func() bool {
				return len(first.Stages[0].Status().Lanes) == 1 && len(second.Stages[0].Status().Lanes) == 1
			})
			// One tenant may have different orders in each.
			for p := range int32(2) {
				var own []*kgo.Record
				for i := range 50 {
					own = append(own, r.Event("t", fmt.Sprint(p, "-", i), 1))
				}
				r.ProduceTo(p, own...)
			}
			testenv.Eventually(t, "the other orders are delivered", func() bool { return len(r.Versions(r.Output)) >= 100 })
			if from == "source" {
				r.ProduceTo(0, r.Event("t", "o", 1))
			}
			r.ProduceTo(1, r.Event("t", "o", 1))
			for _, running := range []*stagetest.Running{first, second} {
				running.Failure(stopped...)
			}
			r.expectAtMostOnce()
		})
	}
}

func TestTheAdviceOfAStoppedInPlaceApplierWorks(t *testing.T) {
	t.Parallel()
	for name, partition := range map[string]int32{"another partition": 1, "a new partition": 2} {
		t.Run(name, func(t *testing.T) {
			r := inPlace(t)
			r.ProduceTo(0, r.Event("t", "o", 1))
			running := r.run()
			if partition == 2 {
				r.Grow(r.Source, 3)
			}
			r.ProduceTo(partition, r.Event("t", "o", 2))
			running.Failure("handback --repeat")
			group := r.Config.Name + "-old"
			if got := stagetest.Command[tooltest.Handback](t, "", r.Flags("--repeat", "--group", group)...); got.Status != cli.Done {
				t.Fatalf("handback: %+v", got)
			}
			r.Config.Name, r.Output = r.Config.Name+"-cure", r.Output+"-cure"
			r.inPlace, r.start = false, "group:"+group
			r.run()
			r.expect([]*kgo.Record{r.Event("t", "o", 2)})
		})
	}
}
