package apply

import (
	"maps"
	"sync"

	"golang.org/x/time/rate"
)

// buckets has a token bucket for each tenant that has lately used its quota. The zero value is ready.
type buckets struct {
	mu       sync.Mutex
	byTenant map[string]*rate.Limiter
	// sweepAt is the number of buckets at which the full ones are dropped, since a new one is the same.
	sweepAt int
}

const firstSweep = 1024

// take uses up one event of a tenant's rate, which must be positive, and reports whether there was one.
func (b *buckets) take(tenant []byte, perSecond float64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	limit, burst := rate.Limit(perSecond), 1+int(perSecond/10)
	bucket := b.byTenant[string(tenant)]
	if bucket == nil {
		b.sweep()
		bucket = rate.NewLimiter(limit, burst)
		b.byTenant[string(tenant)] = bucket
	} else if bucket.Limit() != limit {
		bucket.SetLimit(limit)
		bucket.SetBurst(burst)
	}
	return bucket.Allow()
}

func (b *buckets) sweep() {
	if b.byTenant == nil {
		b.byTenant = map[string]*rate.Limiter{}
	}
	if len(b.byTenant) >= b.sweepAt {
		maps.DeleteFunc(b.byTenant, func(_ string, bucket *rate.Limiter) bool { return bucket.Tokens() >= float64(bucket.Burst()) })
		b.sweepAt = max(2*len(b.byTenant), firstSweep)
	}
}
