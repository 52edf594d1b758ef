// Package load is `orderly load`: it produces a skewed workload.
package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/load"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/conn"
)

// Command generates events, into a topic or as JSON Lines.
type Command struct {
	Topic      string `placeholder:"TOPIC" help:"Produce to this topic, which is created if it is missing. Without it, JSON Lines go to standard output."`
	Partitions int32  `default:"24" help:"Partitions of a topic that is created."`
	load.Spec
	Connection conn.Config `embed:""`
}

// Run runs the command.
func (l *Command) Run(ctx context.Context, streams *cli.IO) error {
	shown := &counter{streams: streams, events: l.Events}
	if l.Topic == "" {
		_, err := l.WriteLines(io.MultiWriter(streams.Out, shown))
		return err
	}
	cluster, err := kafka.Dial(ctx, l.Connection)
	if err != nil {
		return err
	}
	defer cluster.Close()
	_, err = cluster.Describe(ctx, l.Topic)
	if errors.Is(err, kafka.ErrNoTopic) {
		_, err = cluster.Create(ctx, l.Topic, l.Partitions, 0, nil)
	}
	if err != nil {
		return err
	}
	client, err := cluster.NewClient(kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)), kgo.WithHooks(shown))
	if err != nil {
		return err
	}
	defer client.Close()
	began := time.Now()
	sent, err := l.Produce(ctx, client, l.Topic)
	streams.Progress("")
	fmt.Fprintf(streams.Err, "sent %d records in %.1f s\n", sent, time.Since(began).Seconds())
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// counter shows how many records have gone out, as lines or in batches.
type counter struct {
	streams *cli.IO
	events  int64
	sent    atomic.Int64
}

func (c *counter) add(records int) {
	c.streams.Progress(fmt.Sprintf("sent %s records of about %s", humanize.Comma(c.sent.Add(int64(records))), humanize.Comma(c.events)))
}

func (c *counter) Write(lines []byte) (int, error) {
	c.add(bytes.Count(lines, []byte("\n")))
	return len(lines), nil
}

// OnProduceBatchWritten implements [kgo.HookProduceBatchWritten].
func (c *counter) OnProduceBatchWritten(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.ProduceBatchMetrics) {
	c.add(batch.NumRecords)
}
