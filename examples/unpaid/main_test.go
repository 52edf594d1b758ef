package main

import (
	"testing"
	"time"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sequence"
)

func TestUnpaid(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	for _, backlog := range []bool{false, true} {
		tester, err := pipeline.NewTester(t.Context(), graph(&pipeline.Config{Address: pipeline.Address{Name: "orders"}}, flags{Wait: 5 * time.Minute}))
		check(err)
		for _, e := range []struct {
			minute      time.Duration
			order, kind string
		}{
			{0, "prompt", "created"}, {1, "slow", "created"}, {2, "never", "created"},
			{5, "prompt", "paid"}, {6, "prompt", "created"}, {7, "slow", "paid"},
		} {
			at := noon.Add(e.minute * time.Minute)
			if !backlog {
				check(tester.SetTime(at.Add(-time.Millisecond)))
			}
			check(tester.Produce("orders.sequenced", sequence.Event("acme", e.order, at, `{"type":"`+e.kind+`"}`)))
		}
		check(tester.SetTime(noon.Add(time.Hour)))

		var sent string
		for _, r := range tester.Output("orders.unpaid") {
			sent += string(r.Key) + " " + string(r.Value) + "\n"
		}
		const want = `slow {"due":"2030-01-01T12:06:00Z","order_id":"slow","tenant_id":"acme"}
never {"due":"2030-01-01T12:07:00Z","order_id":"never","tenant_id":"acme"}
`
		if sent != want {
			t.Errorf("with backlog %v it sent\n%s", backlog, sent)
		}
	}
}
