package demo

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/kafka"
)

const tick = 100 * time.Millisecond

// startConsumers starts an ordinary consumer per partition, and waits until each has its own.
func (s *scene) startConsumers(ctx context.Context) error {
	running, stop := context.WithCancel(ctx)
	var consumers errgroup.Group
	for range partitions {
		consumers.Go(func() error { return s.consume(ctx, running) })
	}
	s.stopConsumers = func() error {
		stop()
		return consumers.Wait()
	}
	s.background.Go(func() {
		if err := consumers.Wait(); err != nil {
			s.fail(err)
		}
	})
	for {
		groups, err := s.cluster.Admin.DescribeGroups(ctx, oldGroup)
		if g := groups[oldGroup]; err != nil || g.State == "Stable" && len(g.Members) == partitions {
			return err
		}
		if err := kafka.Sleep(ctx, tick); err != nil {
			return err
		}
	}
}

// consume handles records one by one until running ends, and then commits exactly those.
func (s *scene) consume(ctx, running context.Context) error {
	parser, err := codecs.Schema{}.Parser()
	if err != nil {
		return err
	}
	client, err := s.address.Franz(
		kgo.ConsumerGroup(oldGroup), kgo.ConsumeTopics(source), kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(5*tick),
		kgo.AutoCommitMarks(), kgo.AutoCommitInterval(2*tick), kgo.FetchMinBytes(64<<10), kgo.FetchMaxWait(tick))
	if err != nil {
		return err
	}
	defer client.Close()
	for running.Err() == nil {
		client.PollRecords(running, 8).EachRecord(func(r *kgo.Record) {
			var e codecs.Event
			parser.Parse(&codecs.Record{Value: r.Value}, &e) // the shop reports what is wrong
			s.shop.handle(e.Order, r.Value)
			client.MarkCommitRecords(r)
		})
	}
	return client.CommitMarkedOffsets(ctx)
}
