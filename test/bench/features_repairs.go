package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
)

// repairs times the HTTP sink, and then has it refuse every order, so that each has an entry in the quarantine.
func (s *stopwatch) repairs(ctx context.Context, r *rig, w workload) error {
	var refusing atomic.Bool
	var taken atomic.Int64
	var batched atomic.Int64
	batches := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body) // the count shows a failure
		batched.Add(int64(bytes.Count(body, []byte(`{"key":"`))))
	}))
	defer batches.Close()
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if _, err := io.Copy(io.Discard, request.Body); err != nil || refusing.Load() {
			response.WriteHeader(http.StatusUnprocessableEntity)
		} else {
			taken.Add(1)
		}
	}))
	defer server.Close()
	return s.withTour(ctx, r, w, backlog, func(ctx context.Context, t *tour) error {
		if err := t.rekey(ctx); err != nil {
			return err
		}
		if err := errors.Join(t.apply(ctx, "apply to HTTP", "willing", "--sink", server.URL), t.stop()); err != nil {
			return err
		}
		if err := errors.Join(t.apply(ctx, "apply to HTTP, in batches of 100", "batches", "--sink", batches.URL, "--http-batch", "100"), t.stop()); err != nil {
			return err
		}
		if got := batched.Load(); got != w.Events {
			return fmt.Errorf("the sink took %d events in batches, not %d", got, w.Events)
		}
		refusing.Store(true)
		if err := t.apply(ctx, "apply to HTTP, every order refused", "main", "--sink", server.URL+"/refusing", "--outage-limit", "1ms"); err != nil {
			return err
		}
		refusing.Store(false)
		if err := t.replays(ctx); err != nil {
			return err
		}
		if got := taken.Load(); got != 2*w.Events {
			return fmt.Errorf("the sink took %d events from two appliers, not twice %d", got, w.Events)
		}
		return nil
	})
}

func (t *tour) replays(ctx context.Context) error {
	orders := t.workload.Orders()
	if err := t.expect(ctx, "orders, the 20 longest stuck", `"order_id"`, 20, t.at("orders", "--stuck", "--limit", "20", "--json")...); err != nil {
		return err
	}
	listed, err := t.command(ctx, "quarantine list, an entry per order", t.at("quarantine", "list", "--json")...)
	if err != nil {
		return err
	}
	var entries []tooltest.RepairEntry
	if err := json.Unmarshal(listed, &entries); err != nil || int64(len(entries)) != orders {
		return errors.Join(fmt.Errorf("the quarantine lists %d entries, not %d", len(entries), orders), err)
	}
	var ids []string
	for _, e := range entries[:min(orders/2, 15_000)] { // what a command line has room for
		ids = append(ids, e.ID)
	}
	replay := func(label string, n int, args ...string) error {
		return t.expect(ctx, "quarantine replay, "+label, `"outcome": "done"`, int64(n),
			t.at(append([]string{"quarantine", "replay", "--json", "--wait", patience.String()}, args...)...)...)
	}
	return errors.Join(replay("one entry", 1, ids[0]), replay("half by their ids", len(ids)-1, ids[1:]...), replay("the rest", len(entries)-len(ids), "--all"))
}
