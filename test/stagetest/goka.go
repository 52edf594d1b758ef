package stagetest

import (
	"context"
	"io"
	"log"
	"testing"

	"github.com/IBM/sarama"
	"github.com/lovoo/goka"
	"github.com/lovoo/goka/storage"
)

// RunGoka runs a graph on goka's own processor until the test ends.
func RunGoka(t testing.TB, brokers []string, graph *goka.GroupGraph, options ...goka.ProcessorOption) *goka.Processor {
	t.Helper()
	processor, err := goka.NewProcessor(brokers, graph, append(options, goka.WithLogger(log.New(io.Discard, "", 0)))...)
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() { _ = processor.Run(ctx) }() // Error has the result
	t.Cleanup(func() {
		stop()
		<-processor.Done()
	})
	return processor
}

// StartGoka is RunGoka on the pipeline's broker, from the oldest records.
func (p *Pipeline) StartGoka(graph *goka.GroupGraph) *goka.Processor {
	p.T.Helper()
	config := func() *sarama.Config { // goka changes each one that it is given
		config := goka.DefaultConfig()
		config.Version, config.Consumer.Offsets.Initial = sarama.V2_8_0_0, sarama.OffsetOldest
		return config
	}
	return RunGoka(p.T, p.Conn.Brokers, graph,
		goka.WithStorageBuilder(storage.MemoryBuilder()),
		goka.WithProducerBuilder(goka.ProducerBuilderWithConfig(config())),
		goka.WithConsumerGroupBuilder(goka.ConsumerGroupBuilderWithConfig(config())),
		goka.WithConsumerSaramaBuilder(goka.SaramaConsumerBuilderWithConfig(config())),
		goka.WithTopicManagerBuilder(goka.TopicManagerBuilderWithConfig(config(), goka.NewTopicManagerConfig())))
}
