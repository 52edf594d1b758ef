package apply

import (
	"bytes"
	"context"
	"sync/atomic"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
)

// recheck bounds how long an event waits by a delay that has been lifted.
const recheck = 10 * time.Second

// admitter applies the limits that an operator sets while the applier runs. A nil one has none.
type admitter struct {
	source  *ingest.Source
	inPlace bool
	limits  atomic.Pointer[limits]
	buckets buckets
}

type limits struct {
	*topology.Admission
	// typed is true if any event waits because of its type.
	typed bool
}

func watchAdmission(group *pipeline.Group, records *topology.Catalog, id string, source *ingest.Source, inPlace bool) (*admitter, error) {
	a := &admitter{source: source, inPlace: inPlace}
	load := func() error {
		recorded, err := records.Admission(id)
		if err != nil {
			return err
		}
		next := &limits{Admission: recorded, typed: len(recorded.Delays) > 0}
		for _, window := range recorded.Coalesce {
			next.typed = next.typed || window > 0
		}
		a.limits.Store(next)
		return nil
	}
	group.Background = append(group.Background, func(ctx context.Context) {
		records.Watch(ctx, func() { _ = load() }) // limits that cannot be read leave the last ones standing
	})
	return a, load()
}

// before puts the limits in front of an input's handler.
func (a *admitter) before(input pipeline.Stream) pipeline.Stream {
	if a == nil {
		return input
	}
	handle := input.Handle
	input.Gate, input.Handle = gate{a}, func(c *pipeline.Context) error {
		if l := a.limits.Load(); l.typed && !a.source.Early(c.Record()) && a.postpone(c, l) {
			return nil
		}
		return handle(c)
	}
	return input
}

func (a *admitter) postpone(c *pipeline.Context, l *limits) bool {
	kind := a.source.Type(c.Record())
	wait, reason := l.Delays[string(kind)], reasons.LowPriority
	if window := l.Coalesce[string(kind)]; window > wait {
		wait, reason = window, reasons.Coalescing
	}
	left := c.Since().Add(wait).Sub(c.Now())
	if _, superseded := a.superseding(c); left <= 0 || superseded {
		return false
	}
	if c.Since().Equal(c.Now()) {
		c.Count(pipeline.ReasonDeferred)
	}
	c.Postpone(c.Now().Add(min(left, recheck)+time.Millisecond), reason)
	return true
}

// byType reports whether any event waits, or is coalesced, because of its type.
func (a *admitter) byType() bool { return a != nil && a.limits.Load().typed }

// superseding returns the record that waits right behind the task's, if both are of one type that is coalesced.
func (a *admitter) superseding(c *pipeline.Context) (formats.Entry, bool) {
	if !a.byType() {
		return formats.Entry{}, false
	}
	next, ok := c.Next()
	if !ok {
		return next, false
	}
	if a.inPlace && a.source.Parse(&next.Record, new(codecs.Event)) != nil {
		return next, false // it will be quarantined, and so replaces nothing
	}
	kind := a.source.Type(c.Record())
	return next, a.limits.Load().Coalesce[string(kind)] > 0 && bytes.Equal(kind, a.source.Type(&next.Record))
}

// gate holds each tenant to its quota.
type gate struct{ *admitter }

func (g gate) Limiting() bool {
	l := g.limits.Load()
	return len(l.Quotas) > 0 || l.DefaultQuota != nil
}

func (g gate) Name(dst []byte, r *codecs.Record) []byte {
	if !g.inPlace {
		return append(dst, r.Header(codecs.HeaderTenant)...)
	} else if g.source.Early(r) {
		// No quota applies to this name. These records reach no sink, and come before all others of their partition.
		return append(dst, formats.RuntimePrefix...)
	}
	_, tenant := g.source.Identify(r)
	return append(dst, tenant...)
}

func (g gate) Take(tenant []byte, share float64) time.Duration {
	perSecond, limited := g.limits.Load().QuotaOf(string(tenant))
	if !limited || g.inPlace && string(tenant) == formats.RuntimePrefix {
		return 0
	}
	if !g.inPlace {
		perSecond *= share // after the rekey a tenant is in every partition
	}
	if perSecond > 0 && g.buckets.take(tenant, perSecond) {
		return 0
	}
	return time.Duration(min(max(1/perSecond, 0.01), 1) * float64(time.Second))
}
