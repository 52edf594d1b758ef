package query

import (
	"fmt"
	"slices"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/order"
)

// identifier tells which order a stage's input record belongs to.
type identifier struct {
	name   string
	source *topology.Source
	parser *codecs.Parser
	// only, if set, is the one order of interest.
	only *Lookup
}

// order returns the key of a record's order, and the event as far as it can be read. The key is nil if the order is
// unknown or of no interest, or if the event is from before the pipeline's start, since that is never sent. An
// error is the schema registry's.
func (i identifier) order(r *codecs.Record) (key []byte, e codecs.Event, err error) {
	switch {
	case r.Topic == i.source.Released(i.name) || r.Topic == topology.ByOrderTopic(i.name):
		if !e.Read(r) {
			return nil, e, nil
		}
	case slices.Contains(i.source.Routes(), r.Topic) && i.source.Seed(&r.Position) == "":
		refusal := i.parser.Parse(r, &e) // a refused record still has the fields that could be read
		if refusal != nil && refusal.Transient {
			return nil, e, refusal.Err()
		}
	}
	if len(e.Order) == 0 || i.only != nil && i.only.Order != string(e.Order) {
		return nil, e, nil
	}
	return orderkey.Append(nil, e.Order, e.Tenant), e, nil
}

// releaseOf identifies a record of NAME.sequenced among all releases.
func releaseOf(r *codecs.Record) string {
	var e codecs.Event
	e.Read(r)
	_, origin, _ := formats.SplitOrigin(e.Origin) // a foreign record matches no order
	return release(orderkey.Of(nil, r), e.Version, e.Tie, order.Source{Partition: origin.Partition, Offset: origin.Offset})
}

// lastRelease is [releaseOf] the order's last released event.
func (o *stored) lastRelease() string {
	return release(o.key, o.state.Version, o.state.Tie, o.state.Source)
}

func release(key, version []byte, tie int64, from order.Source) string {
	return fmt.Sprintf("%d %d %d %s %s", topology.SlotPartition(from.Partition), from.Offset, tie, version, key)
}
