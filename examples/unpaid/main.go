// Command unpaid reports to NAME.unpaid each order that is not paid within --wait of its creation.
package main

import (
	"time"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/service"
	"github.com/orderly/orderly/processors/sequence"
)

type flags struct {
	Wait time.Duration `default:"30m" help:"How long an order may stay unpaid."`
}

type order struct{ Seen bool }

func graph(config *pipeline.Config, f flags) *goka.GroupGraph {
	out := config.Name + ".unpaid"
	handle := pipeline.Typed(func(c *pipeline.Context, e struct{ Type string }, o *order) error {
		switch {
		case e.Type == "created" && !o.Seen:
			c.SetTimer("unpaid", c.EventTime().Add(f.Wait))
		case e.Type == "paid":
			c.CancelTimer("unpaid") // a payment after the timer's time cancels nothing
		}
		o.Seen = o.Seen || e.Type == "created" || e.Type == "paid"
		return nil
	})
	report := func(c *pipeline.Context) error {
		tenant, id := sequence.OrderOf(c)
		pipeline.SendJSON(c, out, map[string]string{"tenant_id": tenant, "order_id": id, "due": c.EventTime().UTC().Format(time.RFC3339Nano)})
		return nil
	}
	return sequence.Processor{ID: "unpaid", Handle: handle, Timer: report, Outputs: []string{out}}.Graph(config.Name)
}

func main() { service.MainFlags("unpaid", graph) }
