// Package sinktest checks that a sink keeps the contract of [sink.Sink].
package sinktest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/orderly/orderly/processors/sink"
)

// Pipeline is the pipeline name that the suite gives to Open.
const Pipeline = "sink-test.1"

// Subject is a sink with an empty destination, and a way to look into that destination.
type Subject struct {
	// Sink is not open yet. The suite opens and closes it.
	Sink sink.Sink
	// Read returns the JSON payloads that the destination holds for an order, in the order applied.
	Read func(ctx context.Context, tenant, order string) ([][]byte, error)
	// LatestOnly is true when the destination keeps only each order's newest event.
	LatestOnly bool
}

// Run runs each check as a subtest, on a fresh subject.
func Run(t *testing.T, fresh func(t *testing.T) Subject) {
	t.Helper()
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) {
			if err := c.on(t.Context(), fresh(t)); err != nil {
				t.Fatal(err)
			}
		})
	}
}

type check struct {
	name string
	// textVersions is true when the check's versions are not all 64-bit integers.
	textVersions bool
	run          func(context.Context, *trial) error
}

func (c check) on(ctx context.Context, s Subject) (err error) {
	defer func() { err = errors.Join(err, s.Sink.Close()) }()
	stream := sink.Stream{Pipeline: Pipeline, Applier: "main", IntegerVersions: !c.textVersions, JSON: true, Workers: 4}
	limits, err := s.Sink.Open(ctx, stream)
	if err != nil {
		return fmt.Errorf("open: %w", err)
	}
	if limits.Batch < 1 || limits.Workers < 1 {
		return fmt.Errorf("limits are %+v; both must be at least 1", limits)
	}
	return c.run(ctx, &trial{s, limits})
}

// trial is an open subject.
type trial struct {
	Subject
	limits sink.Limits
}

// write sends each batch, cut to the sink's limit, and then overwrites the bytes that it lent.
func (t *trial) write(ctx context.Context, batches ...[]sink.Event) error {
	for _, batch := range batches {
		for part := range slices.Chunk(slices.Clone(batch), t.limits.Batch) {
			for i := range part {
				part[i].Payload = bytes.Clone(part[i].Payload)
			}
			if err := t.Sink.Write(ctx, part); err != nil {
				return fmt.Errorf("write: %w", err)
			}
			for _, e := range part {
				clear(e.Payload)
			}
		}
	}
	return nil
}

// holds checks that the destination has the effect of exactly these events of one order.
func (t *trial) holds(ctx context.Context, events []sink.Event) error {
	last := events[len(events)-1]
	if t.LatestOnly {
		events = []sink.Event{last}
	}
	stored, err := t.Read(ctx, last.Tenant, last.Order)
	if err != nil {
		return fmt.Errorf("read: %w", err)
	}
	var got, want []string
	for _, payload := range stored {
		var compact bytes.Buffer
		if err := json.Compact(&compact, payload); err != nil {
			return fmt.Errorf("order %q of tenant %q holds %q: %w", last.Order, last.Tenant, payload, err)
		}
		got = append(got, compact.String())
	}
	for _, e := range events {
		want = append(want, string(e.Payload))
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("order %q of tenant %q holds %v, want %v", last.Order, last.Tenant, got, want)
	}
	return nil
}

// leaves writes the batches and checks that the destination then holds want.
func (t *trial) leaves(ctx context.Context, want []sink.Event, batches ...[]sink.Event) error {
	if err := t.write(ctx, batches...); err != nil {
		return err
	}
	return t.holds(ctx, want)
}
