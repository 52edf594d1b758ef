// Command revenue reports to NAME.revenue what each tenant was paid in each minute, less refunds.
package main

import (
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/service"
	"github.com/orderly/orderly/processors/sequence"
)

type flags struct {
	Window time.Duration `default:"1m" help:"The length of a window."`
	Grace  time.Duration `default:"10s" help:"How long after its end a window still takes payments."`
}

type event struct {
	Type string
	Data struct{ Cents int64 }
}

var signs = map[string]int64{"paid": 1, "refunded": -1}

func graph(config *pipeline.Config, f flags) *goka.GroupGraph {
	cents := pipeline.Aggregate[int64]{
		Topic: config.Name + ".revenue", Size: f.Window, Grace: f.Grace, ByTenant: true,
		Merge: func(sum *int64, more int64) { *sum += more },
	}
	handle := pipeline.Each(func(c *pipeline.Context, e event) error {
		if sign := signs[e.Type]; sign != 0 {
			tenant, _ := sequence.OrderOf(c)
			cents.Add(c, tenant, sign*e.Data.Cents)
		}
		return nil
	})
	return sequence.Processor{ID: "revenue", Handle: handle, Edges: []goka.Edge{cents.Edge()}}.Graph(config.Name)
}

func main() { service.MainFlags("revenue", graph) }
