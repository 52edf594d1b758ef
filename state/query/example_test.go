package query_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/rekey"
	"github.com/orderly/orderly/state/query"
)

func ExampleGet() {
	ctx := context.Background()
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "events"))
	check(err)
	defer broker.Close()
	address := pipeline.Address{Config: conn.Config{Brokers: broker.ListenAddrs()}, Name: "orders"}
	runSequencer(ctx, address,
		`{"tenant_id":"acme","order_id":"o-17","version":1}`,
		`{"tenant_id":"acme","order_id":"o-17","version":4}`)

	answer, err := query.Get(ctx, address, query.Lookup{Order: "o-17"})
	check(err)
	for _, o := range answer.Orders {
		fmt.Printf("%s of %s is %s at version %s: %v waits for %s to %s\n", o.ID, o.Tenant, o.Status, o.Version, o.Held, o.Missing[0].From, o.Missing[0].To)
	}
	// Output: o-17 of acme is held at version 1: [4] waits for 2 to 3
}

// runSequencer runs the pipeline on some events, and stops it.
func runSequencer(ctx context.Context, address pipeline.Address, events ...string) {
	client, err := address.Connect(ctx)
	check(err)
	defer client.Close()
	for _, event := range events {
		check(client.ProduceSync(ctx, &kgo.Record{Topic: "events", Key: []byte("acme"), Value: []byte(event)}).FirstErr())
	}
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	group, err := rekey.Config{
		Stage:  pipeline.Config{Address: address, StateDir: dir, Logger: slog.New(slog.DiscardHandler)},
		Events: intake.Config{Source: "events", Start: "oldest"},
	}.Open(ctx)
	check(err)
	running, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		for _, stage := range group.Stages {
			check(stage.Drain(ctx))
		}
	}()
	check(group.Run(running))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
