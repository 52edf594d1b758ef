package query_test

import (
	"testing"

	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
)

func TestAVersionThatTypesLeaveOutIsNotCalledApplied(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	for order, kind := range map[string]string{"a": "paid", "b": "viewed"} {
		p.Produce(p.Raw("acme", `{"tenant_id":"acme","order_id":"`+order+`","version":1,"type":"`+kind+`"}`))
	}
	applier := p.Apply()
	check := func(types []string, want map[string]query.Delivery) {
		t.Helper()
		applier.Types = types
		p.Start(p.Rekey(), applier).Drain().Stop()
		db := open(t, query.Config{Address: p.Config.Address})
		for order, state := range want {
			answer := must(db.Get(t.Context(), query.Lookup{Order: order}))(t)
			if got := answer.Orders[0].Appliers["main"]; got != state {
				t.Errorf("with --types %v, order %s is %s, want %s", types, order, got, state)
			}
		}
	}
	check([]string{"paid"}, map[string]query.Delivery{"a": query.Applied, "b": query.LeftOut})
	check([]string{"paid", "viewed"}, map[string]query.Delivery{"a": query.Applied, "b": query.Unknown})
}
