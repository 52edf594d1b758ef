package rekey_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/rekey"
)

func ExampleConfig_Open() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	broker := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "events"))
	defer broker.Close()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	stage := pipeline.Config{StateDir: dir, Logger: slog.New(slog.DiscardHandler)}
	stage.Brokers = broker.ListenAddrs()

	group, err := rekey.Config{Stage: stage, Events: intake.Config{Source: "events", Start: "oldest"}}.Open(ctx)
	if err != nil {
		panic(err)
	}
	client, err := stage.Connect(ctx, kgo.ConsumeTopics("orders.sequenced"), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.MetadataMinAge(100*time.Millisecond))
	if err != nil {
		panic(err)
	}
	defer client.Close()
	go func() {
		defer stop()
		client.Produce(ctx, &kgo.Record{Topic: "events", Key: []byte("acme"), Value: []byte(`{"tenant_id":"acme","order_id":"o-17","version":1}`)}, nil)
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { fmt.Printf("%s has key %s\n", r.Topic, r.Key) })
	}()
	if err := group.Run(ctx); err != nil {
		panic(err)
	}
	// Output: orders.sequenced has key o-17
}
