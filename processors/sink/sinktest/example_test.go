package sinktest_test

import (
	"fmt"

	"github.com/orderly/orderly/processors/sink/sinktest"
)

func ExampleOrder() {
	for _, e := range sinktest.Order("acme", "o-17", "9", "10", "10") {
		fmt.Println(e.Version, e.Tie)
	}
	// Output:
	// 9 0
	// 10 0
	// 10 1
}
