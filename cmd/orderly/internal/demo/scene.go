package demo

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/embedded"
	"github.com/orderly/orderly/cmd/orderly/load"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/conn"
)

// scene is all that runs during the demo.
type scene struct {
	streams *cli.IO
	length  time.Duration
	spec    load.Spec
	dir     string
	address pipeline.Address
	cluster *kafka.Cluster
	shop    *shop

	// fail ends the demo from the background.
	fail          context.CancelCauseFunc
	background    sync.WaitGroup
	stopConsumers func() error
	stages        map[string]*process

	began       time.Time
	last, shown reading
	peak        int64
}

// play runs the acts in turn, and leaves nothing behind.
func play(ctx context.Context, streams *cli.IO, length time.Duration, acts ...func(*scene, context.Context) error) (err error) {
	s := &scene{streams: streams, length: length, stages: map[string]*process{}, spec: load.Spec{
		Events: int64(rate * length.Seconds()), Rate: rate, Hot: 0.45, Live: 1000, Seed: 1,
	}}
	if s.dir, err = os.MkdirTemp("", "orderly-demo-"); err != nil {
		return err
	}
	defer os.RemoveAll(s.dir)
	broker, err := embedded.Start(kfake.SeedTopics(partitions, source))
	if err != nil {
		return err
	}
	defer broker.Close()
	s.address.Config = conn.Config{Brokers: broker.ListenAddrs()}
	if s.cluster, err = kafka.Dial(ctx, s.address.Config); err != nil {
		return err
	}
	defer s.cluster.Close()
	if s.shop, err = openShop(s.spec); err != nil {
		return err
	}
	defer s.shop.close()
	ctx, s.fail = context.WithCancelCause(ctx)
	defer s.stop()
	for _, act := range acts {
		if err := act(s, ctx); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *scene) stop() {
	s.fail(nil)
	if s.stopConsumers != nil {
		_ = s.stopConsumers() // the cure has reported it, or the demo has failed before
	}
	for _, stage := range s.stages {
		stage.kill()
	}
	s.background.Wait()
}

func (s *scene) say(format string, args ...any) {
	s.streams.Progress("")
	fmt.Fprintf(s.streams.Out, format+"\n", args...)
}

func (s *scene) produce(ctx context.Context) {
	s.began = time.Now()
	s.background.Go(func() {
		client, err := s.cluster.NewClient(kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)), kgo.ProducerLinger(20*time.Millisecond))
		if err == nil {
			defer client.Close()
			_, err = s.spec.Produce(ctx, client, source)
		}
		if err != nil {
			s.fail(err)
		}
	})
}

func (s *scene) awaitCommits(ctx context.Context) error {
	name := s.address.Pipeline()
	return s.cluster.AwaitHops(ctx,
		kafka.Hop{Topic: source, Group: topology.RekeyGroup(name)},
		kafka.Hop{Topic: topology.ByOrderTopic(name), Group: topology.SequenceGroup(name)},
		kafka.Hop{Topic: topology.SequencedTopic(name), Group: topology.ApplyGroup(name, "main")})
}
