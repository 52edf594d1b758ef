package work_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/processors/work"
	"github.com/orderly/orderly/test/testenv"
)

func (r *rig) commit(group string, offset int64) {
	testenv.Eventually(r.t, "a commit", func() bool {
		return r.Admin.CommitAllOffsets(r.t.Context(), group, kafka.Offsets{r.config.Source: {0: offset}}.Admin()) == nil
	})
}

// endpoint returns the URL of a server that answers each job with a status.
func endpoint(t *testing.T, status func(*http.Request) int) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { w.WriteHeader(status(req)) }))
	t.Cleanup(server.Close)
	return server.URL
}

func always(status int) func(*http.Request) int { return func(*http.Request) int { return status } }

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want a refusal with %q", err, want)
	}
}

func TestAStartThatIsRefusedPinsNothing(t *testing.T) {
	r := newRig(t)
	wrong := r.config
	wrong.Source, wrong.KeyFields, wrong.Start = r.config.Source+"2", []string{"typo"}, "group:typo"
	r.CreateTopic(wrong.Source, 1, nil)
	refused(t, r.open(wrong), "has no offsets")
	wrong.Start, wrong.Handler = "", succeed
	_, err := work.RouterConfig{Config: wrong, FromGroup: "typo"}.Open(t.Context())
	refused(t, err, "has no offsets")
	must(t, r.open(r.config))
}

func TestAStartThatEndedNoJobPinsNeitherSinkNorOffsets(t *testing.T) {
	r := newRig(t)
	old := r.config.Name + "-old"
	r.send(numbered("j", 6)...)
	r.commit(old, 2)
	r.config.Start, r.config.Sink.URL = work.Point("group:"+old), endpoint(t, always(http.StatusNotFound))
	stop := r.start(nil)
	r.await("j2", "failed", 2) // so the stop copies it to the repair topic
	stop()

	r.commit(old, 4)
	r.config.Sink.URL = endpoint(t, always(http.StatusOK))
	stop = r.start(nil)
	r.await("", "done", 2)
	r.settle()
	stop()
	if all := r.count("", "done"); all != 2 || r.count("j4", "done") != 1 {
		t.Fatalf("%d jobs ran, and the old consumers had left two", all)
	}

	r.send("later")
	r.commit(old, 7)
	r.start(nil)
	r.await("later", "done", 1)
	r.config.Sink.URL += "/other"
	_, err := r.config.Open(t.Context())
	refused(t, err, "would take effect twice")
}

func TestANewPartitionStartsAtItsOldestJob(t *testing.T) {
	r := newRig(t)
	r.config.Start = "newest"
	r.send("past")
	r.start(succeed)()
	grown, err := r.Admin.UpdatePartitions(t.Context(), 2, r.config.Source)
	must(t, err)
	must(t, grown.Error())
	producer, err := r.Conn.Franz(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	must(t, err)
	defer producer.Close()
	first := r.record("first")
	first.Partition = 1
	testenv.Eventually(t, "the partition", func() bool {
		producer.ForceMetadataRefresh()
		return producer.ProduceSync(t.Context(), first).FirstErr() == nil
	})
	r.start(succeed)
	r.await("first", "done", 1)
	r.expectDone(1)
}

func TestACompactedSourceIsRefusedUnlessItsKeysAreTheJobs(t *testing.T) {
	r := newRig(t)
	r.config.Source += "-compacted"
	r.CreateTopic(r.config.Source, 1, map[string]string{"cleanup.policy": "compact"})
	refused(t, r.open(r.config), "it is compacted")
	r.config.KeyFields = []string{"@key"}
	must(t, r.open(r.config))
	findings, err := r.config.Inspect(t.Context())
	must(t, err)
	if slices.ContainsFunc(findings, func(f work.Finding) bool { return f.Level == work.Problem }) {
		t.Errorf("the check found %+v", findings)
	}
}

func TestAWorkerStopsWhenItsSourceBecomesCompacted(t *testing.T) {
	r := newSweepRig(t)
	r.config.Handler = succeed
	w, err := r.config.Open(t.Context())
	must(t, err)
	_, err = r.Admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}, r.config.Source)
	must(t, err)
	refused(t, w.Run(t.Context()), "it is compacted")
}

func TestTwoPipelinesWithOneGroupNameShareNoKey(t *testing.T) {
	r := newRig(t)
	first, second := r.config, r.config
	second.Name, second.Source = first.Name+"2", first.Source+"2"
	r.CreateTopic(second.Source, 1, nil)
	keys := make(chan string, 1)
	for round := range 2 {
		for _, r.config = range []work.Config{first, second} {
			r.send(fmt.Sprint(round))
			stop := r.start(func(_ context.Context, j *work.Job) error {
				keys <- j.IdempotencyKey
				return nil
			})
			want := fmt.Sprint(first.Group, ":", round)
			if r.config.Name == second.Name {
				want = second.Name + "/" + want
			}
			if key := <-keys; key != want {
				t.Errorf("the key is %q, want %q", key, want)
			}
			r.settle()
			stop()
		}
	}
}
