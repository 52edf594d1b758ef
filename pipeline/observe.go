package pipeline

import (
	"context"
	"encoding/json"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/heavy"
)

// Observer hears of a stage's work as it happens. Either function may be nil.
type Observer struct {
	// Trace is called before a record's handler. It may return a context for the handler and a function that
	// gets the outcome, or two nils.
	Trace func(ctx context.Context, group string, r *formats.Record) (context.Context, func(error))
	// Latency is called for a sample of the records, at their commit, with the time since their source record's
	// timestamp.
	Latency func(group string, age time.Duration)
}

// handle runs the user's handler on the turn's record.
func (c *Context) handle() error {
	if trace := c.lane.config.Observer.Trace; trace != nil {
		c.traced, c.endTrace = trace(c.lane.handlers, c.lane.group, &c.record)
	}
	c.handled = true
	return c.stream.Handle(c)
}

func (c *Context) finishTrace(err error) {
	if c.endTrace != nil {
		c.endTrace(err)
		c.traced, c.endTrace = nil, nil
	}
}

// latencySamples is about how many records of a lane are sampled per commit.
const latencySamples = 8

func (l *lane) sampleLatency(c *Context) {
	h := &l.ready
	if h.skip--; h.skip >= 0 || !c.handled || l.config.Observer.Latency == nil {
		return
	}
	born := c.record.Timestamp
	if origin := formats.OriginOf(&c.record); origin != nil {
		if _, at, err := formats.SplitOrigin(origin); err == nil {
			born = at.Timestamp
		}
	}
	h.born, h.skip = append(h.born, born), max(h.stride, h.records/latencySamples)
}

// usage is where an instance's time has gone since its last report.
type usage struct {
	mu      sync.Mutex
	keys    heavy.Counter
	since   time.Time
	sink    time.Duration
	gc      time.Duration
	encoded string
}

func (u *usage) spend(key []byte, d time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.keys.Size = 16
	u.keys.Add(key[:min(len(key), 100)], int64(d))
}

// report returns the latest [catalog.Report], which is made anew every few seconds.
func (s *session) report(instance string) string {
	u := &s.usage
	u.mu.Lock()
	defer u.mu.Unlock()
	now := time.Now()
	if now.Sub(u.since) < 2*time.Second {
		return u.encoded
	}
	sample := []metrics.Sample{{Name: "/cpu/classes/gc/total:cpu-seconds"}}
	metrics.Read(sample)
	sink, gc := time.Duration(s.delivering.Load()), time.Duration(sample[0].Value.Float64()*float64(time.Second))
	if !u.since.IsZero() {
		encoded, _ := json.Marshal(catalog.Report{ // every field can be encoded
			Format: catalog.ReportFormat, Instance: instance, At: now, Window: now.Sub(u.since), Workers: s.concurrency,
			Handling: time.Duration(u.keys.Total), Sink: sink - u.sink, GC: gc - u.gc, Keys: u.keys.Top(3),
		})
		u.encoded = string(encoded)
	}
	u.keys, u.since, u.sink, u.gc = heavy.Counter{}, now, sink, gc
	return u.encoded
}
