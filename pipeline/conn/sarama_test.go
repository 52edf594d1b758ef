package conn_test

import (
	"context"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/test/testenv"
)

// firstRecord commits the first record that it sees, then ends the session.
type firstRecord struct{ value string }

func (*firstRecord) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*firstRecord) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (f *firstRecord) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	if message, ok := <-claim.Messages(); ok {
		f.value = string(message.Value)
		session.MarkMessage(message, "")
		session.Commit()
	}
	return nil
}

func TestSaramaVersionServesAConsumerGroup(t *testing.T) {
	cluster := testenv.Kafka(t)
	name := cluster.Name("sarama")
	cluster.CreateTopic(name, 1, nil)
	cluster.Produce(&kgo.Record{Topic: name, Value: []byte("paid")})

	settings := must(cluster.Conn.Sarama())
	settings.Consumer.Offsets.Initial = sarama.OffsetOldest
	settings.Consumer.IsolationLevel = sarama.ReadCommitted
	group := must(sarama.NewConsumerGroup(cluster.Conn.Brokers, name, settings))
	defer group.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var first firstRecord
	if err := group.Consume(ctx, []string{name}, &first); err != nil {
		t.Fatal(err)
	}
	committed, _ := must(cluster.Admin.FetchOffsets(ctx, name)).Lookup(name, 0)
	if first.value != "paid" || committed.At != 1 {
		t.Fatalf("read %q and committed offset %d", first.value, committed.At)
	}
}
