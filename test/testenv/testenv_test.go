package testenv_test

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/test/servers"
	"github.com/orderly/orderly/test/testenv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantValues(t *testing.T, c *testenv.Cluster, topic string, want ...string) {
	t.Helper()
	var got []string
	for _, record := range c.Read(topic) {
		got = append(got, string(record.Value))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("read %q, want %q", got, want)
	}
}

func record(topic, value string) *kgo.Record { return &kgo.Record{Topic: topic, Value: []byte(value)} }

func TestReadSeesOnlyCommittedRecords(t *testing.T) {
	c := testenv.Kafka(t)
	topic := c.Name("read")
	wantValues(t, c, topic)
	c.CreateTopic(topic, 3, map[string]string{"retention.ms": "-1"})
	wantValues(t, c, topic)
	begin := func(value string) (end func(kgo.TransactionEndTry)) {
		writer, err := c.Conn.Franz(kgo.TransactionalID(c.Name("writer")), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		check(t, err)
		t.Cleanup(writer.Close)
		check(t, writer.BeginTransaction())
		check(t, writer.ProduceSync(t.Context(), record(topic, value)).FirstErr())
		return func(how kgo.TransactionEndTry) { check(t, writer.EndTransaction(t.Context(), how)) }
	}

	c.ProduceTo(2, record(topic, "last"))
	begin("first")(kgo.TryCommit)
	wantValues(t, c, topic, "first", "last")

	// The readable part of the log now ends in an aborted record, whose marker lies beyond an open transaction.
	endAborted, endOpen := begin("aborted"), begin("second")
	endAborted(kgo.TryAbort)
	wantValues(t, c, topic, "first", "last")
	endOpen(kgo.TryCommit)
	wantValues(t, c, topic, "first", "second", "last")
}

func TestCleanupDeletesOnlyItsOwnTopics(t *testing.T) {
	outer := testenv.Kafka(t)
	if !outer.Real {
		t.Skip("an embedded broker is not shared")
	}
	kept := outer.Name("cleanup")
	outer.CreateTopic(kept, 1, nil)
	var deleted string
	t.Run("inner", func(t *testing.T) {
		inner := testenv.Kafka(t)
		deleted = inner.Name("cleanup") + ".by-order"
		inner.CreateTopic(deleted, 1, nil)
	})
	testenv.Eventually(t, "only the inner topic to go", func() bool {
		topics, err := outer.Admin.ListTopics(t.Context())
		return err == nil && topics.Has(kept) && !topics.Has(deleted)
	})
}

func TestShareGroupsWork(t *testing.T) {
	c := testenv.Kafka(t)
	topic := c.Name("share")
	c.CreateTopic(topic, 1, nil)
	worker, err := c.Conn.Franz(kgo.ShareGroup(topic), kgo.ConsumeTopics(topic))
	check(t, err)
	defer worker.Close()
	received := make(chan int, 1)
	go func() { received <- worker.PollFetches(t.Context()).NumRecords() }()
	// A share group starts at the end of the log.
	testenv.Eventually(t, "a delivery", func() bool {
		c.Produce(record(topic, "job"))
		return len(received) > 0
	})
	if <-received == 0 {
		t.Fatal("the poll ended without a record")
	}
}

func TestThreeBrokersSurviveTheLossOfOne(t *testing.T) {
	c, kafka := testenv.OwnKafka(t, servers.KafkaOptions{Brokers: 3, Properties: map[string]string{
		"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
	}})
	c.CreateTopic("orders", 3, nil)
	c.ProduceTo(0, record("orders", "a"))
	t.Run("a reader fetches from its rack", func(t *testing.T) { testNearestReplica(t, c, "orders") })
	check(t, kafka.StopBroker(0))
	t.Run("a topic created meanwhile has three replicas", func(t *testing.T) { testCreationWithABrokerDown(t, c) })
	c.ProduceTo(1, record("orders", "b"))
	check(t, kafka.StartBroker(t.Context(), 0))
	testenv.Eventually(t, "the replicas to catch up", func() bool {
		topics, err := c.Admin.ListTopics(t.Context(), "orders")
		partitions := topics["orders"].Partitions
		return err == nil && len(partitions[0].ISR)+len(partitions[1].ISR)+len(partitions[2].ISR) == 9
	})
	check(t, kafka.KillBroker(1))
	if pids := kafka.Pids(); len(pids) != 2 {
		t.Fatalf("brokers %v are running, want two", pids)
	}
	c.ProduceTo(2, record("orders", "c"))
	check(t, kafka.StartBroker(t.Context(), 1))
	wantValues(t, c, "orders", "a", "b", "c")
}

func execute(t *testing.T, url, statement string) error {
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		return err
	}
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), statement)
	return err
}

func TestDatabasesAreFreshAndDropped(t *testing.T) {
	check(t, execute(t, testenv.Postgres(t), "CREATE TABLE orders ()"))
	var url string
	t.Run("inner", func(t *testing.T) {
		url = testenv.Postgres(t)
		check(t, execute(t, url, "CREATE TABLE orders ()"))
	})
	if execute(t, url, "SELECT 1") == nil {
		t.Fatal("the database outlived its test")
	}
}

func TestPostgresKeepsItsDataAcrossARestart(t *testing.T) {
	postgres := testenv.OwnPostgres(t)
	check(t, execute(t, postgres.URL(), "CREATE TABLE orders ()"))
	check(t, postgres.Stop())
	if execute(t, postgres.URL(), "SELECT 1") == nil {
		t.Fatal("a stopped server answered")
	}
	check(t, postgres.Start(t.Context()))
	check(t, execute(t, postgres.URL(), "SELECT FROM orders"))
}

// fatalRecorder stops its helper with a panic in place of failing the test.
type fatalRecorder struct{ testing.TB }

func (fatalRecorder) Fatalf(format string, _ ...any) { panic(format) }
func (r fatalRecorder) Skipf(string, ...any)         { r.Fatal("skipped") }

func TestRequiredServersAreNeverSkipped(t *testing.T) {
	t.Setenv("ORDERLY_TEST_REQUIRE_SERVERS", "1")
	t.Setenv(servers.KafkaVariable, "")
	t.Setenv(servers.PostgresVariable, "")
	for name, helper := range map[string]func(testing.TB){
		"Kafka":       func(t testing.TB) { testenv.Kafka(t) },
		"OwnKafka":    func(t testing.TB) { testenv.OwnKafka(t, servers.KafkaOptions{}) },
		"Postgres":    func(t testing.TB) { testenv.Postgres(t) },
		"OwnPostgres": func(t testing.TB) { testenv.OwnPostgres(t) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("it went on without a server")
				}
			}()
			helper(fatalRecorder{t})
		})
	}
}
