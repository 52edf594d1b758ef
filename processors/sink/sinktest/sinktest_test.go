package sinktest

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/sink"
)

// memory keeps each order's newest event, correctly unless it is given a flaw.
type memory struct {
	flaw string
	mu   sync.Mutex
	rows map[[2]string]sink.Event
}

func (*memory) Open(context.Context, sink.Stream) (sink.Limits, error) {
	return sink.Limits{Batch: 10, Workers: 4}, nil
}

func (*memory) Close() error { return nil }

func (m *memory) id(tenant, order string) [2]string {
	switch m.flaw {
	case "joins tenant and order":
		return [2]string{tenant + "/" + order}
	case "cuts ids at NUL":
		order, _, _ = strings.Cut(order, "\x00")
	}
	return [2]string{tenant, order}
}

func (m *memory) newer(e, old sink.Event) bool {
	switch m.flaw {
	case "has no guard":
		return true
	case "ignores ties":
		return e.Rank > old.Rank
	case "compares versions as text":
		return e.Version > old.Version
	case "compares ranks without case":
		return strings.ToLower(e.Rank) >= strings.ToLower(old.Rank)
	}
	return cmp.Or(cmp.Compare(e.Rank, old.Rank), cmp.Compare(e.Tie, old.Tie)) > 0
}

func (m *memory) Write(ctx context.Context, batch []sink.Event) error {
	if err := ctx.Err(); err != nil {
		switch m.flaw {
		case "hides cancellation":
			return nil
		case "blames the event for cancellation":
			return fault.Permanent("cancelled", err)
		}
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.flaw == "writes only the first event" {
		batch = batch[:1]
	}
	for _, e := range batch {
		if m.flaw != "keeps the caller's bytes" {
			e.Payload = bytes.Clone(e.Payload)
		}
		if id := m.id(e.Tenant, e.Order); m.newer(e, m.rows[id]) {
			m.rows[id] = e
		}
	}
	return nil
}

func subject(flaw string) Subject {
	m := &memory{flaw: flaw, rows: map[[2]string]sink.Event{}}
	return Subject{Sink: m, LatestOnly: true, Read: func(_ context.Context, tenant, order string) ([][]byte, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		return [][]byte{m.rows[m.id(tenant, order)].Payload}, nil
	}}
}

func TestCorrectSinkPasses(t *testing.T) {
	Run(t, func(*testing.T) Subject { return subject("") })
}

func TestBrokenSinkFails(t *testing.T) {
	for flaw, name := range map[string]string{
		"has no guard":                      "old version after a new one",
		"ignores ties":                      "ties",
		"compares versions as text":         "25-digit versions",
		"compares ranks without case":       "25-digit versions",
		"writes only the first event":       "one order twice in a batch",
		"joins tenant and order":            "odd ids",
		"cuts ids at NUL":                   "odd ids",
		"keeps the caller's bytes":          "in sequence",
		"hides cancellation":                "cancelled context",
		"blames the event for cancellation": "cancelled context",
	} {
		c := checks[slices.IndexFunc(checks, func(c check) bool { return c.name == name })]
		if c.on(t.Context(), subject(flaw)) == nil {
			t.Errorf("check %q passed a sink that %s", name, flaw)
		}
	}
}
