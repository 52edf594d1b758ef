package work_test

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/processors/work"
)

func ExampleConfig_Open() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	broker := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "invoices"))
	defer broker.Close()

	config := work.Config{KeyFields: []string{"invoice"}, Logger: slog.New(slog.DiscardHandler), Handler: func(_ context.Context, job *work.Job) error {
		fmt.Println(job.IdempotencyKey)
		stop()
		return nil
	}}
	config.Brokers, config.Group, config.Source = broker.ListenAddrs(), "billing", "invoices"
	worker, err := config.Open(ctx)
	if err != nil {
		panic(err)
	}
	client, err := config.Connect(ctx)
	if err != nil {
		panic(err)
	}
	defer client.Close()
	client.Produce(ctx, &kgo.Record{Topic: "invoices", Value: []byte(`{"invoice":"i-7"}`)}, nil)
	if err := worker.Run(ctx); err != nil {
		panic(err)
	}
	// Output: billing:i-7
}
