package query_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
)

// Tests that count allocations or the heap are not parallel, since both are the whole process's.

// idle returns a pipeline of one partition whose stages have run.
func idle(t *testing.T) *stagetest.Pipeline {
	p := stagetest.New(t, 1)
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	return p
}

func numbered(n int) (tenant, id string) { return "t", fmt.Sprintf("o%06d", n) }

func writeOrders(p *stagetest.Pipeline, orders int) {
	state := order.State{Version: []byte("1"), ReleasedAt: 1}
	records := make([]*kgo.Record, orders)
	for n := range records {
		tenant, id := numbered(n)
		records[n] = &kgo.Record{
			Topic: catalog.TableTopic(topology.SequenceGroup(p.Config.Name)),
			Key:   codecs.AppendOrderKey(nil, []byte(id), []byte(tenant)), Value: state.Append(nil),
		}
	}
	p.ProduceTo(0, records...)
}

// Decoding a wait allocates, so allocations count the waits that a question reads.
func TestAPageReadsNoMoreWaitsThanItNeeds(t *testing.T) {
	const entries, limit = 10_000, 10
	p := idle(t)
	p.FillQuarantine(entries, numbered)
	db := open(t, query.Config{Address: p.Config.Address})
	middle := func(stuck bool) string {
		return must(db.Orders(t.Context(), query.Filter{Stuck: stuck, Limit: entries / 2}))(t).Next
	}
	for _, c := range []struct {
		filter query.Filter
		orders int
	}{
		{query.Filter{Stuck: true}, limit},
		{query.Filter{Stuck: true, After: middle(true)}, limit},
		{query.Filter{Stuck: true, Status: query.Quarantined}, limit},
		{query.Filter{Stuck: true, Status: query.Parked}, 0},
		{query.Filter{Status: query.Held}, 0},
		{query.Filter{Status: query.Deferred}, 0},
		{query.Filter{After: middle(false)}, limit},
	} {
		c.filter.Limit = limit
		allocations := testing.AllocsPerRun(3, func() {
			if got := len(must(db.Orders(t.Context(), c.filter))(t).Orders); got != c.orders {
				t.Errorf("%+v gives %d orders; want %d", c.filter, got, c.orders)
			}
		})
		if allocations > entries/2 {
			t.Errorf("%+v allocates %.0f times among %d entries", c.filter, allocations, entries)
		}
	}
}

func TestAnOrderWithManyWaitsIsReadOncePerPage(t *testing.T) {
	const entries = 500
	p := idle(t)
	p.FillQuarantine(entries, func(int) (string, string) { return "t", "o" })
	db := open(t, query.Config{Address: p.Config.Address})
	allocations := testing.AllocsPerRun(3, func() {
		orders := must(db.Orders(t.Context(), query.Filter{Stuck: true}))(t).Orders
		if len(orders) != 1 || orders[0].QuarantinedCount != entries {
			t.Errorf("the stuck orders are %+v", orders)
		}
	})
	if allocations > 50*entries {
		t.Errorf("a page allocates %.0f times for %d entries", allocations, entries)
	}
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the first only moves what pools hold
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryPerOrderAndEntryIsBounded(t *testing.T) {
	// Both overflow the caches. The heap varies by over a megabyte between runs, which their difference must dwarf.
	const few, many = 15_000, 215_000
	for _, c := range []struct {
		name      string
		fill      func(p *stagetest.Pipeline, n int)
		bytesEach int64
	}{
		{"order", writeOrders, 24},
		{"quarantine entry", func(p *stagetest.Pipeline, n int) { p.FillQuarantine(n, numbered) }, 100},
	} {
		held := func(n int) int64 {
			p := idle(t)
			c.fill(p, n)
			db := must(query.Open(t.Context(), query.Config{Address: p.Config.Address, CacheMiB: 1}))(t)
			_, last := numbered(n - 1)
			if len(must(db.Get(t.Context(), query.Lookup{Order: last}))(t).Orders) != 1 {
				t.Errorf("the copy lacks the last %s", c.name)
			}
			before := liveHeap()
			if err := db.Close(); err != nil {
				t.Fatal(err)
			}
			return before - liveHeap()
		}
		each := (held(many) - held(few)) / (many - few)
		t.Logf("each %s takes %d bytes", c.name, each)
		if each > c.bytesEach {
			t.Errorf("that is more than %d", c.bytesEach)
		}
	}
}

func TestStuckPagesFollowEachOrdersOldestEntry(t *testing.T) {
	t.Parallel()
	const orders = 7
	p := idle(t)
	orderOf := func(n int) (string, string) { return numbered(orders - 1 - n%orders) }
	p.FillQuarantine(12*orders, orderOf) // more for each than its row holds
	db := open(t, query.Config{Address: p.Config.Address})
	expectPages := func(want ...string) {
		t.Helper()
		for _, f := range []query.Filter{{Stuck: true, Limit: 2}, {Stuck: true, Limit: 2, Prefix: "o"}} {
			var got []string
			for more := true; more; more = f.After != "" {
				page := must(db.Orders(t.Context(), f))(t)
				for _, o := range page.Orders {
					got = append(got, fmt.Sprintf("%s:%d", o.ID[6:], o.QuarantinedCount))
				}
				f.After = page.Next
			}
			if !slices.Equal(got, want) {
				t.Errorf("%+v gives %q; want %q", f, got, want)
			}
		}
	}
	expectPages("6:12", "5:12", "4:12", "3:12", "2:12", "1:12", "0:12")

	// Close the oldest entry of order 6, the youngest of order 0, and all of order 3.
	entries := p.Quarantine()
	slices.SortFunc(entries, func(a, b *formats.Quarantined) int { return a.At.Compare(b.At) })
	var closed []*formats.Quarantined
	for n, entry := range entries {
		if n == 0 || n == len(entries)-1 || n%orders == 3 {
			entry.Repair = formats.Discard
			closed = append(closed, entry)
		}
	}
	p.WriteQuarantine(closed...)
	if err := db.Refresh(t.Context()); err != nil {
		t.Fatal(err)
	}
	expectPages("5:12", "4:12", "2:12", "1:12", "0:11", "6:11")
}
