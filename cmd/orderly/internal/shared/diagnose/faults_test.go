package diagnose_test

import (
	"context"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/diagnose"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/test/testenv"
)

// TestFaults makes each fault. The scenes mostly wait, so they all run at once, whatever -parallel allows.
func TestFaults(t *testing.T) {
	var scenes sync.WaitGroup
	for name, scene := range map[string]func(*testing.T){
		"healthy": healthy, "key skew": keySkew, "single order": singleOrder, "slow consumer": slowConsumer, "slow sink": slowSink,
		"under capacity": underCapacity, "rebalancing": rebalancing, "broker": slowBroker, "new protocol": newProtocol,
		"last offset read": lastOffsetRead,
	} {
		scenes.Go(func() { t.Run(name, scene) })
	}
	scenes.Wait()
}

func healthy(t *testing.T) {
	s := newScene(t, testenv.Kafka(t))
	s.produce(evenly)
	s.consume([]int{plenty, plenty})
	if d := s.diagnose(diagnose.Healthy, ""); d.Group != s.group || d.Members != 2 || d.Partitions[0].BytesIn == 0 || d.Brokers[0].Fetch == 0 {
		t.Errorf("%+v", d)
	}
}

// lastOffsetRead is an idle group that commits one less than Kafka's clients do.
func lastOffsetRead(t *testing.T) {
	s := newScene(t, testenv.Kafka(t))
	old := func() *kgo.Record {
		r := s.Event("t", "o", 1)
		r.Timestamp = time.Now().Add(-time.Hour)
		return r
	}
	offsets := kafka.Offsets{}
	for p := range int32(partitions) {
		s.ProduceTo(p, old(), old(), old())
		offsets.Set(s.Source, p, 2)
	}
	if err := s.Admin.CommitAllOffsets(t.Context(), s.group, offsets.Admin()); err != nil {
		t.Fatal(err)
	}
	if d := s.diagnose(diagnose.Healthy, s.group); !d.Partitions[0].LastOnly || !strings.Contains(strings.Join(d.Unseen, " "), "last record") {
		t.Errorf("%+v", d)
	}
	s.ProduceTo(1, old())
	s.diagnose(diagnose.SlowConsumer, s.group)
}

func keySkew(t *testing.T) {
	s := newScene(t, testenv.Kafka(t))
	s.produce(oneTenant)
	s.consume([]int{30, 30, 30, 30})
	d := s.diagnose(diagnose.KeySkew, s.group)
	hot := d.Partitions[d.HotPartition]
	if top := d.TopKeys[0]; top.Key != "acme" || math.Abs(top.Share-0.7) > 0.05 || d.TopKeysByBytes[0].Key != "acme" ||
		hot.Number != kafka.Murmur2.Partition([]byte("acme"), partitions) || hot.Slope <= 0 || hot.LagSeconds <= 0 || hot.Owner == "" ||
		slices.Max(d.Rekey.Spread) > 0.35 || d.Forecast.PartitionsNeeded < partitions || d.Forecast.LossSeconds == nil {
		t.Errorf("%+v", d)
	}
}

func singleOrder(t *testing.T) {
	s := newScene(t, testenv.Kafka(t))
	s.produce(func(n int) (tenant, order string) {
		tenant, order = oneTenant(n)
		if tenant == "acme" {
			order = "the-one"
		}
		return tenant, order
	})
	s.consume([]int{25, 25, 25, 25})
	if d := s.diagnose(diagnose.SingleOrder, s.group); d.Rekey.Top[0].Key != "the-one" {
		t.Errorf("%+v", d.Rekey)
	}
}

func slowConsumer(t *testing.T) {
	s := newScene(t, testenv.Kafka(t))
	s.produce(evenly)
	s.consume([]int{plenty, plenty, plenty, 3})
	s.diagnose(diagnose.SlowConsumer, s.group)
}

func underCapacity(t *testing.T) {
	s := newScene(t, testenv.Kafka(t))
	s.produce(evenly)
	s.consume([]int{5, 5, 5, 5})
	s.diagnose(diagnose.UnderCapacity, s.group)
}

func rebalancing(t *testing.T) {
	s := newScene(t, testenv.Kafka(t))
	s.produce(evenly)
	s.consume([]int{plenty})
	for _, life := range []time.Duration{3 * tick, 5 * tick, 7 * tick} {
		s.every(life+tick, func(ctx context.Context) {
			client := s.member()
			defer client.Close()
			_ = wait.Sleep(ctx, life) // the test's end cuts it short
		})
	}
	s.diagnose(diagnose.Rebalancing, s.group)
}

func newProtocol(t *testing.T) {
	s := newScene(t, testenv.Kafka(t))
	s.produce(evenly)
	s.consume([]int{10}, kgo.ServerSideBalancer())
	groups, err := s.Admin.ListGroups(t.Context())
	if d := s.diagnose(diagnose.UnderCapacity, ""); err != nil || groups[s.group].GroupType != "consumer" || d.Members != 1 || d.Partitions[0].Owner == "" {
		t.Errorf("%v, %+v: %+v", err, groups[s.group], d)
	}
}

func slowBroker(t *testing.T) {
	s := newScene(t, testenv.Embedded(t, kfake.NumBrokers(3)))
	for p, node := range []int32{0, 1, 2, 1} {
		if err := s.Fake.MoveTopicPartition(s.Source, int32(p), node); err != nil {
			t.Fatal(err)
		}
	}
	s.Fake.ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if s.Fake.CurrentNode() == 1 {
			s.Fake.SleepControl(func() { _ = wait.Sleep(t.Context(), 7*tick) })
		}
		return nil, nil, false
	})
	s.produce(evenly)
	s.consume([]int{plenty, plenty}, kgo.FetchMaxPartitionBytes(1))
	if d := s.diagnose(diagnose.SlowBroker, s.group); d.Partitions[d.HotPartition].Leader != 1 {
		t.Errorf("%+v", d)
	}
}

func slowSink(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_ = wait.Sleep(r.Context(), tick/2)
	}))
	t.Cleanup(server.Close)
	s := newScene(t, testenv.Kafka(t))
	applier := apply.Config{Stage: s.Config, Sink: sink.Config{URL: server.URL}, InPlace: apply.InPlace{Config: s.Rekey().Events}}
	applier.Stage.Workers, applier.Stage.DrainTimeout = 4, tick
	running := s.Start(applier)
	s.produce(evenly)
	testenv.Eventually(t, "the applier commits", func() bool { return running.Count("records") > 0 })
	if d := s.diagnose(diagnose.SlowConsumer, topology.ApplyGroup(s.Config.Name, "main")); len(d.Instances) != 1 || d.Instances[0].Sink < 1 || len(d.Instances[0].Keys) == 0 {
		t.Errorf("%+v", d.Instances)
	}
}

func TestTransactionMarkersAreNoLag(t *testing.T) {
	s := newScene(t, testenv.Kafka(t))
	s.Produce(s.Event("acme", "1", 1))
	s.Start(s.Rekey()).Drain().Stop()
	s.Source = topology.SequencedTopic(s.Config.Name)
	record := s.Read(s.Source)[0]
	offsets := kafka.Offsets{s.Source: {record.Partition: record.Offset + 1}}
	if err := s.Admin.CommitAllOffsets(t.Context(), s.group, offsets.Admin()); err != nil {
		t.Fatal(err)
	}
	cluster, err := kafka.Dial(t.Context(), s.Conn)
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	d, err := diagnose.Config{Source: s.Source, Window: 500 * time.Millisecond}.Diagnose(t.Context(), cluster)
	if err != nil || d.Verdict != diagnose.Healthy || d.Group != s.group || d.Forecast.Lag != 0 {
		t.Errorf("%v: %+v", err, d)
	}
}
