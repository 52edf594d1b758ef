package stagetest

import (
	"context"
	"errors"
	"io"
	"log"
	"slices"

	"github.com/IBM/sarama"
	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/lovoo/goka/storage"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/test/testenv"
)

// gokaConfig is goka's default, with a protocol version that Kafka 4 still speaks. goka changes each one that it is given.
func gokaConfig() *sarama.Config {
	config := goka.DefaultConfig()
	config.Version = sarama.V2_8_0_0
	config.Producer.Flush.Frequency, config.Producer.Flush.Bytes = 0, 0
	return config
}

func gokaTopics() goka.TopicManagerBuilder {
	topics := goka.NewTopicManagerConfig()
	topics.Table.Replication, topics.Stream.Replication = 1, 1
	return goka.TopicManagerBuilderWithConfig(gokaConfig(), topics)
}

// PlainGoka runs a graph on goka's own processor with goka's defaults, and returns once it has recovered. The returned
// function stops it, which commits its offsets.
func (p *Pipeline) PlainGoka(graph *goka.GroupGraph, options ...goka.ProcessorOption) (processor *goka.Processor, stop func()) {
	p.T.Helper()
	processor = RunGoka(p.T, p.Conn.Brokers, graph, append(options,
		goka.WithStorageBuilder(storage.MemoryBuilder()),
		goka.WithProducerBuilder(goka.ProducerBuilderWithConfig(gokaConfig())),
		goka.WithConsumerGroupBuilder(goka.ConsumerGroupBuilderWithConfig(gokaConfig())),
		goka.WithConsumerSaramaBuilder(goka.SaramaConsumerBuilderWithConfig(gokaConfig())),
		goka.WithTopicManagerBuilder(gokaTopics()))...)
	testenv.Eventually(p.T, "goka recovers", processor.Recovered)
	return processor, func() {
		processor.Stop()
		<-processor.Done()
		testenv.Eventually(p.T, "goka has left its group", func() bool {
			groups, _ := p.Admin.DescribeGroups(p.T.Context(), string(graph.Group())) // a failure shows no state
			return groups[string(graph.Group())].State == "Empty"
		})
	}
}

// PlainView runs goka's own view until the test ends, and returns once it has recovered.
func (p *Pipeline) PlainView(table goka.Table, c goka.Codec) *goka.View {
	p.T.Helper()
	view, err := goka.NewView(p.Conn.Brokers, table, c, goka.WithViewLogger(log.New(io.Discard, "", 0)),
		goka.WithViewStorageBuilder(storage.MemoryBuilder()), goka.WithViewTopicManagerBuilder(gokaTopics()),
		goka.WithViewConsumerSaramaBuilder(goka.SaramaConsumerBuilderWithConfig(gokaConfig())))
	if err != nil {
		p.T.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- view.Run(ctx) }()
	p.T.Cleanup(func() {
		stop()
		if err := <-ended; err != nil {
			p.T.Logf("goka's view ended with: %v", err)
		}
	})
	testenv.Eventually(p.T, "the view recovers", view.Recovered)
	return view
}

// Counts returns all the rows of a view of numbers, and fails the test at any other row.
func (p *Pipeline) Counts(view *goka.View) map[string]int64 {
	p.T.Helper()
	rows, err := view.Iterator()
	if err != nil {
		p.T.Fatal(err)
	}
	defer rows.Release()
	counts := map[string]int64{}
	for rows.Next() {
		value, err := rows.Value()
		if err != nil {
			p.T.Fatalf("row %q: %v", rows.Key(), err)
		}
		counts[rows.Key()] = value.(int64)
	}
	return counts
}

// Emit sends a value under each key, with goka's own emitter and so its placement.
func (p *Pipeline) Emit(topic, value string, keys ...string) {
	p.T.Helper()
	emitter, err := goka.NewEmitter(p.Conn.Brokers, goka.Stream(topic), new(codec.String), goka.WithEmitterProducerBuilder(goka.ProducerBuilderWithConfig(gokaConfig())))
	if err != nil {
		p.T.Fatal(err)
	}
	for _, key := range keys {
		if err := emitter.EmitSync(key, value); err != nil {
			p.T.Fatal(err)
		}
	}
	if err := emitter.Finish(); err != nil {
		p.T.Fatal(err)
	}
}

// Tally is a goka callback that counts its key's records in a table of codec.Int64.
func Tally(c goka.Context, _ any) {
	n, _ := c.Value().(int64)
	c.SetValue(n + 1)
}

// Each returns the counts of a table in which each of the keys has n.
func Each(n int64, keys ...string) map[string]int64 {
	counts := map[string]int64{}
	for _, key := range keys {
		counts[key] = n
	}
	return counts
}

// CommitEnds gives a stopped group the present ends of a topic's partitions, by default of all.
func (p *Pipeline) CommitEnds(group, topic string, partitions ...int32) {
	p.T.Helper()
	ends, err := p.Admin.ListEndOffsets(p.T.Context(), topic)
	offsets := ends.Offsets()
	offsets.KeepFunc(func(o kadm.Offset) bool { return partitions == nil || slices.Contains(partitions, o.Partition) })
	if err = errors.Join(err, p.Admin.CommitAllOffsets(p.T.Context(), group, offsets)); err != nil {
		p.T.Fatal(err)
	}
}

// Abort writes records to their partitions in a transaction, and aborts it.
func (p *Pipeline) Abort(records ...*kgo.Record) {
	p.T.Helper()
	client, err := p.Conn.Franz(kgo.TransactionalID(p.Name("aborted")), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		p.T.Fatal(err)
	}
	defer client.Close()
	ctx := p.T.Context()
	if err := errors.Join(client.BeginTransaction(), client.ProduceSync(ctx, records...).FirstErr(), client.EndTransaction(ctx, kgo.TryAbort)); err != nil {
		p.T.Fatal(err)
	}
}
