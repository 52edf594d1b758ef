package sink_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"

	"github.com/orderly/orderly/processors/sink"
)

func ExampleNew() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	s, err := sink.New(sink.Config{URL: "sqlite:" + filepath.Join(dir, "shop.db"), Apply: func(_ context.Context, _ *sql.Tx, e sink.Event) error {
		fmt.Println("charging", e.Order) // what is done through the transaction happens once
		return nil
	}})
	if err != nil {
		panic(err)
	}
	defer s.Close()
	if _, err := s.Open(ctx, sink.Stream{Pipeline: "orders", Applier: "main", JSON: true}); err != nil {
		panic(err)
	}
	for range 2 {
		if err := s.Write(ctx, []sink.Event{{Tenant: "acme", Order: "o-17", Version: "1", Key: "k-1", Payload: []byte("{}")}}); err != nil {
			panic(err)
		}
	}
	// Output: charging o-17
}
