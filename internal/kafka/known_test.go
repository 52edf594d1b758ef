package kafka

import (
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestANewTopicIsAwaitedOnABrokerThatLags(t *testing.T) {
	t.Parallel()
	fake, err := kfake.NewCluster(kfake.NumBrokers(3), kfake.SeedTopics(1, "new"))
	if err != nil {
		t.Fatal(err)
	}
	defer fake.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(fake.ListenAddrs()...))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	c := &Cluster{Client: client}
	if _, err := c.Find(t.Context(), "new"); err != nil {
		t.Fatal(err)
	}
	var denials atomic.Int32
	denials.Store(3)
	fake.ControlKey(kmsg.Metadata.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		if fake.CurrentNode() != 2 || denials.Add(-1) < 0 {
			return nil, nil, false
		}
		resp := req.ResponseKind().(*kmsg.MetadataResponse)
		resp.Topics = []kmsg.MetadataResponseTopic{{Topic: new("new"), ErrorCode: kerr.UnknownTopicOrPartition.Code}}
		return resp, nil, true
	})
	c.awaitKnown(t.Context(), "new")
	if left := denials.Load(); left >= 0 {
		t.Errorf("the wait ended before the broker knew the topic, with %d denials to come", left)
	}
}
