package route_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/twmb/franz-go/pkg/kfake"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/rekey"
	"github.com/orderly/orderly/processors/route"
)

func ExampleProducer() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "by-tenant", "by-order"))
	check(err)
	defer broker.Close()
	address := pipeline.Address{Config: conn.Config{Brokers: broker.ListenAddrs()}, Name: "orders"}

	// This part is `rekey --source by-tenant --route-to by-order`.
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	ctx, stop := context.WithCancel(context.Background())
	stages, err := rekey.Config{
		Stage:  pipeline.Config{Address: address, StateDir: dir, Logger: slog.New(slog.DiscardHandler)},
		Events: intake.Config{Source: "by-tenant"}, RouteTo: "by-order",
	}.Open(ctx)
	check(err)
	var running errgroup.Group
	running.Go(func() error { return stages.Run(ctx) })
	for _, stage := range stages.Stages {
		check(stage.Drain(ctx))
	}

	producer, err := route.NewProducer(ctx, route.ProducerConfig{Address: address})
	check(err)
	err = producer.Send(ctx,
		route.Event{Value: []byte(`{"tenant_id":"acme","order_id":"o-17","version":1,"type":"created"}`)},
		route.Event{Value: []byte(`{"tenant_id":"acme","order_id":"o-17","version":2,"type":"paid"}`)},
	)
	fmt.Println("sent:", err == nil)
	fmt.Println(producer.Send(ctx, route.Event{Value: []byte(`{"tenant_id":"acme","version":3}`)}))

	producer.Close()
	stop()
	check(running.Wait())
	// Output:
	// sent: true
	// event 0, so none was sent: order_id_missing: "order_id" is missing, null or empty; --order-field sets where to look
}
