package faults

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/test/servers"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// lasts keeps a fault going. The time is the fault itself, not a wait for something to happen.
func lasts(t testing.TB, d time.Duration) {
	if err := wait.Sleep(t.Context(), d); err != nil {
		t.Fatal(err)
	}
}

func TestAnOldForgetfulBroker(t *testing.T) {
	t.Parallel()
	var cluster *testenv.Cluster
	if testenv.Kafka(t).Real {
		cluster, _ = testenv.OwnKafka(t, servers.KafkaOptions{FormatArgs: []string{"--feature", "transaction.version=1"}, Properties: map[string]string{
			"transaction.max.timeout.ms": "5000",
			"offsets.retention.minutes":  "1", "offsets.retention.check.interval.ms": "1000",
			"transactional.id.expiration.ms": "8000", "transaction.remove.expired.transaction.cleanup.interval.ms": "500",
			"producer.id.expiration.ms": "8000", "producer.id.expiration.check.interval.ms": "500",
		}})
	} else {
		cluster = testenv.Embedded(t, kfake.MaxVersions(kversion.V3_7_0()), kfake.BrokerConfigs(map[string]string{
			"offset.retention.ms": "10000", "offsets.retention.check.interval.ms": "100", "transactional.id.expiration.ms": "2000",
		}))
	}

	stopped := stagetest.On(t, cluster, 1)
	stopped.Feed(3, keys...)
	expiring := newCounter(stopped).start(cluster.Conn.Brokers)
	stopped.AwaitExact()
	expiring.stop()
	killed := stagetest.On(t, cluster, 1)
	killed.Feed(3, keys...)
	dying := newCounter(killed).start(cluster.Conn.Brokers)
	killed.AwaitExact()
	dying.kill()

	if cluster.Real {
		t.Log("the default transaction timeout fits the broker's limit, and a longer one is refused by name")
		greedy := newCounter(stagetest.On(t, cluster, 1), "--transaction-timeout", "6s").start(cluster.Conn.Brokers)
		greedy.awaitExit(1)
		greedy.await("--transaction-timeout 6s is above the broker's transaction.max.timeout.ms")
	}

	t.Log("without an epoch per transaction, a delayed EndTxn is still harmless")
	delayEndTxn(stagetest.On(t, cluster, 2))

	t.Log("an instance that idles until its producer id expires goes on")
	idle := stagetest.On(t, cluster, 1)
	newCounter(idle).start(cluster.Conn.Brokers)
	settle(idle)
	testenv.Eventually(t, "the transactional id expires", func() bool {
		listed, err := cluster.Admin.ListTransactions(t.Context(), nil, nil)
		return err == nil && !strings.Contains(strings.Join(listed.TransactionalIDs(), " "), group(idle))
	})
	settle(idle)

	t.Log("a stopped stage goes on from its copy of the offsets")
	testenv.Eventually(t, "the offsets expire", func() bool {
		return stopped.Committed(group(stopped), stopped.Source)+killed.Committed(group(killed), killed.Source) == 0
	})
	expiring.start(cluster.Conn.Brokers)
	settle(stopped)

	t.Log("a killed one has no copy, so it stops and is told where to go on")
	dying.start(cluster.Conn.Brokers).awaitExit(1)
	dying.await("offsets.retention.minutes").await("orderly seek")
	if got := stagetest.Command[tooltest.Seek](t, "", killed.Flags("--group", group(killed), "--to", "newest", "--yes")...); got.Status != 0 {
		t.Fatalf("%+v", got)
	}
	dying.start(cluster.Conn.Brokers)
	settle(killed)
}

func TestTheBrokerIsDownForAMinute(t *testing.T) {
	t.Parallel()
	cluster, broker := testenv.OwnKafka(t, servers.KafkaOptions{})
	p := stagetest.On(t, cluster, 3)
	c := newCounter(p).start(p.Conn.Brokers).await(running)
	p.Feed(2000, keys...)
	if err := broker.KillBroker(0); err != nil {
		t.Fatal(err)
	}
	lasts(t, time.Minute)
	if err := broker.StartBroker(t.Context(), 0); err != nil {
		t.Fatal(err)
	}
	settle(p)
	c.stop()
}

// On real Kafka, TestChaos moves the leaders by restarting brokers.
func TestLeadersAndCoordinatorsMoveMidOrder(t *testing.T) {
	t.Parallel()
	p := stagetest.On(t, testenv.Embedded(t, kfake.NumBrokers(3)), 3)
	c := newCounter(p).start(p.Conn.Brokers).await(running)
	for range 10 {
		p.Feed(100, keys...)
		p.Fake.ShufflePartitionLeaders()
	}
	p.Fake.RehashCoordinators()
	settle(p)
	c.stop()
}

func TestTheSinkIsDownForMinutes(t *testing.T) {
	t.Parallel()
	postgres := testenv.OwnPostgres(t)
	s := newScene(t, testenv.Kafka(t), postgres.URL(), 20_000, 1)
	s.startAll()
	if err := postgres.Stop(); err != nil {
		t.Fatal(err)
	}
	s.produce()()
	lasts(t, 2*time.Minute)
	if err := postgres.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	s.verify()
	if rows := s.Read(s.Config.Name + ".apply.sql-table"); len(rows) > 0 {
		t.Errorf("%d rows were written for orders that wait, so the outage was more than backpressure", len(rows))
	}
}
