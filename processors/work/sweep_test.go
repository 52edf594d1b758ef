package work_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/testenv"
	"github.com/orderly/orderly/test/worktest"
)

func newSweepRig(t *testing.T) *rig {
	r := newRig(t)
	r.config.SweepEvery = time.Second
	return r
}

// ran has a worker do the job that send produces, and then stop.
func (r *rig) ran(id string, send func()) {
	stop := r.start(succeed)
	send()
	r.await(id, "done", 1)
	stop()
}

func (r *rig) lose(ids ...string) {
	r.send(ids...)
	worktest.Drop(r.t, r.Cluster, r.config.Group, r.config.Source, 0)
}

func (r *rig) backlog() work.Finding {
	findings, err := r.config.Inspect(r.t.Context())
	must(r.t, err)
	return findings[len(findings)-1]
}

func (r *rig) awaitReceipts() {
	testenv.Eventually(r.t, "every receipt", func() bool { return r.backlog().Detail == "0 offsets are unfinished" })
}

// expectDone counts the jobs that were done, once every offset has its receipt and nothing is left to deliver.
func (r *rig) expectDone(want int) {
	r.t.Helper()
	r.awaitReceipts()
	r.settle()
	if r.count("", "done") != want {
		r.t.Errorf("%d jobs were done, want %d: %v", r.count("", "done"), want, r.attempts)
	}
}

func TestArchivedJobsEndOnceWhenWorkersStart(t *testing.T) {
	r := newSweepRig(t)
	r.ran("first", func() { r.send("first") })
	r.transact("committed", kgo.TryCommit)
	r.lose("lost", "bad")
	r.transact("aborted", kgo.TryAbort)
	r.send("last")
	for range 3 {
		r.start(func(_ context.Context, j *work.Job) error {
			if string(j.Key) == "bad" {
				return fault.Permanent("declined", errDown)
			}
			return nil
		})
	}
	r.await("lost", "done", 1)
	r.await("committed", "done", 1)
	r.expectDone(4)
	if entries := r.quarantine(); len(entries) != 1 || entries[0].Reason != "declined" || entries[0].Record.Topic != r.config.Source {
		t.Errorf("the quarantine has %+v", entries)
	}
}

// With no job after it, nothing moves the broker's start offset again.
func TestAnArchivedJobBeforeAnAbortedTailIsDoneOnce(t *testing.T) {
	r := newSweepRig(t)
	r.ran("first", func() { r.send("first") })
	r.lose("lost")
	r.transact("aborted", kgo.TryAbort)
	r.start(succeed)
	r.await("lost", "done", 1)
	r.expectDone(2)
}

// Workers with few slots acquire parts of batches, between the batches of other open transactions.
func TestInterleavedTransactionsRunOnlyWhatWasCommitted(t *testing.T) {
	r := newRig(t)
	r.config.Workers, r.config.SweepEvery = 3, 2*time.Second
	for range 2 {
		r.start(func(_ context.Context, j *work.Job) error {
			if strings.HasPrefix(string(j.Key), "false") {
				t.Errorf("the aborted job %s at %v ran", j.Key, j.Position)
			}
			return nil
		})
	}
	var producers [3]*kgo.Client
	for i := range producers {
		producer, err := r.Conn.Franz(kgo.TransactionalID(fmt.Sprint(r.config.Name, i)))
		must(t, err)
		defer producer.Close()
		producers[i] = producer
	}
	want := 0
	// Each bit of a round says whether one producer commits.
	for round := range 1 << len(producers) {
		commits := func(i int) bool { return round>>i&1 == 1 }
		for _, producer := range producers {
			must(t, producer.BeginTransaction())
		}
		for batch := range 3 * len(producers) {
			i := batch % len(producers)
			var records []*kgo.Record
			for _, id := range numbered(fmt.Sprintf("%t-%d-%d-", commits(i), round, batch), 1+(round+5*batch)%17) {
				records = append(records, r.record(id))
			}
			must(t, producers[i].ProduceSync(t.Context(), records...).FirstErr())
			if commits(i) {
				want += len(records)
			}
		}
		for i, producer := range producers {
			must(t, producer.EndTransaction(t.Context(), kgo.TransactionEndTry(commits(i))))
		}
	}
	r.expectDone(want)
}

// The worker's one slot is taken while the job is lost. The sweep has its default pace.
func TestAJobThatIsArchivedWhileAWorkerRunsIsDoneOnce(t *testing.T) {
	r := newRig(t)
	r.config.Workers = 1
	busy, free := make(chan struct{}), make(chan struct{})
	r.start(func(_ context.Context, j *work.Job) error {
		if string(j.Key) == "slow" {
			close(busy)
			<-free
		}
		return nil
	})
	r.send("slow")
	<-busy
	r.send("lost")
	worktest.Drop(t, r.Cluster, r.config.Group, r.config.Source, 1)
	close(free)
	r.await("lost", "done", 1)
	r.expectDone(2)
}

func TestAJobThatIsArchivedInTheRepairTopicIsDoneOnce(t *testing.T) {
	r := newSweepRig(t)
	repairs := catalog.RepairTopic(r.config.Stage())
	replay := func(id string) {
		value := (&formats.Repair{Action: formats.Replay, ID: id, Record: formats.FromKafka(r.record(id))}).Encode()
		r.Produce(&kgo.Record{Topic: repairs, Value: value})
	}
	r.ran("first", func() { replay("first") })
	replay("lost")
	worktest.Drop(t, r.Cluster, r.config.Stage(), repairs, 0)
	r.start(succeed)
	r.await("lost", "done", 1)
	r.expectDone(2)
}

func TestDeletedJobsAreReportedOnce(t *testing.T) {
	r := newSweepRig(t)
	r.ran("first", func() { r.send("first") })
	r.send("gone1", "gone2", "kept")
	_, err := r.Admin.DeleteRecords(t.Context(), kafka.Offsets{r.config.Source: {0: 3}}.Admin())
	must(t, err)
	if f := r.backlog(); f.Level != work.Warning || f.Detail != "1 offsets are unfinished, and 2 more were deleted unfinished" {
		t.Errorf("the check says %+v", f)
	}
	r.start(succeed)
	r.start(succeed)
	r.expectDone(2)
	want := fmt.Sprintf("2 offsets of %s/0, from 1 to 2,", r.config.Source)
	if entries := r.quarantine(); len(entries) != 1 || entries[0].Reason != reasons.Deleted || !strings.HasPrefix(entries[0].Message, want) {
		t.Errorf("the quarantine has %+v", entries)
	}
}

func TestTheSweepOwesNothingBeforeTheStartOrASeek(t *testing.T) {
	r := newSweepRig(t)
	seek := func(to work.Point) {
		testenv.Eventually(t, "the seek", func() bool { return r.config.Seek(t.Context(), r.config.Source, to) == nil })
	}
	r.config.Start = "newest"
	r.send("past")
	r.ran("first", func() { r.send("first") })
	r.lose("lost1")
	stop := r.start(succeed)
	r.await("lost1", "done", 1)
	r.expectDone(2)
	if err := r.config.Seek(t.Context(), r.config.Source, "newest"); err == nil || !strings.Contains(err.Error(), "stop them first") {
		t.Errorf("a seek beside a worker ended with %v", err)
	}
	stop()

	r.send("skipped")
	seek("newest")
	r.lose("lost2")
	// Going back to a point after a lost job does not excuse it.
	again := r.record("again")
	again.Timestamp = time.Now().Add(time.Hour)
	r.Produce(again)
	worktest.Drop(t, r.Cluster, r.config.Group, r.config.Source, 0)
	seek(work.Point("time:" + time.Now().Add(time.Minute).Format(time.RFC3339)))
	stop = r.start(succeed)
	r.await("lost2", "done", 1)
	r.expectDone(4)
	stop()

	seek("oldest")
	r.start(succeed)
	r.await("skipped", "done", 1)
	r.expectDone(4 + 6)
}

func TestATopicThatIsMadeAnewHasNoReceipts(t *testing.T) {
	r := newSweepRig(t)
	r.ran("first", func() { r.send("first") })
	r.ran("second", func() { r.send("second") })
	cluster, err := kafka.Dial(t.Context(), r.Conn)
	must(t, err)
	defer cluster.Close()
	must(t, cluster.Delete(t.Context(), r.config.Source))
	r.Client.PurgeTopicsFromClient(r.config.Source)
	r.CreateTopic(r.config.Source, 1, nil)
	r.ran("anew", func() { r.send("anew") })
	r.lose("lost")
	r.start(succeed)
	r.await("lost", "done", 1)
	r.expectDone(4)
}
