package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/load"
	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/state/query"
)

// lookups is how many questions are behind a median.
const lookups = 51

type getter interface {
	Get(context.Context, query.Lookup) (query.Answer, error)
}

func (t *tour) gets(ctx context.Context, label, via string, from getter) error {
	return t.calls(label, via, lookups, func(i int) error {
		answer, err := from.Get(ctx, query.Lookup{Order: t.workload.OrderID(int64(i) * t.workload.Orders() / lookups)})
		if err == nil && len(answer.Orders) != 1 {
			err = fmt.Errorf("found %d orders, not 1", len(answer.Orders))
		}
		return err
	})
}

// withDB lends a loaded copy of the tables.
func (t *tour) withDB(ctx context.Context, label string, use func(*query.DB) error) error {
	var db *query.DB
	err := t.calls(label, viaGo, 1, func(int) (err error) {
		db, err = query.Open(ctx, query.Config{Address: t.address()})
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
}

func (t *tour) queries(ctx context.Context) error {
	const row = `"order_id"`
	orders := t.workload.Orders()
	return errors.Join(
		t.expect(ctx, "get", row, 1, t.at("get", t.workload.OrderID(orders/2), "--json")...),
		t.expect(ctx, "orders, the first 20", row, 20, t.at("orders", "--limit", "20", "--json")...),
		t.expect(ctx, "orders, all", row, orders, t.at("orders", "--limit", "0", "--json")...),
		t.withDB(ctx, "open the tables", func(db *query.DB) error { return t.gets(ctx, "get", viaGo, db) }),
		t.served(ctx),
	)
}

func (t *tour) served(ctx context.Context) (err error) {
	server, err := tooltest.ServeOpen(ctx, tooltest.ServeConfig{Copy: query.Config{Address: t.address(), Logger: slog.New(slog.DiscardHandler)}, Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, patience)
	var serving sync.WaitGroup
	var errServe error
	serving.Go(func() { errServe = server.Run(ctx) })
	defer func() { stop(); serving.Wait(); err = errors.Join(err, errServe) }()
	client, err := tooltest.ServeNewClient(server.URL(), tooltest.ServeToken{}, false)
	if err != nil {
		return err
	}
	scan := func(f query.Filter) func(int) error {
		return func(int) error {
			_, err := client.Orders(ctx, f)
			return err
		}
	}
	err = t.calls("serve, until its first answer", viaHTTP, 1, func(int) (err error) {
		for err == nil && scan(query.Filter{Limit: 1})(0) != nil {
			err = wait.Sleep(ctx, 10*time.Millisecond)
		}
		return err
	})
	return errors.Join(err,
		t.gets(ctx, "get", viaHTTP, client),
		t.calls("orders, the first 100", viaHTTP, 11, scan(query.Filter{})),
		t.calls("orders of a tenant that has none", viaHTTP, 3, scan(query.Filter{Tenant: "nobody"})),
	)
}

// quota drains the backlog with the hot tenant paused, and then lifts that.
func (t *tour) quota(ctx context.Context) error {
	records, err := topology.Open(ctx, t.cluster, t.name)
	if err != nil {
		return err
	}
	// The command needs an applier that has run, which would by then have delivered events.
	if _, err := records.ChangeAdmission(ctx, "main", func(a *topology.Admission) { a.Quotas[load.HotTenant] = 0 }); err != nil {
		return err
	}
	if err := t.apply(ctx, "apply to Kafka, a fifth deferred", "main", "--to-topic", t.output); err != nil {
		return err
	}
	err = t.withDB(ctx, "open the tables, a fifth deferred", func(db *query.DB) error { return t.gets(ctx, "get, a fifth deferred", viaGo, db) })
	if err != nil {
		return err
	}
	lifted := time.Now()
	if _, err := t.command(ctx, "admit", t.at("admit", "--quota", load.HotTenant+"=off")...); err != nil {
		return err
	}
	last := lifted
	err = t.audit(ctx, t.workload.Spec, func(r *kgo.Record) {
		if r.Timestamp.After(last) {
			last = r.Timestamp
		}
	})
	t.note("lift the quota, until all is written", viaBinary, last.Sub(lifted), 0)
	return err
}
