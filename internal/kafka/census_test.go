package kafka_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/test/testenv"
)

type censusRig struct {
	*testenv.Cluster
	t       *testing.T
	cluster *kafka.Cluster
	topic   *kafka.Topic
}

func newCensusRig(t *testing.T) *censusRig {
	t.Parallel()
	r := &censusRig{Cluster: testenv.Kafka(t), t: t}
	name := r.Name("census")
	r.CreateTopic(name, 1, nil)
	r.cluster = &kafka.Cluster{Conn: r.Conn, Client: r.Client, Admin: r.Admin}
	var err error
	r.topic, err = r.cluster.Describe(t.Context(), name)
	r.check(err)
	return r
}

func (r *censusRig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// begin writes records in a transaction, and leaves it open.
func (r *censusRig) begin(producer *kgo.Client, n int, at time.Time) {
	r.check(producer.BeginTransaction())
	var records []*kgo.Record
	for range n {
		records = append(records, &kgo.Record{Topic: r.topic.Name, Timestamp: at})
	}
	r.check(producer.ProduceSync(r.t.Context(), records...).FirstErr())
}

func (r *censusRig) producer() *kgo.Client {
	client, err := r.Conn.Franz(kgo.TransactionalID(r.Name("txn")))
	r.check(err)
	r.t.Cleanup(client.Close)
	return client
}

func (r *censusRig) awaitStable(offset int64) {
	testenv.Eventually(r.t, "the markers are written", func() bool {
		stable, _ := r.cluster.StableEnds(r.t.Context(), r.topic.Name)
		return stable[r.topic.Name][0] == offset
	})
}

func (r *censusRig) count(census *kafka.Census, spans ...kafka.Span) kafka.Count {
	r.t.Helper()
	counts, err := census.Count(r.t.Context(), r.cluster, r.topic, map[int32][]kafka.Span{0: spans})
	r.check(err)
	return counts[0]
}

func TestACensusCountsNeitherMarkersNorAbortedRecords(t *testing.T) {
	r := newCensusRig(t)
	a, b, base := r.producer(), r.producer(), time.Now().Add(-time.Hour).Truncate(time.Millisecond)
	end := func(producer *kgo.Client, how kgo.TransactionEndTry) {
		r.check(producer.EndTransaction(t.Context(), how))
	}
	r.begin(a, 5, base)                  // 0 to 4, aborted
	r.begin(b, 3, base.Add(time.Minute)) // 5 to 7
	end(a, kgo.TryAbort)                 // 8
	r.awaitStable(5)
	end(b, kgo.TryCommit) // 9
	r.awaitStable(10)
	r.begin(a, 4, base.Add(2*time.Minute)) // 10 to 13, from the producer that had aborted
	end(a, kgo.TryCommit)                  // 14
	r.awaitStable(15)
	r.begin(b, 2, base) // 15 and 16, aborted
	end(b, kgo.TryAbort)
	r.awaitStable(18)

	var kept kafka.Census
	for _, c := range []struct {
		spans   []kafka.Span
		records int64
		oldest  time.Time
	}{
		{[]kafka.Span{{0, 18}}, 7, base.Add(time.Minute)},
		{[]kafka.Span{{2, 18}}, 7, base.Add(time.Minute)},
		{[]kafka.Span{{7, 18}}, 5, base.Add(time.Minute)},
		{[]kafka.Span{{8, 11}, {13, 18}}, 2, base.Add(2 * time.Minute)},
		{[]kafka.Span{{14, 18}}, 0, time.Time{}},
		{[]kafka.Span{{0, 6}}, 1, base.Add(time.Minute)},
	} {
		for _, census := range []*kafka.Census{&kept, new(kafka.Census)} {
			if got := r.count(census, c.spans...); got.Records != c.records || got.Estimated || !got.Oldest.Equal(c.oldest) {
				t.Errorf("%v: got %+v, want %d records from %v", c.spans, got, c.records, c.oldest)
			}
		}
	}

	r.begin(a, 1, base.Add(3*time.Minute))
	if since, err := r.cluster.OpenSince(t.Context(), r.topic, 0, 18); err != nil || !since.Equal(base.Add(3*time.Minute)) {
		t.Errorf("the open transaction is from %v, %v", since, err)
	}
	end(a, kgo.TryAbort)
}

func TestALargeBacklogIsEstimatedAndThenCounted(t *testing.T) {
	r := newCensusRig(t)
	const n = 40
	for range n {
		value := make([]byte, 300<<10)
		rand.Read(value)
		r.Produce(&kgo.Record{Topic: r.topic.Name, Value: value})
	}
	var census kafka.Census
	first := r.count(&census, kafka.Span{To: n})
	r.count(&census, kafka.Span{To: n})
	third := r.count(&census, kafka.Span{To: n})
	if !first.Estimated || first.Records != n || third.Estimated || third.Records != n || third.Bytes < n*300<<10 {
		t.Errorf("first %+v, and in the end %+v", first, third)
	}
}
