// Package stats counts what a stage instance has done, and where its time has gone.
package stats

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/heavy"
)

// Counters are totals since the instance started. The zero value is ready, and is safe for concurrent use.
type Counters struct {
	delivering atomic.Int64 // nanoseconds
	deliveries atomic.Int64

	mu      sync.Mutex
	named   map[string]int64
	records map[int32]int64
}

// Add adds one to a named counter.
func (c *Counters) Add(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.init()
	c.named[name]++
}

// Committed adds what a commit held of one partition.
func (c *Counters) Committed(partition int32, records int64, named map[string]int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.init()
	for name, n := range named {
		c.named[name] += n
	}
	c.named["records"] += records
	c.records[partition] += records
}

func (c *Counters) init() {
	if c.named == nil {
		c.named, c.records = map[string]int64{}, map[int32]int64{}
	}
}

// Totals returns copies of the named counters, and of the committed records by partition.
func (c *Counters) Totals() (named map[string]int64, records map[int32]int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.init()
	return maps.Clone(c.named), maps.Clone(c.records)
}

// Delivered adds the time of one call of a destination.
func (c *Counters) Delivered(took time.Duration) {
	c.delivering.Add(int64(took))
	c.deliveries.Add(1)
}

// Deliveries returns the number of those calls.
func (c *Counters) Deliveries() int64 { return c.deliveries.Load() }

// Delivering returns the total time of those calls.
func (c *Counters) Delivering() time.Duration { return time.Duration(c.delivering.Load()) }

// Usage is where an instance's time has gone since its last report. It is safe for concurrent use.
type Usage struct {
	mu       sync.Mutex
	keys     heavy.Counter
	since    time.Time
	sink, gc time.Duration // totals at the last report
	encoded  string
}

// Spend charges time to a key.
func (u *Usage) Spend(key []byte, d time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.keys.Size = 16
	u.keys.Add(key[:min(len(key), 100)], int64(d))
}

// Sample is Spend for calls that are too many to count one by one. A short call is charged a whole step or nothing,
// which is right on average. The step grows with the workers, so a busy instance still counts enough of them.
func (u *Usage) Sample(key []byte, d time.Duration, workers int) {
	step := time.Duration(min(workers, 16)) * time.Millisecond
	if d >= step || rand.N(step) < d {
		u.Spend(key, max(d, step))
	}
}

// Report returns the latest [catalog.Report] as JSON. It makes a new one every few seconds.
func (u *Usage) Report(instance string, workers int, sink time.Duration, now time.Time) string {
	u.mu.Lock()
	defer u.mu.Unlock()
	if now.Sub(u.since) < 2*time.Second {
		return u.encoded
	}
	sample := []metrics.Sample{{Name: "/cpu/classes/gc/total:cpu-seconds"}}
	metrics.Read(sample)
	gc := time.Duration(sample[0].Value.Float64() * float64(time.Second))
	if !u.since.IsZero() {
		encoded, _ := json.Marshal(catalog.Report{ // every field can be encoded
			Format: catalog.ReportFormat, Instance: instance, At: now, Window: now.Sub(u.since), Workers: workers,
			Handling: time.Duration(u.keys.Total), Sink: sink - u.sink, GC: gc - u.gc, Keys: u.keys.Top(3),
		})
		u.encoded = string(encoded)
	}
	u.keys, u.since, u.sink, u.gc = heavy.Counter{}, now, sink, gc
	return u.encoded
}
