// Command totals keeps what each order has paid, and reports it to NAME.totals after every payment or refund.
package main

import (
	"github.com/lovoo/goka"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/service"
	"github.com/orderly/orderly/processors/sequence"
)

type event struct {
	Type string
	Data struct{ Cents int64 }
}

type total struct {
	Cents int64 `json:"cents"`
}

func graph(config *pipeline.Config) *goka.GroupGraph {
	out := config.Name + ".totals"
	return sequence.After(config.Name, "total", pipeline.Typed(func(c *pipeline.Context, e event, t *total) error {
		if sign := map[string]int64{"paid": 1, "refunded": -1}[e.Type]; sign != 0 {
			t.Cents += sign * e.Data.Cents
			pipeline.SendJSON(c, out, t)
		}
		return nil
	}), out)
}

func main() { service.Main("totals", graph) }
