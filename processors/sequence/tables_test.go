package sequence_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/lovoo/goka"
	"github.com/lovoo/goka/codec"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/sequence"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/stagetest"
)

// feedOrders gives two tenants the same 20 order ids. Acme's have one version, and globex's two.
func feedOrders(p *stagetest.Pipeline) {
	var events []*kgo.Record
	for _, id := range stagetest.Keys(20) {
		events = append(events, p.Event("acme", id, 1), p.Event("globex", id, 1), p.Event("globex", id, 2))
	}
	p.Produce(events...)
}

func TestAHandlerReadsTablesByTenantAndOrder(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 4)
	name := p.Config.Name
	type event struct{ Version int }
	type count struct{ Events int }
	type plan struct{ Name string }
	orders, counts, plans := sequence.Orders(name), sequence.Rows[count](name, "count"), pipeline.JSONTable[plan](name+"-plans")
	p.CreateTopic(plans.Topic, 3, nil)
	p.Emit(plans.Topic, `{"name":"gold"}`, "acme")
	start := func(graph *goka.GroupGraph) *stagetest.Running {
		return p.Start(stagetest.Graph{Config: p.Config, Graph: graph})
	}

	// This one runs while the events come, so its copy of the table could be behind them.
	rekey := p.Start(p.Rekey()).Drain()
	var joined atomic.Int64
	joining := start(pipeline.With(sequence.After(name, "join", pipeline.Typed(func(c *pipeline.Context, e event, _ *struct{}) error {
		tenant, id := sequence.OrderOf(c)
		if row, found := orders.Get(c, tenant, id); !found || string(row.Version) < fmt.Sprint(e.Version) {
			t.Errorf("version %d of %s/%s finds %+v", e.Version, tenant, id, row)
		}
		joined.Add(1)
		return nil
	})), orders.Join())).Drain()
	feedOrders(p)
	rekey.Drain()
	joining.Drain()
	if joined.Load() != 60 {
		t.Errorf("the handler ran %d times", joined.Load())
	}

	start(sequence.After(name, "count", pipeline.Typed(func(_ *pipeline.Context, _ event, n *count) error {
		n.Events++
		return nil
	}))).Drain()
	var looked atomic.Int64
	start(pipeline.With(sequence.After(name, "look", func(c *pipeline.Context) error {
		tenant, id := sequence.OrderOf(c)
		other, found := orders.Get(c, "globex", "k7")
		_, absent := orders.Get(c, "initech", id)
		counted, _ := counts.Get(c, "globex", id)
		bought, _ := plans.Get(c, tenant)
		if !found || string(other.Version) != "2" || absent || counted.Events != 2 || (bought.Name == "gold") != (tenant == "acme") {
			t.Errorf("%s/%s finds %+v, %v, %+v and %+v", tenant, id, other, absent, counted, bought)
		}
		looked.Add(1)
		return nil
	}), orders.Lookup(), counts.Lookup(), plans.Lookup())).Drain()
	if looked.Load() != 60 {
		t.Errorf("the handler ran %d times", looked.Load())
	}

	start(pipeline.With(sequence.After(name, "stray", func(c *pipeline.Context) error {
		orders.Get(c, "initech", "k7")
		return nil
	}), orders.Join())).Failure("own key", "Lookup")
}

func TestAPlainCallbackJoinsAndLooksUpTheOrderTable(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 4)
	feedOrders(p)
	p.Start(p.Rekey()).Drain()
	table := goka.Table(sequence.Orders(p.Config.Name).Topic())
	start := func(id string, edge goka.Edge, callback goka.ProcessCallback) *stagetest.Running {
		input := goka.Input(goka.Stream(p.Config.Name+".sequenced"), new(codec.Bytes), callback)
		return p.Start(stagetest.Graph{Config: p.Config, Graph: goka.DefineGroup(goka.Group(p.Config.Name+"."+id), input, edge)})
	}
	var found atomic.Int64
	check := func(c goka.Context, row any) {
		want := map[string]string{"acme": "1", "globex": "2"}[string(c.Headers()[codecs.HeaderTenant])]
		if state, ok := row.(*order.State); ok && string(state.Version) == want {
			found.Add(1)
		}
	}
	start("join", goka.Join(table, codecs.StateCodec{}), func(c goka.Context, _ any) { check(c, c.Join(table)) }).Drain()
	start("look", goka.Lookup(table, codecs.StateCodec{}), func(c goka.Context, _ any) { check(c, c.Lookup(table, c.Key())) }).Drain()
	if found.Load() != 120 {
		t.Errorf("%d of 120 reads found their order", found.Load())
	}
	start("bare", goka.Join(table, new(codec.Bytes)), func(goka.Context, any) {}).Failure("would find none", "codecs.StateCodec")
}
