package kafka

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/orderly/orderly/internal/wait"
)

// knownWithin bounds the wait for a broker that lags or does not answer.
const knownWithin = 3 * time.Second

// awaitKnown waits until no broker denies that a new topic exists. They learn of it one by one, and the next
// lookup may go to any of them.
func (c *Cluster) awaitKnown(ctx context.Context, name string) {
	brokers := c.Client.DiscoveredBrokers()
	if len(brokers) < 2 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, knownWithin)
	defer cancel()
	var asking sync.WaitGroup
	for _, broker := range brokers {
		asking.Go(func() {
			// A broker that cannot answer this cannot deny the topic either.
			_ = wait.Every(10*time.Millisecond).Until(ctx, func() (bool, error) {
				req := kmsg.NewPtrMetadataRequest()
				req.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
				resp, err := req.RequestWith(ctx, broker)
				return err != nil || len(resp.Topics) == 0 || resp.Topics[0].ErrorCode != kerr.UnknownTopicOrPartition.Code, err
			})
		})
	}
	asking.Wait()
}
