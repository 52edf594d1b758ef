package pipeline_test

import (
	"context"
	"fmt"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/pipeline"
)

func ExampleTyped() {
	type payment struct{ Cents int }
	sum := pipeline.Typed(func(_ *pipeline.Context, p payment, balance *int) error {
		*balance += p.Cents
		return nil
	})
	graph := goka.DefineGroup("balances", pipeline.Stream{Topic: "payments", Handle: sum}.Edge(), goka.Persist(new(codec.Bytes)))

	tester, err := pipeline.NewTester(context.Background(), graph) // pipeline.Run runs it on Kafka
	if err != nil {
		panic(err)
	}
	for _, value := range []string{`{"cents":40}`, `{"cents":2}`} {
		if err := tester.Consume("payments", codecs.Record{Key: []byte("acme"), Value: []byte(value)}); err != nil {
			panic(err)
		}
	}
	fmt.Printf("%s\n", tester.Row([]byte("acme")))
	// Output: 42
}
