// Package load generates seeded order events with one hot tenant, some
// disorder and some duplicates, and checks what a pipeline makes of them.
package load

import (
	"cmp"
	"fmt"
	"math"
)

const (
	minSize = 100
	maxSize = 1_000_000 // what a broker accepts by default
)

// Spec describes a workload. Equal specs give equal events. A zero PerOrder,
// Size, Tenants or Live stands for its default; any other zero means none.
type Spec struct {
	Events     int64   `help:"Distinct events to generate; duplicates come on top." default:"1000000"`
	PerOrder   int64   `help:"Events in each order." default:"10"`
	Size       int     `help:"Bytes in each event, from 100 up." default:"240"`
	Tenants    int     `help:"Tenants, the hot one included." default:"200"`
	Hot        float64 `help:"Share of the orders that belong to the hot tenant, from 0 to 1." default:"0.45"`
	Disorder   float64 `help:"Share of the events that overtake the one before; 1 shuffles each order fully." default:"0.01"`
	Duplicates float64 `help:"Share of the events that are sent twice, from 0 to 1." default:"0.01"`
	Live       int     `help:"Orders whose events are interleaved at any moment." default:"10000"`
	Seed       uint64  `help:"Seed; another seed gives other orders." default:"1"`
	Rate       int     `help:"Records sent per second; 0 is as fast as possible." default:"0"`
	KeyByOrder bool    `help:"Key the records by order id instead of by tenant."`
	// Noise fills the events with random text, which snappy and lz4 cannot shrink.
	Noise bool `kong:"-"`
	// UUIDs writes the ids of events, orders and customers as UUIDs.
	UUIDs bool `kong:"-"`
	// VersionLast makes the version an event's last field, so that a selector must pass all the others.
	VersionLast bool `kong:"-"`
}

// Default returns the workload that the flags default to.
func Default() Spec {
	return Spec{
		Events: 1_000_000, PerOrder: 10, Size: 240, Tenants: 200,
		Hot: 0.45, Disorder: 0.01, Duplicates: 0.01, Live: 10_000, Seed: 1,
	}
}

// Validate reports the first setting that is out of range.
func (s Spec) Validate() error {
	s = s.filled()
	for _, f := range []struct {
		flag            string
		value, from, to float64
	}{
		{"events", float64(s.Events), 0, idMask},
		{"per-order", float64(s.PerOrder), 1, math.MaxUint32},
		{"size", float64(s.Size), minSize, maxSize},
		{"tenants", float64(s.Tenants), 1, 1e6},
		{"hot", s.Hot, 0, 1},
		{"disorder", s.Disorder, 0, 1},
		{"duplicates", s.Duplicates, 0, 1},
		{"live", float64(s.Live), 1, 1e7},
		{"rate", float64(s.Rate), 0, 1e9},
	} {
		if math.IsNaN(f.value) || f.value < f.from || f.value > f.to {
			return fmt.Errorf("--%s is %.15g: give a value from %.15g to %.15g", f.flag, f.value, f.from, f.to)
		}
	}
	return nil
}

// Orders returns how many orders the workload has.
func (s Spec) Orders() int64 {
	s = s.filled()
	return (s.Events + s.PerOrder - 1) / s.PerOrder
}

// LastVersion returns an order's final version, or 0 if the workload has no
// such order.
func (s Spec) LastVersion(orderID string) int64 {
	s = s.filled()
	order, ok := s.orderNumber([]byte(orderID))
	if !ok {
		return 0
	}
	return s.length(order)
}

// length is PerOrder for every order but the last, which takes what is left.
func (s *Spec) length(order int64) int64 {
	return min(s.PerOrder, s.Events-order*s.PerOrder)
}

func (s Spec) filled() Spec {
	d := Default()
	s.PerOrder = cmp.Or(s.PerOrder, d.PerOrder)
	s.Size = cmp.Or(s.Size, d.Size)
	s.Tenants = cmp.Or(s.Tenants, d.Tenants)
	s.Live = cmp.Or(s.Live, d.Live)
	return s
}
