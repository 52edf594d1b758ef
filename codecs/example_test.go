package codecs_test

import (
	"fmt"

	"github.com/orderly/orderly/codecs"
)

func ExampleSchema_Parser() {
	parser, err := codecs.Schema{TenantField: "@key", OrderField: "after.id,before.id"}.Parser()
	if err != nil {
		panic(err)
	}
	var e codecs.Event
	parser.Parse(&codecs.Record{Key: []byte("acme"), Value: []byte(`{"before":{"id":250},"after":null,"version":"002"}`)}, &e)
	fmt.Printf("%s %s %s\n", e.Tenant, e.Order, e.Version)
	fmt.Println(parser.Parse(&codecs.Record{Key: []byte("acme")}, &e).Reason)
	// Output:
	// acme 250 2
	// tombstone
}
