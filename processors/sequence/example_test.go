package sequence_test

import (
	"context"
	"fmt"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sequence"
)

func ExampleAfter() {
	graph := sequence.After("orders", "history", pipeline.Typed(func(_ *pipeline.Context, e struct{ Type string }, types *[]string) error {
		*types = append(*types, e.Type)
		return nil
	}))
	tester, err := pipeline.NewTester(context.Background(), graph)
	if err != nil {
		panic(err)
	}
	for _, payload := range []string{`{"type":"created"}`, `{"type":"paid"}`} {
		e := codecs.Event{Tenant: []byte("acme")}
		if err := tester.Consume("orders.sequenced", codecs.Record{Key: []byte("o-17"), Value: []byte(payload), Headers: e.AppendHeaders(nil)}); err != nil {
			panic(err)
		}
	}
	fmt.Printf("%s\n", tester.Row(codecs.AppendOrderKey(nil, []byte("o-17"), []byte("acme"))))
	// Output: ["created","paid"]
}
