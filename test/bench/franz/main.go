// Command franz is a benchmark peer: the loop that a Go team would write on franz-go for a hot
// partition. Each poll is one transaction, in which keys run in parallel, so it is exactly once.
package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"github.com/alecthomas/kong"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/test/bench/handler"
)

type loop struct {
	Brokers  []string     `required:""`
	Source   string       `required:""`
	Name     string       `required:"" help:"The group; NAME.out must exist."`
	StateDir string       `help:"Unused; the benchmark gives it to every contender."`
	Workers  int          `default:"256"`
	Poll     int          `default:"200000" help:"Most records in a transaction. The default stays within 512 MiB."`
	Call     handler.Call `embed:""`
}

func main() {
	debug.SetGCPercent(400)
	var l loop
	parsed := kong.Parse(&l)
	parsed.FatalIfErrorf(l.run(context.Background()))
}

func (l *loop) run(ctx context.Context) error {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(l.Brokers...), kgo.ConsumerGroup(l.Name), kgo.TransactionalID(l.Name),
		kgo.ConsumeTopics(l.Source), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxPartitionBytes(int32(l.Poll)*128), // about a poll's records, compressed
		kgo.DefaultProduceTopic(l.Name+".out"), kgo.MaxBufferedRecords(l.Poll), kgo.ProducerLinger(10*time.Millisecond),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { log.Info("running", "group", l.Name) }),
	)
	if err != nil {
		return err
	}
	defer session.Close()
	for {
		polled := session.PollRecords(ctx, l.Poll)
		err := errors.Join(polled.Err(), session.Begin())
		if err != nil {
			return err
		}
		sent := kgo.AbortingFirstErrPromise(session.Client())
		l.handle(polled, func(r *kgo.Record) { session.Produce(ctx, &kgo.Record{Key: r.Key, Value: r.Value}, sent.Promise()) })
		err = errors.Join(session.Client().Flush(ctx), sent.Err())
		if err != nil {
			return err
		}
		_, err = session.End(ctx, kgo.TryCommit)
		if err != nil {
			return err
		}
	}
}

// handle gives all the records of a key to one worker, and returns when the last is done.
func (l *loop) handle(polled kgo.Fetches, emit func(*kgo.Record)) {
	keys := map[string][]*kgo.Record{}
	polled.EachRecord(func(r *kgo.Record) { keys[string(r.Key)] = append(keys[string(r.Key)], r) })
	queue := make(chan []*kgo.Record, l.Workers)
	var workers sync.WaitGroup
	for range l.Workers {
		workers.Go(func() {
			for records := range queue {
				for _, r := range records {
					l.Call.Do()
					emit(r)
				}
			}
		})
	}
	for _, records := range keys {
		queue <- records
	}
	close(queue)
	workers.Wait()
}
