package faults

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/test/testenv"
)

func TestRollingRestartAndAGrowingSource(t *testing.T) {
	t.Parallel()
	const events, reserve = 12_000, 2000
	s := newScene(t, testenv.Kafka(t), "", events, 2)
	client, err := s.kafka.NewClient(kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)), kgo.MetadataMinAge(50*time.Millisecond), kgo.MetadataMaxAge(100*time.Millisecond))
	s.check(err)
	defer client.Close()
	s.startAll()

	// The load is paced so that it outlasts the rollout, however long that takes, and then the rest is sent at once.
	rolledOut, sent := make(chan struct{}), make(chan error, 1)
	go func() {
		failure, left := kgo.AbortingFirstErrPromise(client), s.spec.Events
		for e := range s.spec.All() {
			client.Produce(t.Context(), &kgo.Record{Topic: s.Source, Key: []byte(e.Tenant), Value: e.Value}, failure.Promise())
			pause := 2 * time.Millisecond
			left--
			if left < reserve {
				pause = time.Second
			}
			select {
			case <-rolledOut:
			case <-time.After(pause):
			case <-t.Context().Done():
			}
		}
		sent <- failure.Err()
	}()
	for n, i := range s.instances {
		if n == len(s.instances)/2 {
			grown, err := s.Admin.UpdatePartitions(t.Context(), 48, s.Source)
			s.check(err)
			s.check(grown.Error())
		}
		i.stop()
		i.start(s.Conn.Brokers).await(running)
	}
	testenv.Eventually(t, "tenants to move to the new partitions", func() bool {
		ends, _ := s.kafka.Ends(t.Context(), s.Source) // new partitions may have no leader yet
		for p := range int32(24) {
			if ends[s.Source][24+p] > 0 {
				return true
			}
		}
		return false
	})
	close(rolledOut)
	s.check(<-sent)
	s.verify()
}
