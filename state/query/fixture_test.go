package query_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// picky is a sink that refuses the order "bad" for good, and "flaky" for now.
type picky struct{}

func (picky) Open(context.Context, sink.Stream) (sink.Limits, error) {
	return sink.Limits{Batch: 1, Workers: 4}, nil
}
func (picky) Close() error { return nil }
func (picky) Write(_ context.Context, batch []sink.Event) error {
	switch batch[0].Order {
	case "bad":
		return fault.Permanent("rejected", errors.New("no such account"))
	case "flaky":
		return errors.New("row is locked")
	}
	return nil
}

func pickyApplier(p *stagetest.Pipeline) apply.Config {
	return apply.Config{Stage: p.Config, ID: "db", Custom: picky{}, CustomName: "picky"}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func produce(p *stagetest.Pipeline, tenant, order string, versions ...int) {
	var records []*kgo.Record
	for _, version := range versions {
		records = append(records, p.Event(tenant, order, version))
	}
	p.Produce(records...)
}

func open(t *testing.T, c query.Config) *query.DB {
	t.Helper()
	db := must(query.Open(t.Context(), c))(t)
	t.Cleanup(func() {
		if err := db.Close(); err != nil {
			t.Error(err)
		}
	})
	return db
}

func follow(t *testing.T, c query.Config) *query.DB {
	db := open(t, c)
	var following sync.WaitGroup
	following.Go(func() { db.Follow(t.Context()) })
	t.Cleanup(following.Wait)
	return db
}

// brief is an answer on one line.
func brief(a query.Answer) string {
	var orders []string
	for _, o := range a.Orders {
		orders = append(orders, fmt.Sprintf("%s/%s v%s %s %v", o.Tenant, o.ID, o.Version, o.Status, o.Appliers))
	}
	return strings.ReplaceAll(strings.Join(orders, "; "), "map", "")
}

// expect checks that a copy and a single lookup give the same, wanted answer.
func expect(t *testing.T, p *stagetest.Pipeline, db *query.DB, id, want string) query.Answer {
	t.Helper()
	if err := db.Refresh(t.Context()); err != nil {
		t.Fatal(err)
	}
	if got := brief(must(db.Get(t.Context(), query.Lookup{Order: id}))(t)); got != want {
		t.Errorf("the copy says %q; want %q", got, want)
	}
	once := must(query.Get(t.Context(), p.Config.Address, query.Lookup{Order: id}))(t)
	if got := brief(once); got != want {
		t.Fatalf("one lookup says %q; want %q", got, want)
	}
	return once
}

func await(t *testing.T, db *query.DB, id, want string) {
	t.Helper()
	testenv.Eventually(t, want, func() bool {
		answer, err := db.Get(t.Context(), query.Lookup{Order: id})
		return err == nil && brief(answer) == want
	})
}
