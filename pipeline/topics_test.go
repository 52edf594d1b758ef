package pipeline_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/statedir"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func must[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// counted returns a pipeline whose counter has run and stopped, with its group and table.
func counted(t *testing.T) (p *stagetest.Pipeline, group, table string) {
	t.Parallel()
	p = stagetest.New(t, 1)
	p.Feed(10, "a", "b")
	p.Start(p.Counter(0, nil)).Drain().Stop()
	return p, p.Config.Name + ".count", catalog.TableTopic(p.Config.Name + ".count")
}

func succeeds[T any](t *testing.T, phrase string, args ...string) {
	t.Helper()
	if got := stagetest.Command[T](t, "yes\n", args...); got.Status != 0 || !strings.Contains(got.Out, phrase) {
		t.Fatalf("%v: %+v", args, got)
	}
}

func remove(p *stagetest.Pipeline, topic string) {
	if err := (&kafka.Cluster{Client: p.Client, Admin: p.Admin}).Delete(p.T.Context(), topic); err != nil {
		p.T.Fatal(err)
	}
	p.Client.PurgeTopicsFromClient(topic)
}

func TestATableThatEndsInAnAbortedBatchIsRecovered(t *testing.T) {
	p, group, table := counted(t)
	client := must[*kgo.Client](t)(p.Conn.Franz(kgo.TransactionalID(group + ".other")))
	defer client.Close()
	for _, topic := range []string{table, p.Source} {
		must[bool](t)(true, client.BeginTransaction())
		must[bool](t)(true, client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Key: []byte("a"), Value: []byte("99")}).FirstErr())
		must[bool](t)(true, client.EndTransaction(t.Context(), kgo.TryAbort))
	}
	p.Config.StateDir = t.TempDir()
	running := p.Start(p.Counter(0, nil))
	testenv.Eventually(t, "lag is zero behind the marker", func() bool { return p.Committed(group, p.Source) == 22 })
	if lag := running.Drain().Stages[0].Status().Lanes[0].Lag; lag != 0 {
		t.Errorf("the lag is %d", lag)
	}
	p.Feed(1, "a")
	p.AwaitExact()
}

func TestADamagedDirectoryIsRebuilt(t *testing.T) {
	p, group, table := counted(t)
	for _, pattern := range []string{"MANIFEST-*", "*.ldb", "CURRENT"} {
		files, _ := filepath.Glob(filepath.Join(statedir.Path(p.Config.StateDir, group, 0), table, "0", pattern))
		for _, file := range files {
			must[bool](t)(true, os.Truncate(file, 9))
		}
		if len(files) == 0 {
			t.Fatalf("no %s to damage", pattern)
		}
		p.Feed(1, "a", "b")
		p.Start(p.Counter(0, nil)).Drain().Stop()
		p.AwaitExact()
	}
}

func TestAfterAResetAKeptDirectoryIsNotUsed(t *testing.T) {
	p, _, table := counted(t)
	if got := stagetest.Command[tooltest.Reset](t, "no\n", p.Flags()...); got.Status != 1 || !strings.Contains(got.Out, table) || len(p.Read(table)) == 0 {
		t.Fatalf("a refused reset gave %+v", got)
	}
	succeeds[tooltest.Reset](t, table, p.Flags()...)
	remove(p, p.Output)
	running := p.Start(p.Counter(0, nil))
	p.AwaitExact()
	if got := stagetest.Command[tooltest.Reset](t, "", p.Flags("--yes")...); got.Status != 1 || !strings.Contains(got.Err, "live members") {
		t.Errorf("a reset of a running stage gave %+v", got)
	}
	running.Stop()
}

func TestALostTableStopsTheStage(t *testing.T) {
	p, _, table := counted(t)
	running := p.Start(p.Counter(0, nil)).Drain()
	remove(p, table)
	running.Failure(table, "was deleted", "orderly reset")
	p.Start(p.Counter(0, nil)).Failure(table, "was deleted", "orderly reset")
	p.CreateTopic(table, 1, map[string]string{"cleanup.policy": "compact"})
	p.Start(p.Counter(0, nil)).Failure(table, "created again")
}

func TestARecreatedInputNeedsASeek(t *testing.T) {
	p, group, _ := counted(t)
	remove(p, p.Source)
	p.CreateTopic(p.Source, 1, nil)
	p.Feed(15, "a", "b")
	p.Start(p.Counter(0, nil)).Failure(p.Source, "created again", "orderly seek")
	succeeds[tooltest.Seek](t, "created again", p.Flags("--group", group, "--to", "oldest")...)
	p.Start(p.Counter(0, nil))
	p.AwaitExact()
}

func deleteBefore(p *stagetest.Pipeline, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(p.Source, 0, offset, -1)
	if deleted, err := p.Admin.DeleteRecords(p.T.Context(), offsets); err != nil || deleted.Error() != nil {
		p.T.Fatal(err, deleted)
	}
}

func TestDeletedRecordsStopTheStageAndAreNamed(t *testing.T) {
	p, group, _ := counted(t)
	p.Produce(p.Raw("a", "lost"), p.Raw("a", "lost"), p.Raw("a", "lost"))
	p.Feed(2, "a")
	deleteBefore(p, 23)
	p.Start(p.Counter(0, nil)).Failure(p.Source+"/0: offsets 20 to 22", "orderly seek --group "+group)
	succeeds[tooltest.Seek](t, "20 to 22", p.Flags("--group", group, "--to", "oldest")...)
	succeeds[tooltest.Seek](t, "none was moved", p.Flags("--group", group, "--to", "oldest")...)
	p.Start(p.Counter(0, nil))
	p.AwaitExact()
}

func TestRecordsDeletedUnderAPausedFetchStopTheStage(t *testing.T) {
	t.Parallel()
	p, gate := stagetest.New(t, 1), make(chan struct{})
	p.Feed(200_000, "k")
	running := p.Start(p.Counter(0, func(c *pipeline.Context) { hang(c, gate) }))
	testenv.Eventually(t, "the stage has fetched", func() bool {
		lanes := running.Stages[0].Status().Lanes
		return len(lanes) > 0 && lanes[0].Lag > 0
	})
	deleteBefore(p, 199_999)
	close(gate)
	running.Failure("to 199998 were deleted before they were read")
	if _, err := p.Counted(); err != nil {
		t.Error(err)
	}
}

func TestAChangedPartitionCountIsRefused(t *testing.T) {
	p, _, table := counted(t)
	p.Grow(p.Output, 2)
	counter := p.Counter(0, nil)
	p.Start(counter).Failure(p.Output+" has 2 partitions, and had 1", "--accept-partitions 2")
	counter.Config.AcceptPartitions = 2
	running := p.Start(counter).Drain()
	p.Grow(table, 3)
	running.Failure(table + " has 3 partitions, and had 1")
	p.Start(counter).Failure(table, "has 3")
}

func TestNoCreateOnlyChecks(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	p.Config.NoCreate = true
	counter := p.Counter(0, nil)
	p.Start(counter).Failure(".settings", "--no-create", "orderly plan")
	for _, need := range must[pipeline.Plan](t)(pipeline.PlanFor(p.Config.Name, counter.Graph, 2, 1<<20)).Topics {
		p.CreateTopic(need.Name, need.Partitions, need.Config)
	}
	p.Feed(3, "a")
	p.Start(counter).Drain().Stop()
	p.AwaitExact()

	must[kadm.AlterConfigsResponses](t)(p.Admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "retention.ms", Value: new("1000")}}, p.Config.Name+".quarantine"))
	testenv.Eventually(t, "a quarantine that expires is refused", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		err := pipeline.Run(ctx, counter.Config, counter.Graph)
		return err != nil && strings.Contains(err.Error(), "retention.ms=1000")
	})
}

func TestOnlyWhatEveryReaderHasReadIsTrimmed(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Config.Retain = time.Second
	middle := p.Config.Name + ".middle"
	stage := func(group, from string, to goka.Edge) stagetest.Graph {
		return stagetest.Graph{Config: p.Config, Graph: goka.DefineGroup(goka.Group(p.Config.Name+group), to,
			pipeline.Input(goka.Stream(from), new(codec.Bytes), func(c goka.Context, value any) { c.Emit(goka.Stream(to.Topic()), c.Key(), value) }))}
	}
	reader := func(group string) stagetest.Graph {
		return stage(group, middle, goka.Output(goka.Stream(p.Output), new(codec.Bytes)))
	}
	p.Feed(5, "k")
	writer := stage(".first", p.Source, pipeline.Internal(goka.Stream(middle), new(codec.Bytes)))
	p.Start(writer, reader(".fast"), reader(".slow")).Drain().Stop()
	p.Feed(3, "k")
	p.Start(writer, reader(".fast")).Drain()
	testenv.Eventually(t, "the first five are trimmed", func() bool { return len(p.Read(middle)) <= 3 })
	p.Start(reader(".slow")).Drain()
	if got := len(p.Read(p.Output)); got != 16 {
		t.Errorf("two readers copied %d records of 8", got)
	}
}
