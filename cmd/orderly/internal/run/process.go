package run

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/cmd/orderly/embedded"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/eventfile"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/selectors"
	"github.com/orderly/orderly/internal/stages/sequencer"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/rekey"
	"github.com/orderly/orderly/state/order"
)

const (
	sourceTopic, outputTopic = "source", "output"
	partitions               = 8
	// indexHeader carries an event's place in the file through the pipeline.
	indexHeader = "orderly.index"
	// inMemory is the most bytes of events for which the broker needs no disk.
	inMemory = 16 << 20
	// sinkPatience is how long a sink may be down at the start, or reject everything. A stage would wait for ever.
	sinkPatience = 5 * time.Second
)

// process runs the real stages over the events.
func (c *Command) process(ctx context.Context, streams *cli.IO, progress func(string), events []eventfile.Event) (*outcome, error) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	connection, err := c.prepareSchemas(ctx, events)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "orderly-run-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	broker, err := embedded.Start(storage(events, dir)...)
	if err != nil {
		return nil, err
	}
	defer broker.Close()
	connection.Brokers = broker.ListenAddrs()
	stage := pipeline.Config{
		Address:  pipeline.Address{Config: connection, Name: c.Name},
		StateDir: dir, OutageLimit: sinkPatience, Logger: cli.Service{LogLevel: slog.LevelWarn}.Logger(streams),
	}
	cluster, err := kafka.Dial(ctx, stage.Config)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	identity := c.identify(events)
	if err := c.produce(ctx, cluster, progress, events, c.timestamp(identity)); err != nil {
		return nil, err
	}
	group, err := c.open(ctx, stage, identity)
	if err != nil {
		return nil, err
	}
	if err := drain(ctx, progress, group, len(events)); err != nil {
		return nil, err
	}
	duplicates, skipped := group.Stages[1].Status().Counts[sequencer.CountDuplicates], group.Stages[0].Status().Counts[intake.CountTombstones]
	return c.collect(ctx, cluster, int(duplicates), int(skipped))
}

// identify names a run to its sink, so that the same run can be repeated there and another is refused.
func (c *Command) identify(events []eventfile.Event) (identity [sha256.Size]byte) {
	if c.Sink.URL == "" {
		return identity
	}
	digest := sha256.New()
	fmt.Fprintf(digest, "%s{%s %s %s %s %s %s %s %v %s %s} %q\n", c.Format, c.TenantField, c.OrderField, c.VersionField, c.EventIDField,
		c.Versions, c.FirstVersion, c.TypeField, c.FinalTypes, c.Tombstones, c.Duplicates, c.Sink.Statement)
	for _, e := range events {
		fmt.Fprintf(digest, "%d %s\n", len(e.Value), e.Value)
		if e.Dumped != nil {
			fmt.Fprintf(digest, "%q\n", *e.Dumped)
		}
	}
	return [sha256.Size]byte(digest.Sum(nil))
}

// timestamp returns the time to give the source records, or zero for the present. Without versions it is part of an
// event's idempotency key, so it must be the same when the run is repeated.
func (c *Command) timestamp(identity [sha256.Size]byte) time.Time {
	if c.Sink.URL == "" || c.Versions != order.Arrival {
		return time.Time{}
	}
	return time.UnixMilli(1 + int64(binary.BigEndian.Uint32(identity[:])))
}

// storage puts a large file's topics on disk. The broker has each event four times, but syncs its files as it ends.
func storage(events []eventfile.Event, dir string) []kfake.Opt {
	size := 0
	for _, e := range events {
		size += len(e.Value)
		if size > inMemory {
			return []kfake.Opt{kfake.DataDir(filepath.Join(dir, "broker"))}
		}
	}
	return nil
}

// produce takes the events' values, so that the file's memory can go.
func (c *Command) produce(ctx context.Context, cluster *kafka.Cluster, progress func(string), events []eventfile.Event, at time.Time) error {
	parser, err := c.Parser()
	if err != nil {
		return err
	}
	limit := 1 << 20
	for _, e := range events {
		r := e.Record()
		limit = max(limit, formats.Size(r.Key, r.Value, r.Headers)+2*selectors.MaxField)
	}
	if _, err := cluster.Create(ctx, sourceTopic, partitions, 1, map[string]string{"max.message.bytes": strconv.Itoa(limit)}); err != nil {
		return err
	}
	client, err := cluster.NewClient(kgo.ProducerBatchMaxBytes(int32(limit)), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		return err
	}
	defer client.Close()
	failure := kgo.AbortingFirstErrPromise(client)
	for i, event := range events {
		if i%10_000 == 0 {
			progress(fmt.Sprintf("of %d events: produced %d", len(events), i))
		}
		r := event.Record()
		_, tenant := parser.Identify(&r) // the rekey reports what is wrong
		if event.Dumped == nil && c.Format == "" {
			r.Key = append([]byte{}, tenant...)
		}
		client.Produce(ctx, &kgo.Record{
			Topic: sourceTopic, Partition: int32(xxh3.Hash(tenant) % partitions), Key: r.Key, Value: r.Value, Timestamp: at,
			Headers: append(r.Headers, codecs.Header{Key: indexHeader, Value: strconv.AppendInt(nil, int64(i), 10)}),
		}, failure.Promise())
		events[i].Value, events[i].Dumped = nil, nil
	}
	return errors.Join(client.Flush(ctx), failure.Err())
}

// open returns the rekey, sequence and apply stages.
func (c *Command) open(ctx context.Context, stage pipeline.Config, identity [sha256.Size]byte) (*pipeline.Group, error) {
	group, err := rekey.Config{Stage: stage, Events: intake.Config{Source: sourceTopic, Start: "oldest", Schema: c.Schema}, Timeouts: c.timeouts()}.Open(ctx)
	if err != nil {
		return nil, err
	}
	applier := apply.Config{Stage: stage, Sink: c.Sink.Allowing(c.AllowCleartextSecrets), Generation: fmt.Sprintf("run of sha256-%x", identity[:16])}
	if c.Sink.URL == "" {
		applier.ToTopic = outputTopic
	}
	ctx, cancel := context.WithTimeoutCause(ctx, sinkPatience, fmt.Errorf("gave up after %v", sinkPatience))
	defer cancel()
	applying, err := applier.Open(ctx)
	if err != nil {
		group.Close()
		return nil, err
	}
	group.Join(applying)
	return group, nil
}

// drain runs the stages until each in turn has nothing left to do.
func drain(ctx context.Context, progress func(string), group *pipeline.Group, total int) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var drainErr error
	group.Background = append(group.Background, func(ctx context.Context) {
		defer stop()
		for _, stage := range group.Stages {
			drainErr = stage.Drain(ctx)
			if drainErr != nil {
				return
			}
		}
	}, func(ctx context.Context) {
		for wait.Sleep(ctx, 200*time.Millisecond) == nil {
			count := func(stage int) int64 { return group.Stages[stage].Status().Counts["records"] }
			progress(fmt.Sprintf("of %d events: rekeyed %d, sequenced %d, applied %d", total, count(0), count(1), count(2)))
		}
	})
	if err := group.Run(ctx); err != nil {
		return err
	}
	return drainErr
}
