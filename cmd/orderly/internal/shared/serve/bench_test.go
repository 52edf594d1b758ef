package serve

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
)

var (
	benchOrders      = flag.Int("orders", 300_000, "orders in BenchmarkQueries' table")
	benchQuarantined = flag.Int("quarantined", 0, "how many of those orders have an open entry in the quarantine")
)

const benchPartitions = 24

func benchOrder(n int) query.Lookup {
	return query.Lookup{Order: fmt.Sprintf("o-%016x", uint64(n)*0x9E3779B97F4A7C15), Tenant: fmt.Sprint("t", n%200)}
}

// fillTable writes the rows of orders that have released ten events. Every hundredth holds another.
func fillTable(b *testing.B, p *stagetest.Pipeline) {
	client, err := p.Conn.Franz(kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.DefaultProduceTopic(catalog.TableTopic(topology.SequenceGroup(p.Config.Name))))
	check(b, err)
	defer client.Close()
	now, random := time.Now(), rand.New(rand.NewPCG(1, 1))
	var records []*kgo.Record
	for n := range *benchOrders {
		o := benchOrder(n)
		key, partition := codecs.AppendOrderKey(nil, []byte(o.Order), []byte(o.Tenant)), kafka.Murmur2.Partition([]byte(o.Order), benchPartitions)
		put := func(key, value []byte) {
			records = append(records, &kgo.Record{Partition: partition, Key: key, Value: value})
		}
		var state order.State
		for version := range 10 {
			codecs.Schema{}.Rules().Step(&state, order.Event{Version: fmt.Append(nil, version+1), Fingerprint: random.Uint64()}, now.UnixMicro())
		}
		if n%100 == 0 {
			state.Held = 1
			head := formats.Queue{Len: 1, Low: 12, Since: now.UnixMilli() - random.Int64N(1e6)}
			entry := formats.Entry{Since: time.UnixMilli(head.Since), Record: codecs.Record{Value: make([]byte, 240)}}
			put(formats.Held.AppendQueueKey(nil, key), head.Encode())
			put(formats.Held.AppendEntryKey(nil, key, 12, 0), entry.Encode(1 << 20)[0])
		}
		put(key, state.Append(nil))
		if len(records) >= 20_000 || n == *benchOrders-1 {
			check(b, client.ProduceSync(b.Context(), records...).FirstErr())
			records = records[:0]
		}
	}
}

func fillQuarantine(p *stagetest.Pipeline) {
	p.FillQuarantine(*benchQuarantined, func(n int) (tenant, order string) { return benchOrder(n).Tenant, benchOrder(n).Order })
}

// BenchmarkQueries times questions over HTTP, one at a time, to a server that has loaded its tables.
func BenchmarkQueries(b *testing.B) {
	p := stagetest.New(b, benchPartitions)
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	fillTable(b, p)
	fillQuarantine(p)
	began := time.Now()
	s, _ := start(p, Config{})
	for _, err := s.db.Freshness(); err != nil; _, err = s.db.Freshness() {
		check(b, wait.Sleep(b.Context(), 100*time.Millisecond))
	}
	fmt.Printf("loaded %d orders in %v\n", *benchOrders, time.Since(began).Round(time.Millisecond))
	client, err := NewClient(s.URL(), Token{}, false)
	check(b, err)
	measure := func(name string, orders int, ask func(query.Lookup) (query.Answer, error)) {
		b.Run(name, func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				began := time.Now()
				answer, err := ask(benchOrder(rand.IntN(*benchOrders)))
				times = append(times, time.Since(began))
				if err != nil || len(answer.Orders) != orders {
					b.Fatalf("%d orders, %v", len(answer.Orders), err)
				}
			}
			slices.Sort(times)
			b.ReportMetric(times[len(times)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
		})
	}
	measure("lookup", 1, func(l query.Lookup) (query.Answer, error) {
		return client.Get(b.Context(), query.Lookup{Order: l.Order})
	})
	measure("lookup-in-tenant", 1, func(l query.Lookup) (query.Answer, error) { return client.Get(b.Context(), l) })
	measure("stuck", min(max((*benchOrders+99)/100, *benchQuarantined), query.DefaultLimit), func(query.Lookup) (query.Answer, error) {
		return client.Orders(b.Context(), query.Filter{Stuck: true})
	})
	measure("page", min(*benchOrders, query.MaxLimit), func(query.Lookup) (query.Answer, error) {
		return client.Orders(b.Context(), query.Filter{Limit: query.MaxLimit})
	})
}
