package demo

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/wait"
)

const tick = 100 * time.Millisecond

// startConsumers starts an ordinary consumer per partition, and waits until each has its own.
func (s *scene) startConsumers(ctx context.Context) error {
	running, stop := context.WithCancel(ctx)
	var consumers errgroup.Group
	var clients []*kgo.Client
	// All commit before any leaves: the rebalance that follows would have the others repeat events.
	s.stopConsumers = sync.OnceValue(func() error {
		stop()
		err := consumers.Wait()
		var leaving sync.WaitGroup
		for _, client := range clients {
			leaving.Go(client.Close)
		}
		leaving.Wait()
		return err
	})
	for range partitions {
		client, err := s.address.Franz(
			kgo.ConsumerGroup(oldGroup), kgo.ConsumeTopics(source), kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(5*tick),
			kgo.AutoCommitMarks(), kgo.AutoCommitInterval(2*tick), kgo.FetchMinBytes(64<<10), kgo.FetchMaxWait(tick))
		if err != nil {
			return err
		}
		clients = append(clients, client)
		consumers.Go(func() error { return s.consume(ctx, running, client) })
	}
	for {
		groups, err := s.cluster.Admin.DescribeGroups(ctx, oldGroup)
		if g := groups[oldGroup]; err != nil || g.State == "Stable" && len(g.Members) == partitions {
			return err
		}
		if err := wait.Sleep(ctx, tick); err != nil {
			return err
		}
	}
}

// consume handles records one by one until running ends, and then commits exactly those.
func (s *scene) consume(ctx, running context.Context, client *kgo.Client) error {
	parser, err := codecs.Schema{}.Parser()
	if err != nil {
		return err
	}
	for running.Err() == nil {
		client.PollRecords(running, 2).EachRecord(func(r *kgo.Record) {
			var e codecs.Event
			parser.Parse(&codecs.Record{Value: r.Value}, &e) // the shop reports what is wrong
			s.shop.handle(e.Order, r.Value)
			client.MarkCommitRecords(r)
		})
	}
	return client.CommitMarkedOffsets(ctx)
}
