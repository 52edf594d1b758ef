package topology

import (
	"bytes"
	"slices"
	"sync"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/orderkey"
)

// Attribution tells whose a record is, in the source or in any topic that the pipeline has written.
type Attribution struct {
	// Sources are the source's topics. A pipeline that has only workers has none.
	Sources []string
	parser  func() (*codecs.Parser, error)
	// qualified are the outputs whose keys are TENANT/ORDER.
	qualified []string
}

// Attribution goes by the settings as last read.
func (c *Catalog) Attribution() (*Attribution, error) {
	a := new(Attribution)
	source, err := kafka.Setting[Source](c.Settings, sourceKey)
	if source == nil || err != nil {
		return a, err
	}
	a.Sources = source.Routes()
	// A worker on another topic need not have the source's schemas.
	a.parser = sync.OnceValues(func() (*codecs.Parser, error) {
		if err := c.decoders.bind(source, c.Cluster.Conn); err != nil {
			return nil, err
		}
		return source.Schema.Parser()
	})
	appliers, err := c.Appliers()
	for _, applier := range appliers {
		if applier.OutputKey == KeyTenantOrder {
			a.qualified = append(a.qualified, applier.Topic)
		}
	}
	if source.Output != nil && source.Output.Key == KeyTenantOrder {
		a.qualified = append(a.qualified, source.Output.Topic)
	}
	return a, err
}

// Erased reports whether a record is of what a set erases, and whether the record says whose it is.
func (a *Attribution) Erased(set *erasure.Set, r *formats.Record) (erased, named bool, err error) {
	if slices.Contains(a.Sources, r.Topic) {
		return a.erasedInSource(set, r)
	}
	headers, first := formats.FindOwn(r.Headers)
	if first < 0 {
		return false, false, nil
	}
	tenant, _ := formats.CutTenant(&headers[first])
	order := r.Key
	if slices.Contains(a.qualified, r.Topic) {
		order = bytes.TrimPrefix(order, orderkey.Text(tenant, nil))
	}
	return set.Has(tenant, order), true, nil
}

func (a *Attribution) erasedInSource(set *erasure.Set, r *formats.Record) (erased, named bool, err error) {
	parser, err := a.parser()
	if err != nil {
		return false, false, err
	}
	var e codecs.Event
	if refusal := parser.Parse(r, &e); refusal != nil && refusal.Transient {
		return false, false, refusal.Err()
	}
	return set.Source(r, e.Tenant, e.Order), e.Order != nil && (e.Tenant != nil || parser.TenantField == codecs.None), nil
}
