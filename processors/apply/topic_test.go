package apply_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/test/stagetest"
)

// inPlaceAs returns an applier of another pipeline, with p's source and output.
func inPlaceAs(p *stagetest.Pipeline, suffix, start string) apply.Config {
	to := p.Apply()
	to.Stage.Name += suffix
	to.InPlace.Source, to.InPlace.Start = p.Source, start
	return to
}

func expectOutput(p *stagetest.Pipeline, want string) {
	p.T.Helper()
	if got := fmt.Sprint(p.Versions(p.Output)["t/a"]); got != want {
		p.T.Errorf("the output has versions %s, want %s", got, want)
	}
}

func TestATopicHasOneWriterUnlessItIsShared(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	running := p.Start(p.Rekey(), p.Apply()).Drain()
	second, other := p.Apply(), inPlaceAs(p, "-other", "oldest")
	second.ID = "second"
	owner := topology.ApplyGroup(p.Config.Name, "main")
	refusedToOpen(t, second, "is the output of "+owner, "--share")
	refusedToOpen(t, other, "is the output of "+owner, "--share")

	p.Produce(p.Event("t", "a", 1))
	running.Drain().Stop()
	other.Sink.Share = true
	p.Start(other).Drain().Stop()
	other.Sink.Share = false
	p.Start(other, p.Apply()).Drain() // both go on, with no flag
	expectOutput(p, "[1 1]")
}

func TestOfTwoAppliersThatStartAtOnceNotBothGetTheTopic(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	results := make(chan error)
	for _, suffix := range []string{"-a", "-b"} {
		go func() {
			group, err := inPlaceAs(p, suffix, "oldest").Open(t.Context())
			if err == nil {
				group.Close()
			}
			results <- err
		}()
	}
	first, second := <-results, <-results
	if first == nil {
		first = second
	}
	stagetest.Refused(t, first, "is the output of")
}

func TestACureSharesItsReliefsTopicOnlyAfterWhatThatDelivered(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	old := p.Config.Name + "-old"
	p.Produce(p.Event("t", "a", 1), p.Event("t", "a", 2))
	commit(p, old, p.Source, 1)
	p.Start(inPlaceAs(p, "-relief", "group:"+old)).Drain().Stop()
	cure := inPlaceAs(p, "-cure", "group:"+old)
	refusedToOpen(t, cure, "would be repeated", "handback")

	commit(p, old, p.Source, 2)
	p.Produce(p.Event("t", "a", 3))
	p.Start(cure).Drain()
	expectOutput(p, "[2 3]")
}

func TestATopicWithRecordsFromBeforeAResetIsRefused(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.CreateTopic(p.Output, 1, nil)
	p.Produce(p.Event("t", "a", 1), &kgo.Record{Topic: p.Output, Key: []byte("k"), Value: []byte("not an applier's, so no obstacle")})
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	for _, flags := range [][]string{{"--yes", "--applier", "main"}, {"--yes"}} {
		if got := stagetest.Command[tooltest.Reset](t, "", p.Flags(flags...)...); got.Status != 0 {
			t.Fatal(got)
		}
		first := p.Start(p.Rekey()).Drain()
		refusedToOpen(t, p.Apply(), "orderly reset", "--share")
		first.Stop()
	}
	expectOutput(p, "[1]")
}

func TestAnOutputTopicThatIsGoneStopsTheApplier(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(p.Event("t", "a", 1))
	first := p.Start(p.Rekey()).Drain()
	running := p.Start(p.Apply()).Drain()
	succeed(t, recordsOf(p).Cluster.Delete(t.Context(), p.Output))
	p.Client.PurgeTopicsFromClient(p.Output)
	running.Failure(p.Output+" was deleted", "--new-output")
	p.Start(p.Apply()).Failure(p.Output+" was deleted", "--new-output")
	p.CreateTopic(p.Output, 1, nil)
	p.Start(p.Apply()).Failure("created again", "--new-output")

	group := topology.ApplyGroup(p.Config.Name, "main")
	if got := stagetest.Command[tooltest.Seek](t, "yes\n", p.Flags("--group", group, "--new-output", p.Output)...); got.Status != 0 {
		t.Fatal(got)
	}
	p.Produce(p.Event("t", "a", 2))
	first.Drain()
	p.Start(p.Apply()).Drain()
	expectOutput(p, "[2]")
}
