package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/orderly/orderly/processors/route"
)

// routing sends a workload through the routing producer: first each order's first event, and then its second.
func (s *stopwatch) routing(ctx context.Context, r *rig, w workload) error {
	w.PerOrder, w.Disorder, w.Duplicates = 2, 0, 0
	var byVersion [2][]route.Event
	for e := range w.All() {
		byVersion[e.Version-1] = append(byVersion[e.Version-1], route.Event{Value: e.Value})
	}
	return s.withTour(ctx, r, w, live, func(ctx context.Context, t *tour) error {
		keyed := t.name + ".keyed"
		if err := t.createTopic(ctx, keyed, w.partitions); err != nil {
			return err
		}
		if _, err := t.launch(ctx, "rekey", []string{".route", ".rekey", ".sequence"}, "--source", t.source, "--route-to", keyed); err != nil {
			return err
		}
		if _, err := t.command(ctx, "route cutover", t.at("route", "cutover", "--percent", "50")...); err != nil {
			return err
		}
		for i, kind := range []string{"new", "known"} {
			if err := t.send(ctx, kind, byVersion[i]); err != nil {
				return err
			}
		}
		t.output = t.name + ".sequenced"
		return errors.Join(t.audit(ctx, w.Spec, nil), t.expect(ctx, "route status", "Open orders:", 1, t.at("route", "status")...))
	})
}

// send gives a new producer some events one by one, and the rest in batches.
func (t *tour) send(ctx context.Context, kind string, events []route.Event) error {
	const singles, batch = 21, 1000
	began := time.Now()
	producer, err := route.NewProducer(ctx, route.ProducerConfig{Address: t.address()})
	if err != nil {
		return err
	}
	defer producer.Close()
	t.note("open a producer for "+kind+" orders", viaGo, time.Since(began), 0)
	return errors.Join(
		t.calls("route one event of a "+kind+" order", viaGo, singles, func(i int) error { return producer.Send(ctx, events[i]) }),
		t.calls("route half the events, of "+kind+" orders, 1,000 a call", viaGo, 1, func(int) error {
			for chunk := range slices.Chunk(events[singles:], batch) {
				if err := producer.Send(ctx, chunk...); err != nil {
					return err
				}
			}
			return nil
		}),
	)
}
