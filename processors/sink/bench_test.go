package sink_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/sink/sinktest"
)

// workload deals n events of 240 bytes to the workers by order. Each worker has a number of orders
// open at once, and takes each next event from one of them at random.
func workload(n, workers, perOrder, openOrders int) [][]sink.Event {
	versions := strings.Fields("1 2 3 4 5 6 7 8 9 10")[:perOrder]
	random := rand.New(rand.NewPCG(1, 2))
	shares := make([][]sink.Event, workers)
	pending := make([][]sink.Event, openOrders)
	for range n {
		at := random.IntN(openOrders)
		if len(pending[at]) == 0 {
			pending[at] = sinktest.Order(fmt.Sprint("tenant-", random.IntN(20)), fmt.Sprintf("%016x", random.Uint64()), versions...)
		}
		e := pending[at][0]
		pending[at] = pending[at][1:]
		head := fmt.Sprintf(`{"event_id":%q,"tenant_id":%q,"order_id":%q,"version":%s,"type":"paid","data":{"cents":4200,"note":"`, e.Key, e.Tenant, e.Order, e.Version)
		e.Payload = []byte(head + strings.Repeat("x", 237-len(head)) + `"}}`)
		shares[at%workers] = append(shares[at%workers], e)
	}
	return shares
}

// perRow is the baseline: an upsert per event with no version guard, pipelined in one transaction.
func perRow(ctx context.Context, conn *pgx.Conn, events []sink.Event) error {
	var batch pgx.Batch
	for _, e := range events {
		batch.Queue(`INSERT INTO orderly_orders VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (tenant_id, order_id) DO UPDATE
			SET version = $3, version_rank = $4, version_tie = $5, payload = $6, origin = $7`,
			e.Tenant, e.Order, e.Version, e.Rank, e.Tie, e.Payload, e.Origin)
	}
	return conn.SendBatch(ctx, &batch).Close()
}

func connections(b *testing.B, db database, n int) []*pgx.Conn {
	conns := make([]*pgx.Conn, n)
	for i := range conns {
		conn, err := pgx.Connect(b.Context(), db.url)
		must(b, err)
		b.Cleanup(func() { conn.Close(context.Background()) })
		conns[i] = conn
	}
	return conns
}

func measure(b *testing.B, shares [][]sink.Event, size int, write func(worker int, batch []sink.Event) error) {
	b.ResetTimer()
	var workers errgroup.Group
	for w, share := range shares {
		workers.Go(func() error {
			for batch := range slices.Chunk(share, size) {
				if err := write(w, batch); err != nil {
					return err
				}
			}
			return nil
		})
	}
	must(b, workers.Wait())
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "events/s")
}

func BenchmarkUpsert(b *testing.B) {
	for _, shape := range []struct{ perOrder, open int }{{10, 1000}, {10, 10_000}, {1, 1000}} {
		name := fmt.Sprintf("events=%d/open=%d/", shape.perOrder, shape.open)
		for _, engine := range []string{"sqlite", "mysql", "postgres"} {
			b.Run(name+engine, func(b *testing.B) {
				s := build(b, sink.Config{URL: engines[engine](b).url})
				limits, err := s.Open(b.Context(), orders)
				must(b, err)
				measure(b, workload(b.N, limits.Workers, shape.perOrder, shape.open), limits.Batch, func(_ int, batch []sink.Event) error {
					return s.Write(b.Context(), batch)
				})
			})
		}
		for _, workers := range []int{1, 4} {
			b.Run(fmt.Sprint(name, "per-row-x", workers), func(b *testing.B) {
				db := newPostgres(b)
				open(b, sink.Config{URL: db.url}, orders)
				conns := connections(b, db, workers)
				measure(b, workload(b.N, workers, shape.perOrder, shape.open), 500, func(w int, batch []sink.Event) error {
					return perRow(b.Context(), conns[w], batch)
				})
			})
		}
	}
}
