package store_test

import (
	"fmt"
	"os"

	"github.com/orderly/orderly/state/store"
)

func ExampleTable_Rollback() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	table, err := store.Open(store.Options{Dir: dir, CacheBytes: 1 << 20})
	if err != nil {
		panic(err)
	}
	defer table.Close()
	table.Put([]byte("o-17"), []byte("paid"))
	before, _ := table.Get([]byte("o-17"))
	table.Rollback()
	after, _ := table.Get([]byte("o-17"))
	fmt.Printf("%q %q\n", before, after)
	// Output: "paid" ""
}
