package apply_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
)

// This applier reads the source itself, and calls a function in the transaction that records each event as applied.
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

	var config apply.Config
	config.Stage.Brokers, config.Stage.StateDir, config.Stage.Logger = broker.ListenAddrs(), dir, slog.New(slog.DiscardHandler)
	config.InPlace.Source = "events"
	config.Sink = sink.Config{URL: "sqlite:" + filepath.Join(dir, "shop.db"), Apply: func(_ context.Context, _ *sql.Tx, e sink.Event) error {
		fmt.Println(e.Order, e.Version)
		if e.Version == "2" {
			stop()
		}
		return nil
	}}
	group, err := config.Open(ctx)
	if err != nil {
		panic(err)
	}
	client, err := config.Stage.Connect(ctx)
	if err != nil {
		panic(err)
	}
	defer client.Close()
	for _, version := range []int{2, 1} {
		client.Produce(ctx, &kgo.Record{Topic: "events", Value: fmt.Appendf(nil, `{"tenant_id":"acme","order_id":"o-17","version":%d}`, version)}, nil)
	}
	if err := group.Run(ctx); err != nil {
		panic(err)
	}
	// Output:
	// o-17 1
	// o-17 2
}
