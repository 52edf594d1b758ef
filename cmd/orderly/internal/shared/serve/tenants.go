package serve

import (
	"context"
	"errors"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/heavy"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/query"
)

// The budget of one sample of the source.
const (
	sampleEvery   = 5 * time.Second
	sampleRecords = 2000
	sampleBytes   = 8 << 20
)

const topTenants = 8

// Tenants is the heaviest tenants among the source's latest records.
type Tenants struct {
	At      time.Time `json:"at,omitzero"`
	Sampled int       `json:"sampled"`
	Top     []Tenant  `json:"top"`
	// Problem is why the last sample failed.
	Problem string `json:"problem,omitempty"`
}

// Tenant is a tenant with its share of the source's records, from 0 to 1.
type Tenant struct {
	Tenant query.Text `json:"tenant_id"`
	Share  float64    `json:"share"`
	// Hot is true if that share would make a partition hot.
	Hot bool `json:"hot,omitempty"`
}

// sampler remembers where the source ended at the last sample.
type sampler struct {
	at   time.Time
	ends map[int32]int64
}

func (m *monitor) sampleTenants(ctx context.Context) {
	m.mu.Lock()
	source := m.source
	m.mu.Unlock()
	if source == nil || source.Schema.TenantField == codecs.None || time.Since(m.sampler.at) < sampleEvery {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	tenants, err := m.sampler.sample(ctx, m.watch.Cluster, source)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.latest.Tenants.Problem = ""
	if err != nil {
		m.latest.Tenants.Problem = err.Error()
	} else if tenants.Sampled > 0 {
		m.latest.Tenants = tenants
	}
}

var errSpent = errors.New("the sample's budget is spent")

// sample reads the end of each partition, in proportion to what it has got since the last sample.
func (s *sampler) sample(ctx context.Context, cluster *kafka.Cluster, source *topology.Source) (Tenants, error) {
	s.at = time.Now()
	tenants := Tenants{At: s.at.UTC()}
	if source.Several() {
		return tenants, errors.New("the source has several topics; `orderly diagnose` shows the tenants of each")
	}
	parser, err := source.Schema.Parser()
	if err != nil {
		return tenants, err
	}
	starts, errStarts := cluster.Starts(ctx, source.Topic)
	stable, errEnds := cluster.StableEnds(ctx, source.Topic)
	if err := errors.Join(errStarts, errEnds); err != nil {
		return tenants, err
	}
	ends, fresh, total := stable[source.Topic], map[int32]int64{}, int64(0)
	for p, end := range ends {
		if n := end - max(s.ends[p], starts[source.Topic][p]); n > 0 {
			fresh[p], total = n, total+n
		}
	}
	s.ends = ends
	spans := map[int32]kafka.Span{}
	for p, n := range fresh {
		spans[p] = kafka.Span{From: ends[p] - min(n, n*sampleRecords/total+1), To: ends[p]}
	}
	seen, size := map[int32][]string{}, 0
	err = cluster.Read(ctx, source.Topic, spans, func(r *codecs.Record) error {
		var e codecs.Event
		refusal := parser.Parse(r, &e) // a bad record loads its partition too
		if refusal != nil && refusal.Transient {
			return refusal.Err()
		}
		seen[r.Partition] = append(seen[r.Partition], string(e.Tenant))
		size += formats.Size(r.Key, r.Value, r.Headers)
		if size > sampleBytes {
			return errSpent
		}
		return nil
	})
	if err != nil && !errors.Is(err, errSpent) {
		return tenants, err
	}
	const precision = 1000
	counter := heavy.Counter{Size: 1000}
	for p, names := range seen {
		tenants.Sampled += len(names)
		for _, name := range names {
			counter.Add([]byte(name), fresh[p]*precision/int64(len(names)))
		}
	}
	for _, key := range counter.Top(topTenants) {
		share := float64(key.Weight) / float64(total*precision)
		tenants.Top = append(tenants.Top, Tenant{query.Text(key.Key), share, isHot(share, int64(tenants.Sampled), len(ends))})
	}
	return tenants, nil
}
