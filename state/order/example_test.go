package order_test

import (
	"fmt"

	"github.com/orderly/orderly/state/order"
)

func ExampleRules_Step() {
	rules, state := order.Rules{Mode: order.Dense, First: 1}, new(order.State)
	step := func(version string, fingerprint uint64) order.Verdict {
		return rules.Step(state, order.Event{Version: []byte(version), Fingerprint: fingerprint}, 0)
	}
	fmt.Println(step("1", 101), step("1", 101), step("1", 999), step("3", 103), rules.Next(state))
	// Output: release duplicate version_conflict hold 2
}
