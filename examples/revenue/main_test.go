package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sequence"
)

func TestRevenue(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	config := &pipeline.Config{Address: pipeline.Address{Name: "orders"}}
	tester, err := pipeline.NewTester(t.Context(), graph(config, flags{Window: time.Minute, Grace: 10 * time.Second}))
	check(err)
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	for i, e := range []struct {
		happens, comes time.Duration // in seconds after noon
		tenant, kind   string
		cents          int
	}{
		{1, 1, "acme", "created", 7}, {2, 2, "acme", "paid", 4200}, {3, 3, "birch", "paid", 5}, {60, 60, "acme", "refunded", 200},
		{59, 69, "acme", "paid", 30}, // within the grace
		{58, 71, "acme", "paid", 99}, // late
	} {
		check(tester.SetTime(noon.Add(e.comes * time.Second)))
		value := fmt.Sprintf(`{"type":%q,"data":{"cents":%d}}`, e.kind, e.cents)
		check(tester.Produce("orders.sequenced", sequence.Event(e.tenant, fmt.Sprint("o-", i), noon.Add(e.happens*time.Second), value)))
	}
	check(tester.Advance(time.Hour))

	var sent string
	for _, r := range append(tester.Output("orders.revenue"), tester.Output("orders.revenue-late")...) {
		sent += string(r.Value) + "\n"
	}
	const want = `{"key":"acme","start":"2030-01-01T12:00:00Z","end":"2030-01-01T12:01:00Z","events":2,"value":4230}
{"key":"birch","start":"2030-01-01T12:00:00Z","end":"2030-01-01T12:01:00Z","events":1,"value":5}
{"key":"acme","start":"2030-01-01T12:01:00Z","end":"2030-01-01T12:02:00Z","events":1,"value":-200}
{"key":"acme","start":"2030-01-01T12:00:00Z","end":"2030-01-01T12:01:00Z","events":1,"value":99,"records":["orders.sequenced/0/5"]}
`
	if sent != want || tester.Count("late_events") != 1 {
		t.Errorf("it counted %d late events, and sent\n%s", tester.Count("late_events"), sent)
	}
}
