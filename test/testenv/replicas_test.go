package testenv_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/test/testenv"
)

// These tests need three real brokers, and borrow those of TestThreeBrokersSurviveTheLossOfOne.

func testCreationWithABrokerDown(t *testing.T, c *testenv.Cluster) {
	config := c.Conn
	config.Brokers = config.Brokers[1:]
	cluster, err := kafka.Dial(t.Context(), config)
	check(t, err)
	defer cluster.Close()
	testenv.Eventually(t, "the stopped broker to be left out", func() bool {
		brokers, _ := cluster.Admin.ListBrokers(t.Context()) // a failure lists none
		return len(brokers) == 2
	})
	topic, err := catalog.Creation{}.Ensure(t.Context(), cluster, catalog.SettingsNeed("late"))
	check(t, err)
	if topic.Replicas != 3 || topic.Config["min.insync.replicas"] != "2" {
		t.Errorf("it has %d replicas and min.insync.replicas=%s", topic.Replicas, topic.Config["min.insync.replicas"])
	}
	check(t, cluster.Client.ProduceSync(t.Context(), &kgo.Record{Topic: topic.Name}).FirstErr())
}

type lastServer struct{ atomic.Int32 }

func (s *lastServer) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, _ kgo.FetchBatchMetrics) {
	s.Store(broker.NodeID)
}

func testNearestReplica(t *testing.T, c *testenv.Cluster, topic string) {
	for broker := range int32(3) {
		config := c.Conn
		config.Rack = fmt.Sprint("rack-", broker)
		// The leader serves a reader itself until it has heard that the follower has the offset.
		testenv.Eventually(t, "a fetch from "+config.Rack, func() bool {
			var served lastServer
			client, err := config.Franz(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.WithHooks(&served),
				kgo.FetchMaxWait(100*time.Millisecond))
			check(t, err)
			defer client.Close()
			return client.PollFetches(t.Context()).NumRecords() > 0 && served.Load() == broker
		})
	}
}
