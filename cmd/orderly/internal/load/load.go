// Package load is `orderly load`: it produces a skewed workload.
package load

import (
	"context"
	"errors"
	"fmt"
	"time"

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
	if l.Topic == "" {
		_, err := l.WriteLines(streams.Out)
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
	client, err := cluster.NewClient(kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)))
	if err != nil {
		return err
	}
	defer client.Close()
	began := time.Now()
	sent, err := l.Produce(ctx, client, l.Topic)
	fmt.Fprintf(streams.Err, "sent %d records in %.1f s\n", sent, time.Since(began).Seconds())
	if ctx.Err() != nil {
		return nil
	}
	return err
}
